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
}

output "certificates_expire" {
  description = "When the certificates of the members and of their clients expire."
  value       = module.certificates.expires
}
