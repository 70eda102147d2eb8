# A private authority, and certificates from it. Their keys are in Terraform's state.

locals {
  day = 24
}

resource "tls_private_key" "authority" {
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_self_signed_cert" "authority" {
  private_key_pem       = tls_private_key.authority.private_key_pem
  is_ca_certificate     = true
  validity_period_hours = 20 * 365 * local.day
  allowed_uses          = ["cert_signing", "crl_signing"]
  subject {
    common_name = var.authority
  }
}

resource "tls_private_key" "leaf" {
  for_each    = var.leaves
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_cert_request" "leaf" {
  for_each        = var.leaves
  private_key_pem = tls_private_key.leaf[each.key].private_key_pem
  dns_names       = each.value
  subject {
    common_name = each.key
  }
}

# Good for two years, and renewed by any apply in the second.
resource "tls_locally_signed_cert" "leaf" {
  for_each              = var.leaves
  cert_request_pem      = tls_cert_request.leaf[each.key].cert_request_pem
  ca_private_key_pem    = tls_private_key.authority.private_key_pem
  ca_cert_pem           = tls_self_signed_cert.authority.cert_pem
  validity_period_hours = 2 * 365 * local.day
  early_renewal_hours   = 365 * local.day
  allowed_uses          = concat(["digital_signature", "client_auth"], length(each.value) > 0 ? ["server_auth"] : [])
}
