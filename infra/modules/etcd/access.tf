# Who may reach the members, and what the members may reach.

module "certificates" {
  source    = "../certificates"
  authority = "${var.name} etcd"
  leaves    = { member = local.hosts, client = [] }
}

resource "aws_secretsmanager_secret" "this" {
  for_each    = toset(["member", "client"])
  name_prefix = "${var.name}-etcd-${each.key}-"
}

resource "aws_secretsmanager_secret_version" "this" {
  for_each      = aws_secretsmanager_secret.this
  secret_id     = each.value.arn
  secret_string = jsonencode(module.certificates.leaves[each.key])
  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_security_group" "client" {
  name        = "${var.name}-etcd-client"
  description = "Marks those who may reach etcd"
  vpc_id      = var.network.vpc_id
}

resource "aws_security_group" "member" {
  name        = "${var.name}-etcd"
  description = "etcd members"
  vpc_id      = var.network.vpc_id
  ingress {
    protocol        = "tcp"
    from_port       = 2379
    to_port         = 2379
    security_groups = [aws_security_group.client.id]
  }
  ingress {
    protocol        = "tcp"
    from_port       = 22
    to_port         = 22
    security_groups = [aws_security_group.shell.id]
  }
  ingress {
    protocol  = "tcp"
    from_port = 2379
    to_port   = 2380
    self      = true
  }
  egress {
    protocol  = "tcp"
    from_port = 2379
    to_port   = 2380
    self      = true
  }
  egress {
    protocol        = "tcp"
    from_port       = 443
    to_port         = 443
    cidr_blocks     = [var.network.vpc_cidr]
    prefix_list_ids = [var.network.s3_prefix_list_id]
  }
}

resource "aws_iam_role" "member" {
  name_prefix = "${var.name}-etcd-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "member" {
  role = aws_iam_role.member.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = "s3:GetObject", Resource = "${aws_s3_bucket.archive.arn}/*" },
      { Effect = "Allow", Action = "secretsmanager:GetSecretValue", Resource = aws_secretsmanager_secret.this["member"].arn },
      {
        Effect    = "Allow", Action = "cloudwatch:PutMetricData", Resource = "*"
        Condition = { StringEquals = { "cloudwatch:namespace" = "Millrace" } }
      },
    ]
  })
}

resource "aws_iam_instance_profile" "member" {
  name_prefix = "${var.name}-etcd-"
  role        = aws_iam_role.member.name
}
