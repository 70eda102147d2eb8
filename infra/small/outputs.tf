output "bootstrap" {
  description = "The value for a client's bootstrap.servers."
  value       = module.agents.bootstrap
}

output "client_properties" {
  description = "The superuser's settings, for Java clients, Kafka's tools and millrace."
  sensitive   = true
  value       = module.agents.client_properties
}

output "ca" {
  description = "The authority that clients must trust, as PEM."
  value       = module.agents.ca
}

output "shells" {
  description = "The command that opens a shell on each instance."
  value       = [for i in module.etcd.instances : "aws ec2-instance-connect ssh --region ${var.region} --connection-type eice --instance-id ${i.id}"]
}
