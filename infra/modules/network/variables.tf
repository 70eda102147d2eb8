variable "name" {
  description = "Name of the cluster, which begins the name of each resource."
  type        = string
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,22}[a-z0-9]$", var.name))
    error_message = "Use 2 to 24 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "zones" {
  description = "The three availability zones. By default the first three that the account has, or those of your own subnets."
  type        = list(string)
  default     = null
  validation {
    condition     = var.zones == null ? true : length(var.zones) == 3 && length(distinct(var.zones)) == 3
    error_message = "Name three different zones."
  }
}

variable "cidr" {
  description = "Address range of a new VPC."
  type        = string
  default     = "10.42.0.0/16"
  validation {
    condition     = can(cidrnetmask(var.cidr)) && can(regex("/(1[6-9]|2[0-2])$", var.cidr))
    error_message = "Give an IPv4 range from /16 to /22."
  }
}

variable "public" {
  description = "Give a new VPC an internet gateway, in place of the interface endpoints. Only what has a public address can use it."
  type        = bool
  default     = false
  validation {
    condition     = !var.public || var.existing_vpc == null
    error_message = "The routes of your own VPC are yours to set."
  }
}

variable "existing_vpc" {
  description = "Your own VPC in place of a new one: a private subnet for each of `zones`, in that order, the subnets' route tables, and the services to which it already has endpoints, such as s3 or logs."
  type = object({
    id              = string
    subnet_ids      = list(string)
    route_table_ids = list(string)
    endpoints       = optional(set(string), [])
  })
  default = null
  validation {
    condition     = var.existing_vpc == null ? true : length(var.existing_vpc.subnet_ids) == 3 && length(var.existing_vpc.route_table_ids) > 0
    error_message = "Give three subnets and their route tables."
  }
}
