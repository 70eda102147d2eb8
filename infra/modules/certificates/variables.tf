variable "authority" {
  description = "Common name of the authority to make."
  type        = string
}

variable "leaves" {
  description = "The certificates to issue: the DNS names of each, by its common name. One without names is for a client."
  type        = map(list(string))
}
