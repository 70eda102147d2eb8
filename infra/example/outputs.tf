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

output "certificates_expire" {
  description = "When the first certificate expires. Apply in the year before."
  value       = sort([module.agents.certificates_expire, module.etcd.certificates_expire])[0]
}

output "repository_url" {
  description = "Where to push the image."
  value       = module.agents.repository_url
}

output "cluster_sh" {
  description = "What cluster.sh needs to know, as shell."
  value       = <<-EOT
    region='${var.region}' cluster='${module.agents.tasks.cluster}' tools='${module.agents.tasks.tools}'
    network='${module.agents.tasks.network}' log_group='${module.agents.tasks.log_group}'
    agents=(${join(" ", module.agents.tasks.services)}) min_agents=${module.agents.tasks.min_agents}
    members=(${join(" ", module.etcd.instances[*].id)})
  EOT
}
