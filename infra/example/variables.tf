variable "name" {
  description = "Name of the cluster."
  type        = string
  default     = "millrace"
}

variable "region" {
  description = "AWS region."
  type        = string
}

variable "zones" {
  description = "Three availability zones. By default the first three that the account has."
  type        = list(string)
  default     = null
}

variable "bucket" {
  description = "Name of the bucket to make, which must be unique in all of AWS."
  type        = string
}

variable "etcd_archive" {
  description = "Path of etcd-vX.Y.Z-linux-ARCH.tar.gz."
  type        = string
}

variable "image_tag" {
  description = "Tag under which you push Millrace's image."
  type        = string
}

variable "max_agents" {
  description = "Agents that run under the highest load. Three always run."
  type        = number
  default     = 9
}

variable "ack_after" {
  description = "Where a record must be before it is acknowledged, if its topic does not say: bucket, or etcd for quick topics."
  type        = string
  default     = "bucket"
}

variable "alarm_actions" {
  description = "ARNs, such as those of SNS topics, to tell about alarms."
  type        = list(string)
  default     = []
}
