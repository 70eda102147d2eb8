output "vpc_id" {
  description = "Id of the VPC."
  value       = local.vpc.id
}

output "vpc_cidr" {
  description = "Primary address range of the VPC."
  value       = local.vpc.cidr
}

output "subnets" {
  description = "The three subnets, each with its id and zone."
  value       = [for i, zone in local.subnet_zones : { id = local.subnet_ids[i], zone = zone }]
}

output "zone_subnets" {
  description = "The zone of each subnet, by its address range."
  value       = zipmap(local.subnet_cidrs, local.subnet_zones)
}

output "s3_prefix_list_id" {
  description = "The addresses of S3, for security groups."
  value       = data.aws_ec2_managed_prefix_list.s3.id
}
