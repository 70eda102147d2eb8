# Three private subnets. A new VPC has neither an internet gateway nor a NAT.

locals {
  create          = var.existing_vpc == null
  vpc             = local.create ? { id = aws_vpc.this[0].id, cidr = var.cidr } : { id = var.existing_vpc.id, cidr = data.aws_vpc.existing[0].cidr_block }
  subnet_ids      = local.create ? aws_subnet.this[*].id : data.aws_subnet.existing[*].id
  route_table_ids = local.create ? aws_route_table.this[*].id : var.existing_vpc.route_table_ids
  subnet_cidrs    = local.create ? aws_subnet.this[*].cidr_block : data.aws_subnet.existing[*].cidr_block
}

resource "aws_vpc" "this" {
  count                = local.create ? 1 : 0
  cidr_block           = var.cidr
  enable_dns_hostnames = true
  tags                 = { Name = var.name }
}

resource "aws_subnet" "this" {
  count                   = local.create ? 3 : 0
  vpc_id                  = local.vpc.id
  availability_zone       = var.zones[count.index]
  cidr_block              = cidrsubnet(var.cidr, 4, count.index)
  map_public_ip_on_launch = false
  tags                    = { Name = "${var.name}-${var.zones[count.index]}" }
}

resource "aws_route_table" "this" {
  count  = local.create ? 1 : 0
  vpc_id = local.vpc.id
  tags   = { Name = var.name }
}

resource "aws_route_table_association" "this" {
  count          = local.create ? 3 : 0
  subnet_id      = aws_subnet.this[count.index].id
  route_table_id = aws_route_table.this[0].id
}

data "aws_vpc" "existing" {
  count = local.create ? 0 : 1
  id    = var.existing_vpc.id
}

data "aws_subnet" "existing" {
  count  = local.create ? 0 : 3
  id     = var.existing_vpc.subnet_ids[count.index]
  vpc_id = var.existing_vpc.id
  lifecycle {
    postcondition {
      condition     = self.availability_zone == var.zones[count.index]
      error_message = "List the subnets in the order of `zones`."
    }
  }
}
