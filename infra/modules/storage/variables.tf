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
