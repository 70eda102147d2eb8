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

variable "bucket" {
  description = "The storage module, or the name and ARN of your own bucket."
  type        = object({ name = string, arn = string })
}

variable "prefix" {
  description = "The part of the bucket that belongs to this cluster."
  type        = string
  default     = "millrace"
  validation {
    condition     = can(regex("^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$", var.prefix))
    error_message = "Use letters, digits, _ and -, with / only between them."
  }
}

variable "etcd" {
  description = "The etcd module's `connection`, or your own etcd. The secret is JSON with `ca`, `cert` and `key` as PEM. Agents join the security groups. Unless `shared` is false, compacting and defragmenting are left to you."
  type = object({
    urls               = list(string)
    secret_arn         = string
    secret_version     = optional(string, "")
    security_group_ids = optional(list(string), [])
    quota_bytes        = optional(number, 2147483648)
    shared             = optional(bool, true)
  })
  validation {
    condition     = length(var.etcd.urls) > 0 && alltrue([for url in var.etcd.urls : can(regex("^https://[^/]+:[0-9]+$", url))])
    error_message = "Write each URL as https://HOST:PORT."
  }
}

variable "image_tag" {
  description = "Tag of the image to run, in the repository that this module makes."
  type        = string
  validation {
    condition     = can(regex("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$", var.image_tag))
    error_message = "Give only the tag, such as v1.0.0."
  }
}

variable "architecture" {
  description = "Architecture of the image: X86_64 or ARM64."
  type        = string
  default     = "X86_64"
  validation {
    condition     = contains(["X86_64", "ARM64"], var.architecture)
    error_message = "Use X86_64 or ARM64."
  }
}

variable "vcpus" {
  description = "Cores of each agent. Each comes with 2 GiB of memory."
  type        = number
  default     = 1
  validation {
    condition     = contains([1, 2, 4, 8, 16], var.vcpus)
    error_message = "Use 1, 2, 4, 8 or 16."
  }
}

variable "min_agents" {
  description = "Agents that always run, dealt out over the zones."
  type        = number
  default     = 3
  validation {
    condition     = contains(range(3, 31), var.min_agents)
    error_message = "Give a whole number from 3 to 30."
  }
}

variable "max_agents" {
  description = "Agents that run under the highest load. The same as min_agents turns scaling off."
  type        = number
  default     = 9
  validation {
    condition     = contains(range(3, 31), var.max_agents) && var.max_agents >= var.min_agents
    error_message = "Give a whole number from min_agents to 30."
  }
}

variable "client_cidrs" {
  description = "Address ranges outside the VPC's own from which clients may come."
  type        = list(string)
  default     = []
  validation {
    condition     = alltrue([for cidr in var.client_cidrs : can(cidrnetmask(cidr)) && !can(regex("/[0-7]$", cidr))])
    error_message = "Give IPv4 ranges of /8 or narrower."
  }
}

variable "client_zone_subnets" {
  description = "Zones of clients' subnets by address range, besides the agents' own subnets."
  type        = map(string)
  default     = {}
  validation {
    condition     = alltrue([for cidr in keys(var.client_zone_subnets) : can(cidrnetmask(cidr))])
    error_message = "Each key must be an IPv4 range."
  }
}

variable "ack_after" {
  description = "Where a record must be before it is acknowledged, if its topic does not say: bucket, or etcd for quick topics."
  type        = string
  default     = "bucket"
  validation {
    condition     = contains(["bucket", "etcd"], var.ack_after)
    error_message = "It must be bucket or etcd."
  }
  validation {
    condition     = var.ack_after != "etcd" || !var.etcd.shared
    error_message = "Quick topics need an etcd that is the cluster's own."
  }
}

variable "environment" {
  description = "More settings for the agents, such as MILLRACE_LINGER_MS. Put no secret here."
  type        = map(string)
  default     = {}
}
