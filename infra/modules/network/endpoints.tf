# Private routes to the AWS services that agents and etcd use.

data "aws_region" "this" {}

locals {
  services = "com.amazonaws.${data.aws_region.this.region}"
  present  = local.create ? toset([]) : var.existing_vpc.endpoints
}

# A gateway endpoint is free, and keeps records away from any NAT.
resource "aws_vpc_endpoint" "s3" {
  count             = contains(local.present, "s3") ? 0 : 1
  vpc_id            = local.vpc.id
  service_name      = "${local.services}.s3"
  vpc_endpoint_type = "Gateway"
  route_table_ids   = local.route_table_ids
}

data "aws_ec2_managed_prefix_list" "s3" {
  name = "${local.services}.s3"
}

resource "aws_vpc_endpoint" "interface" {
  for_each            = setsubtract(var.public ? [] : ["ecr.api", "ecr.dkr", "logs", "monitoring", "secretsmanager"], local.present)
  vpc_id              = local.vpc.id
  service_name        = "${local.services}.${each.key}"
  vpc_endpoint_type   = "Interface"
  subnet_ids          = local.subnet_ids
  security_group_ids  = [aws_security_group.endpoints.id]
  private_dns_enabled = true
}

resource "aws_security_group" "endpoints" {
  name        = "${var.name}-endpoints"
  description = "HTTPS from the VPC"
  vpc_id      = local.vpc.id
  ingress {
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = [local.vpc.cidr]
  }
}
