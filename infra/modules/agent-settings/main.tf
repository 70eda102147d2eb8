# What is the same wherever agents run. It makes no resource.

terraform {
  required_version = ">= 1.9"
}

variable "bucket_arn" {
  description = "ARN of the cluster's bucket."
  type        = string
}

variable "prefix" {
  description = "The part of the bucket that belongs to the cluster."
  type        = string
}

variable "client" {
  description = "Where the superuser connects, how it logs in, and the authority that it trusts, as PEM."
  type        = object({ bootstrap = string, user = string, password = string, ca = string })
}

output "bucket_statements" {
  description = "The rights that objectstore/s3.go needs, as statements of an IAM policy."
  value = [
    {
      Effect   = "Allow"
      Action   = ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
      Resource = "${var.bucket_arn}/${var.prefix}/*"
    },
    {
      # IfExists, because two requests come without a prefix: the search for unfinished uploads, and
      # the GET of a missing object, which S3 answers with 404 only to one who may list.
      Effect    = "Allow"
      Action    = ["s3:ListBucket", "s3:ListBucketMultipartUploads"]
      Resource  = var.bucket_arn
      Condition = { StringLikeIfExists = { "s3:prefix" = "${var.prefix}/*" } }
    },
  ]
}

output "client_properties" {
  description = "The superuser's settings, for Java clients, Kafka's tools and millrace."
  sensitive   = true
  value       = <<-EOT
    bootstrap.servers=${var.client.bootstrap}
    security.protocol=SASL_SSL
    sasl.mechanism=SCRAM-SHA-512
    sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="${var.client.user}" password="${var.client.password}";
    ssl.truststore.type=PEM
    ssl.truststore.certificates=${replace(trimspace(var.client.ca), "\n", "\\n")}
  EOT
}
