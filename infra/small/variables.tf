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

variable "program" {
  description = "Path of millrace, built for Linux and for the architecture of that archive."
  type        = string
  default     = "millrace"
}

variable "instance_type" {
  description = "Type of new instances, which must suit that architecture and have 4 GiB or more."
  type        = string
  default     = "t4g.medium"
}

variable "client_cidrs" {
  description = "Private address ranges outside the VPC's own from which clients may come."
  type        = list(string)
  default     = []
}

variable "alarm_actions" {
  description = "ARNs, such as those of SNS topics, to tell about alarms."
  type        = list(string)
  default     = []
}
