# Three subnets. Unless it is public, a new VPC has neither an internet gateway nor a NAT.

locals {
  create          = var.existing_vpc == null
  vpc             = local.create ? { id = aws_vpc.this[0].id, cidr = var.cidr } : { id = var.existing_vpc.id, cidr = data.aws_vpc.existing[0].cidr_block }
  subnet_ids      = local.create ? aws_subnet.this[*].id : data.aws_subnet.existing[*].id
  route_table_ids = local.create ? aws_route_table.this[*].id : var.existing_vpc.route_table_ids
  subnet_cidrs    = local.create ? aws_subnet.this[*].cidr_block : data.aws_subnet.existing[*].cidr_block
  subnet_zones    = local.create ? aws_subnet.this[*].availability_zone : data.aws_subnet.existing[*].availability_zone
  new_zones       = var.zones != null ? var.zones : flatten(data.aws_availability_zones.this[*].names)
}

data "aws_availability_zones" "this" {
  count            = local.create && var.zones == null ? 1 : 0
  exclude_zone_ids = ["use1-az3"] # it lacks Fargate on ARM, and current instance types
  filter {
    name   = "zone-type"
    values = ["availability-zone"]
  }
  lifecycle {
    postcondition {
      condition     = length(self.names) >= 3
      error_message = "This account has fewer than three zones in the region: choose another."
    }
  }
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
  availability_zone       = local.new_zones[count.index]
  cidr_block              = cidrsubnet(var.cidr, 4, count.index)
  map_public_ip_on_launch = false
  tags                    = { Name = "${var.name}-${local.new_zones[count.index]}" }
  lifecycle {
    ignore_changes = [availability_zone, tags["Name"]] # etcd's volumes cannot follow to another zone
  }
}

resource "aws_internet_gateway" "this" {
  count  = var.public ? 1 : 0
  vpc_id = local.vpc.id
}

resource "aws_route" "internet" {
  count                  = var.public ? 1 : 0
  route_table_id         = aws_route_table.this[0].id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.this[0].id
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
      condition     = var.zones == null ? true : self.availability_zone == var.zones[count.index]
      error_message = "List the subnets in the order of `zones`."
    }
  }
}
