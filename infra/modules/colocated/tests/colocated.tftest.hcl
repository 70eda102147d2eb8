mock_provider "aws" {
  mock_resource "aws_secretsmanager_secret" { defaults = { arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:s" } }
}

variables {
  name      = "test"
  network   = { vpc_id = "vpc-1", vpc_cidr = "10.0.0.0/16", subnets = [{ zone = "a" }, { zone = "b" }, { zone = "c" }], zone_subnets = {} }
  bucket    = { name = "records", arn = "arn:aws:s3:::records" }
  host      = { role = "member", archive_bucket = "archive", client_secret_arn = "arn:etcd" }
  instances = [{ private_ip = "10.0.0.1" }, { private_ip = "10.0.0.2" }, { private_ip = "10.0.0.3" }]
  program   = "agent.sh"
}

run "agents_are_closed_and_watched" {
  assert {
    condition     = alltrue([for rule in aws_security_group.this.ingress : rule.cidr_blocks == tolist(["10.0.0.0/16"])])
    error_message = "A port is open beyond the VPC."
  }
  assert {
    condition     = !strcontains(output.guest.user_data, random_password.superuser.result) && !strcontains(output.guest.user_data, "PRIVATE KEY")
    error_message = "User data holds a secret."
  }
  assert {
    condition     = alltrue([for a in aws_cloudwatch_metric_alarm.agent : a.treat_missing_data == "breaching" && strcontains(file("agent.sh"), a.metric_name)])
    error_message = "An agent that is down raises no alarm."
  }
}

run "public_clients_are_refused" {
  command = plan
  variables {
    client_cidrs = ["172.0.0.0/8"]
  }
  expect_failures = [var.client_cidrs]
}
