variable "bucket" {
  description = "Name of the bucket to make."
  type        = string
  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$", var.bucket))
    error_message = "Use 3 to 63 lower-case letters, digits and hyphens."
  }
}

variable "require_tls" {
  description = "Refuse requests without TLS. Turn it off only for an emulator."
  type        = bool
  default     = true
}

variable "old_version_days" {
  description = "How long a deleted object can be brought back, if you turn versioning on."
  type        = number
  default     = 7
  validation {
    condition     = var.old_version_days >= 1 && floor(var.old_version_days) == var.old_version_days
    error_message = "Give a whole number of days, from 1."
  }
}
