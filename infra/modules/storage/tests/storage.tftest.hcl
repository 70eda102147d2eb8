mock_provider "aws" {}

variables {
  bucket = "records"
}

run "the_bucket_is_private_and_keeps_its_objects" {
  assert {
    condition = alltrue([for block in [aws_s3_bucket_public_access_block.this] :
    block.block_public_acls && block.block_public_policy && block.ignore_public_acls && block.restrict_public_buckets])
    error_message = "Public access is not blocked."
  }
  assert {
    condition     = one(one(aws_s3_bucket_server_side_encryption_configuration.this.rule).apply_server_side_encryption_by_default).sse_algorithm == "AES256"
    error_message = "The bucket is not encrypted."
  }
  assert {
    condition     = one(aws_s3_bucket_server_side_encryption_configuration.this.rule).bucket_key_enabled
    error_message = "KMS would be asked for every object."
  }
  assert {
    condition = anytrue([for s in jsondecode(aws_s3_bucket_policy.tls_only[0].policy).Statement :
    s.Effect == "Deny" && s.Action == "s3:*" && s.Condition.Bool["aws:SecureTransport"] == "false" && length(s.Resource) == 2])
    error_message = "Requests without TLS are allowed."
  }
  assert {
    condition = alltrue([for rule in aws_s3_bucket_lifecycle_configuration.this.rule :
    length(rule.transition) == 0 && alltrue([for e in rule.expiration : e.expired_object_delete_marker && coalesce(e.days, 0) == 0 && e.date == null])])
    error_message = "A lifecycle rule expires or moves current objects."
  }
  assert {
    condition = anytrue([for rule in aws_s3_bucket_lifecycle_configuration.this.rule :
    length(rule.expiration) == 1 && length(rule.noncurrent_version_expiration) == 1])
    error_message = "Delete markers would pile up."
  }
  assert {
    condition     = anytrue([for rule in aws_s3_bucket_lifecycle_configuration.this.rule : length(rule.abort_incomplete_multipart_upload) == 1])
    error_message = "Unfinished uploads are never aborted."
  }
  assert {
    condition     = !aws_s3_bucket.this.force_destroy
    error_message = "A destroy would delete records."
  }
}
