# An agent on each of etcd's instances. An instance never changes, so all that may is in a secret, which the agent reads when it starts.

data "aws_region" "this" {}

locals {
  domain    = "agents.${var.name}.internal"
  hosts     = [for i in range(3) : "agent-${i}.${local.domain}"]
  bootstrap = join(",", formatlist("%s:9092", local.hosts))
  prefix    = "millrace"
  superuser = "admin"

  environment = merge({ MILLRACE_ACK_AFTER = "etcd", MILLRACE_LOG_FORMAT = "json" }, var.environment, {
    PROGRAM                          = "s3://${aws_s3_object.program.bucket}/${aws_s3_object.program.key}"
    PROGRAM_SHA256                   = filesha256(var.program)
    MILLRACE_STORE                   = "s3://${var.bucket.name}/${local.prefix}?region=${data.aws_region.this.region}"
    MILLRACE_LISTEN                  = "0.0.0.0:9092"
    MILLRACE_HTTP                    = "0.0.0.0:8080"
    MILLRACE_ZONE_SUBNETS            = join(",", [for cidr, zone in var.network.zone_subnets : "${cidr}=${zone}"])
    MILLRACE_ETCD_CA                 = "etcd-ca"
    MILLRACE_ETCD_CERT               = "etcd-cert"
    MILLRACE_ETCD_KEY                = "etcd-key"
    MILLRACE_TLS_CERT                = "tls.pem"
    MILLRACE_TLS_KEY                 = "tls.pem"
    MILLRACE_SASL                    = "true"
    MILLRACE_SUPERUSER               = local.superuser
    MILLRACE_SUPERUSER_PASSWORD_FILE = "password"
    MILLRACE_CLIENT_CONFIG           = "client.properties"
  })
}

module "certificates" {
  source    = "../certificates"
  authority = "${var.name} agents"
  leaves    = { agent = local.hosts }
}

module "settings" {
  source     = "../agent-settings"
  bucket_arn = var.bucket.arn
  prefix     = local.prefix
  client     = { bootstrap = local.bootstrap, user = local.superuser, password = random_password.superuser.result, ca = module.certificates.ca }
}

resource "random_password" "superuser" {
  length  = 40
  special = false
}

resource "aws_s3_object" "program" {
  bucket      = var.host.archive_bucket
  key         = "millrace"
  source      = var.program
  source_hash = filesha256(var.program)
}

resource "aws_secretsmanager_secret" "this" {
  name_prefix = "${var.name}-agents-"
}

# Each field becomes a file.
resource "aws_secretsmanager_secret_version" "this" {
  secret_id = aws_secretsmanager_secret.this.arn
  secret_string = jsonencode(merge({
    "tls.pem"           = "${module.certificates.leaves["agent"].cert}${module.certificates.leaves["agent"].key}"
    "password"          = random_password.superuser.result
    "client.properties" = module.settings.client_properties
    }, { for i, host in local.hosts : "agent-${i}.env" => join("", [
      for name, value in merge(local.environment, { MILLRACE_ADVERTISE = host, MILLRACE_ZONE = var.network.subnets[i].zone }) : "${name}=${value}\n"
  ]) }))
  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_iam_role_policy" "this" {
  role = var.host.role
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(module.settings.bucket_statements, [
      { Effect = "Allow", Action = "secretsmanager:GetSecretValue", Resource = [aws_secretsmanager_secret.this.arn, var.host.client_secret_arn] },
    ])
  })
}

resource "aws_security_group" "this" {
  name        = "${var.name}-agents"
  description = "Agents"
  vpc_id      = var.network.vpc_id
  dynamic "ingress" {
    for_each = [9092, 8080]
    content {
      protocol    = "tcp"
      from_port   = ingress.value
      to_port     = ingress.value
      cidr_blocks = distinct(concat([var.network.vpc_cidr], var.client_cidrs))
    }
  }
  egress {
    protocol  = "tcp"
    from_port = 9092
    to_port   = 9092
    self      = true
  }
  egress { # to Secrets Manager and CloudWatch, in place of interface endpoints
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_route53_zone" "this" {
  name = local.domain
  vpc {
    vpc_id = var.network.vpc_id
  }
}

resource "aws_route53_record" "agent" {
  count   = 3
  zone_id = aws_route53_zone.this.zone_id
  name    = local.hosts[count.index]
  type    = "A"
  ttl     = 10
  records = [var.instances[count.index].private_ip]
}
