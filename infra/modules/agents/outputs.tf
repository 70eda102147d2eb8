locals {
  bootstrap = "${aws_lb.bootstrap.dns_name}:${local.kafka_port}"
}

output "bootstrap" {
  description = "The value for a client's bootstrap.servers."
  value       = local.bootstrap
}

output "client_properties" {
  description = "The superuser's settings, for Java clients, Kafka's tools and millrace."
  sensitive   = true
  value       = <<-EOT
    bootstrap.servers=${local.bootstrap}
    security.protocol=SASL_SSL
    sasl.mechanism=SCRAM-SHA-512
    sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="${local.superuser}" password="${random_password.superuser.result}";
    ssl.truststore.type=PEM
    ssl.truststore.certificates=${replace(trimspace(module.certificates.ca), "\n", "\\n")}
  EOT
}

output "ca" {
  description = "The authority that clients must trust, as PEM."
  value       = module.certificates.ca
}

output "certificates_expire" {
  description = "When the agents' certificate expires."
  value       = module.certificates.expires
}

output "repository_url" {
  description = "Where to push the image."
  value       = aws_ecr_repository.this.repository_url
}
