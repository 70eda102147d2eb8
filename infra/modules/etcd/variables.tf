variable "name" {
  description = "Name of the cluster, which begins the name of each resource."
  type        = string
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,22}[a-z0-9]$", var.name))
    error_message = "Use 2 to 24 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "network" {
  description = "The network module, or an object like its outputs. Subnets are private, one to a zone."
  type = object({
    vpc_id            = string
    vpc_cidr          = string
    subnets           = list(object({ id = string, zone = string }))
    zone_subnets      = map(string)
    s3_prefix_list_id = string
  })
  validation {
    condition     = length(var.network.subnets) == 3 && length(distinct(var.network.subnets[*].zone)) == 3
    error_message = "Give three subnets in three zones."
  }
}

variable "alarm_actions" {
  description = "ARNs, such as those of SNS topics, to tell when an alarm starts or ends."
  type        = list(string)
  default     = []
}

variable "archive" {
  description = "Path of an etcd release, etcd-vX.Y.Z-linux-ARCH.tar.gz. Members have no route to the internet, so it is uploaded for them."
  type        = string
  validation {
    condition     = can(regex("^etcd-v[0-9.]+-linux-(amd64|arm64)\\.tar\\.gz$", basename(var.archive))) && try(fileexists(var.archive), false)
    error_message = "Download a Linux release of etcd, keep its file name, and give its path."
  }
}

variable "instance_type" {
  description = "Instance type of new members, which must suit the archive's architecture. By default m7g.large or m7i.large."
  type        = string
  default     = null
}

variable "ami" {
  description = "Image of new members: Amazon Linux 2023, or one built on it. By default the latest."
  type        = string
  default     = null
}

variable "quota_gib" {
  description = "etcd's quota, in GiB. A member takes it up when it is replaced."
  type        = number
  default     = 4
  validation {
    condition     = contains(range(2, 9), var.quota_gib)
    error_message = "Give a whole number from 2 to 8."
  }
}

variable "shell_endpoint" {
  description = "Make an EC2 Instance Connect Endpoint, for a shell on the members. A VPC can have only one: give yours the security group NAME-etcd-shell."
  type        = bool
  default     = true
}

variable "guest" {
  description = "The colocated module's output of that name, to run an agent beside each member. New members then have public addresses."
  type        = object({ user_data = string, security_group_id = string })
  default     = null
}
