mock_provider "aws" {
  mock_data "aws_region" { defaults = { region = "eu-west-1" } }
  mock_data "aws_availability_zones" { defaults = { names = ["a", "c", "d", "e"] } }
  mock_data "aws_vpc" { defaults = { cidr_block = "172.20.0.0/16" } }
  mock_data "aws_subnet" { defaults = { availability_zone = "a" } }
}

variables {
  name  = "test"
  zones = ["a", "b", "c"]
}

run "zones_are_looked_up_and_a_public_vpc_pays_for_no_endpoint" {
  command = plan
  variables {
    zones  = null
    public = true
  }
  assert {
    condition     = join(",", output.subnets[*].zone) == "a,c,d"
    error_message = "The zones are not the account's."
  }
  assert {
    condition     = length(aws_vpc_endpoint.interface) == 0 && length(aws_vpc_endpoint.s3) == 1 && length(aws_route.internet) == 1
    error_message = "The routes are not those of a public VPC."
  }
}

run "a_new_vpc_is_private" {
  assert {
    condition     = output.zone_subnets == tomap({ "10.42.0.0/20" = "a", "10.42.16.0/20" = "b", "10.42.32.0/20" = "c" })
    error_message = "There is not one subnet to a zone."
  }
  assert {
    condition     = !anytrue(aws_subnet.this[*].map_public_ip_on_launch) && one(aws_security_group.endpoints.ingress).cidr_blocks == tolist(["10.42.0.0/16"])
    error_message = "Something is open beyond the VPC."
  }
  assert {
    condition     = aws_vpc_endpoint.s3[0].vpc_endpoint_type == "Gateway" && aws_vpc_endpoint.s3[0].route_table_ids == toset(aws_route_table_association.this[*].route_table_id)
    error_message = "Records do not go through a gateway endpoint."
  }
  assert {
    condition     = alltrue([for service in ["ecr.api", "ecr.dkr", "logs", "monitoring", "secretsmanager"] : aws_vpc_endpoint.interface[service].private_dns_enabled])
    error_message = "A service has no private route."
  }
}

run "other_zones_move_no_subnet" {
  command = plan
  variables {
    zones = null
  }
  assert {
    condition     = join(",", output.subnets[*].zone) == "a,b,c" && length(aws_route.internet) == 0
    error_message = "A subnet would leave the zone of its etcd volume."
  }
}

run "existing_subnets_in_the_wrong_zones_are_refused" {
  command = plan
  variables {
    existing_vpc = { id = "vpc-1", subnet_ids = ["s-1", "s-2", "s-3"], route_table_ids = ["r-1"], endpoints = ["logs"] }
  }
  expect_failures = [data.aws_subnet.existing] # all three mocks are in zone a
}

run "two_zones_are_refused" {
  command = plan
  variables {
    zones = ["a", "b", "b"]
  }
  expect_failures = [var.zones]
}
