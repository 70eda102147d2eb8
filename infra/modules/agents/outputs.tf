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
  value       = module.settings.client_properties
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

output "tasks" {
  description = "What it takes to run the tools' task, to read its log, and to stop and start the agents."
  value = {
    cluster    = aws_ecs_cluster.this.name
    tools      = aws_ecs_task_definition.tools.arn
    network    = jsonencode({ awsvpcConfiguration = { subnets = var.network.subnets[*].id, securityGroups = local.security_groups } })
    log_group  = aws_cloudwatch_log_group.this.name
    services   = aws_ecs_service.agent[*].name
    min_agents = var.min_agents
  }
}
