variable "name" {
  description = "Name of the cluster, as the etcd module has it."
  type        = string
}

variable "network" {
  description = "The network module, with `public` set."
  type        = object({ vpc_id = string, vpc_cidr = string, subnets = list(object({ zone = string })), zone_subnets = map(string) })
}

variable "bucket" {
  description = "The storage module."
  type        = object({ name = string, arn = string })
}

variable "host" {
  description = "The etcd module's output of that name."
  type        = object({ role = string, archive_bucket = string, client_secret_arn = string })
}

variable "instances" {
  description = "The etcd module's output of that name."
  type        = list(object({ private_ip = string }))
}

variable "program" {
  description = "Path of millrace, built for Linux and for the architecture of etcd's archive."
  type        = string
  validation {
    condition     = try(fileexists(var.program), false)
    error_message = "Build it with: CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -o infra/small/millrace ./cmd/millrace"
  }
}

variable "client_cidrs" {
  description = "Private address ranges outside the VPC's own from which clients may come."
  type        = list(string)
  default     = []
  validation {
    condition     = alltrue([for cidr in var.client_cidrs : can(cidrnetmask(cidr)) && can(regex("^(10\\..*/([89]|[1-3][0-9])|172\\.(1[6-9]|2[0-9]|3[01])\\..*/(1[2-9]|[23][0-9])|192\\.168\\..*/(1[6-9]|[23][0-9]))$", cidr))])
    error_message = "Give ranges within 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16: the instances have public addresses."
  }
}

variable "environment" {
  description = "More settings for the agents, such as MILLRACE_LINGER_MS. They hold from each agent's next start."
  type        = map(string)
  default     = {}
}

variable "alarm_actions" {
  description = "ARNs, such as those of SNS topics, to tell when an alarm starts or ends."
  type        = list(string)
  default     = []
}
