output "ca" {
  description = "The authority's certificate, as PEM."
  value       = tls_self_signed_cert.authority.cert_pem
}

output "leaves" {
  description = "The `ca`, `cert` and `key` of each leaf, as PEM."
  sensitive   = true
  value = { for name, leaf in tls_locally_signed_cert.leaf : name => {
    ca   = tls_self_signed_cert.authority.cert_pem
    cert = leaf.cert_pem
    key  = tls_private_key.leaf[name].private_key_pem
  } }
}

output "expires" {
  description = "When the first of the leaves expires."
  value       = sort([for leaf in tls_locally_signed_cert.leaf : leaf.validity_end_time])[0]
}
