output "connection" {
  description = "The value for the agents module's `etcd`."
  value = {
    urls               = local.client_urls
    secret_arn         = aws_secretsmanager_secret.this["client"].arn
    secret_version     = aws_secretsmanager_secret_version.this["client"].version_id
    security_group_ids = [aws_security_group.client.id]
    quota_bytes        = local.quota_bytes
    shared             = false
  }
  depends_on = [aws_volume_attachment.member, aws_route53_record.member] # agents that fail three times fail their deployment
}

output "instances" {
  description = "The members' instances, in order."
  value       = [for i in aws_instance.member : { id = i.id, private_ip = i.private_ip }]
}

output "host" {
  description = "What a `guest` shares with the members."
  value = {
    role              = aws_iam_role.member.id
    archive_bucket    = aws_s3_bucket.archive.bucket
    client_secret_arn = aws_secretsmanager_secret.this["client"].arn
  }
}

output "certificates_expire" {
  description = "When the certificates of the members and of their clients expire."
  value       = module.certificates.expires
}
