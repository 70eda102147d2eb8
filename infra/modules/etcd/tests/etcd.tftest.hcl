# Needs a file of the archive's name in the module's folder, which test/infra makes.

mock_provider "aws" {
  mock_resource "aws_secretsmanager_secret" { defaults = { arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:s" } }
}

variables {
  name = "test"
  network = {
    vpc_id            = "vpc-1"
    vpc_cidr          = "10.0.0.0/16"
    subnets           = [{ id = "s-1", zone = "a" }, { id = "s-2", zone = "b" }, { id = "s-3", zone = "c" }]
    zone_subnets      = { "10.0.0.0/20" = "a", "10.0.16.0/20" = "b", "10.0.32.0/20" = "c" }
    s3_prefix_list_id = "pl-1"
  }
  archive = "etcd-v3.6.17-linux-arm64.tar.gz"
}

run "members_are_spread_encrypted_and_closed" {
  assert {
    condition     = join(",", aws_ebs_volume.member[*].availability_zone) == "a,b,c" && join(",", aws_instance.member[*].subnet_id) == "s-1,s-2,s-3"
    error_message = "There is not one member to a zone."
  }
  assert {
    condition     = alltrue(concat(aws_ebs_volume.member[*].encrypted, aws_instance.member[*].root_block_device[0].encrypted))
    error_message = "A volume is not encrypted."
  }
  assert {
    condition     = alltrue([for i in aws_instance.member : !i.associate_public_ip_address && i.metadata_options[0].http_tokens == "required"])
    error_message = "A member is exposed."
  }
  assert {
    condition     = alltrue([for rule in aws_security_group.member.ingress : try(length(rule.cidr_blocks), 0) == 0])
    error_message = "etcd admits by address, not by security group."
  }
  assert {
    condition     = alltrue([for i in aws_instance.member : strcontains(i.user_data, "QUOTA_BYTES=4294967296\n") && !strcontains(i.user_data, "PRIVATE KEY")])
    error_message = "User data lacks the quota, or holds a key."
  }
  assert {
    condition     = length(distinct([for i in aws_instance.member : regex("schedule etcd-member@defrag .*", i.user_data)])) == 3
    error_message = "Members defragment at the same time."
  }
  assert {
    condition     = aws_cloudwatch_metric_alarm.this["quorum-lost"].threshold == 2 && aws_cloudwatch_metric_alarm.this["quorum-lost"].treat_missing_data == "breaching"
    error_message = "A lost quorum raises no alarm."
  }
}

run "new_settings_touch_no_member" {
  command = plan
  variables {
    ami           = "ami-new"
    instance_type = "m7g.xlarge"
    quota_gib     = 8
  }
  assert {
    condition     = alltrue([for i in aws_instance.member : i.ami != "ami-new" && i.instance_type == "m7g.large" && strcontains(i.user_data, "QUOTA_BYTES=4294967296")])
    error_message = "One apply would restart or replace members."
  }
}
