module "certificates" {
  source    = "../certificates"
  authority = "${var.name} agents"
  leaves    = { agent = ["*.${local.domain}", aws_lb.bootstrap.dns_name] }
}

resource "aws_secretsmanager_secret" "tls" {
  name_prefix = "${var.name}-tls-"
}

resource "aws_secretsmanager_secret_version" "tls" {
  secret_id     = aws_secretsmanager_secret.tls.arn
  secret_string = jsonencode(module.certificates.leaves["agent"])
  lifecycle {
    create_before_destroy = true
  }
}

resource "random_password" "superuser" {
  length  = 40
  special = false
}

resource "aws_secretsmanager_secret" "superuser" {
  name_prefix = "${var.name}-superuser-"
}

resource "aws_secretsmanager_secret_version" "superuser" {
  secret_id     = aws_secretsmanager_secret.superuser.arn
  secret_string = jsonencode({ username = local.superuser, password = random_password.superuser.result })
}
