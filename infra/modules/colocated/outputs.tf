output "guest" {
  description = "The value for the etcd module's `guest`."
  value = {
    security_group_id = aws_security_group.this.id
    user_data = templatefile("${path.module}/user-data.sh.tftpl", {
      agent_script = file("${path.module}/agent.sh")
      agent_secret = aws_secretsmanager_secret_version.this.secret_id
      etcd_secret  = var.host.client_secret_arn
    })
  }
}

output "bootstrap" {
  description = "The value for a client's bootstrap.servers."
  value       = local.bootstrap
}

output "client_properties" {
  description = "The superuser's settings, for Java clients, Kafka's tools and millrace."
  sensitive   = true
  value       = module.settings.client_properties
}

output "ca" {
  description = "The authority that clients must trust, as PEM."
  value       = module.certificates.ca
}
