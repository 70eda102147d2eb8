mock_provider "aws" {
  mock_resource "aws_iam_role" { defaults = { arn = "arn:aws:iam::123456789012:role/r" } }
  mock_resource "aws_secretsmanager_secret" { defaults = { arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:s" } }
  mock_resource "aws_lb" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:loadbalancer/net/l/1" } }
  mock_resource "aws_lb_target_group" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/t/1" } }
  mock_resource "aws_service_discovery_service" { defaults = { arn = "arn:aws:servicediscovery:eu-west-1:123456789012:service/s" } }
  mock_resource "aws_appautoscaling_policy" { defaults = { arn = "arn:aws:autoscaling:eu-west-1:123456789012:scalingPolicy:p" } }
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
  bucket    = { name = "records", arn = "arn:aws:s3:::records" }
  etcd      = { urls = ["https://etcd.example.com:2379"], secret_arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:etcd" }
  image_tag = "v1"
}

run "agents_are_closed_named_and_scaled" {
  assert {
    condition     = aws_lb.bootstrap.internal && !anytrue(aws_ecs_service.agent[*].network_configuration[0].assign_public_ip)
    error_message = "Something has a public address."
  }
  assert {
    condition = alltrue([for rule in concat(tolist(aws_security_group.agent.ingress), tolist(aws_security_group.agent.egress)) :
    alltrue([for cidr in coalesce(rule.cidr_blocks, []) : cidr == "10.0.0.0/16"])])
    error_message = "A rule reaches beyond the VPC."
  }
  assert {
    condition = { for s in jsondecode(aws_iam_role_policy.task.policy).Statement : s.Resource => join(" ", s.Action) } == {
      "arn:aws:s3:::records/millrace/*" = "s3:AbortMultipartUpload s3:DeleteObject s3:GetObject s3:PutObject"
      "arn:aws:s3:::records"            = "s3:ListBucket s3:ListBucketMultipartUploads"
    }
    error_message = "The agents' role is not what the code needs."
  }
  assert {
    condition = alltrue([for c in [for t in aws_ecs_task_definition.agent : jsondecode(t.container_definitions)[0]] :
    c.readonlyRootFilesystem && c.user == "65532:65532" && c.stopTimeout >= 30 && contains(c.command, "--sasl")])
    error_message = "A container is not locked down, or has no time to drain."
  }
  assert {
    condition     = !anytrue([for t in aws_ecs_task_definition.agent : strcontains(t.container_definitions, random_password.superuser.result) || strcontains(t.container_definitions, "PRIVATE KEY")])
    error_message = "A task definition holds a secret."
  }
  assert {
    condition = alltrue([for i, t in aws_ecs_task_definition.agent :
    contains(jsondecode(t.container_definitions)[0].command, "${aws_service_discovery_service.agent[i].name}.${aws_service_discovery_private_dns_namespace.this.name}:9092")])
    error_message = "An agent does not advertise its own lasting name."
  }
  assert {
    condition     = join("", aws_appautoscaling_target.agent[*].min_capacity) == "111000000" && join("", aws_appautoscaling_target.agent[*].max_capacity) == "111111111"
    error_message = "Scaling can stop a base agent, or run two under one name."
  }
  assert {
    condition = (aws_cloudwatch_metric_alarm.step["agent-4-start"].dimensions.ServiceName == "agent-1" &&
    aws_ecs_service.agent[4].network_configuration[0].subnets == aws_ecs_service.agent[1].network_configuration[0].subnets)
    error_message = "A spare does not follow the load of its own zone."
  }
  assert {
    condition     = alltrue([for s in aws_service_discovery_service.agent : s.health_check_custom_config[0].failure_threshold == 1])
    error_message = "A name leads to a task that is not ready."
  }
  assert {
    condition     = alltrue([for s in aws_ecs_service.agent : s.deployment_circuit_breaker[0].enable && s.deployment_circuit_breaker[0].rollback])
    error_message = "A bad image is tried for ever."
  }
  assert {
    condition     = !strcontains(aws_ecs_task_definition.tools.container_definitions, random_password.superuser.result)
    error_message = "The tools' task holds a secret."
  }
}

run "the_internet_and_plain_etcd_are_refused" {
  command = plan
  variables {
    client_cidrs = ["0.0.0.0/0"]
    etcd         = { urls = ["http://etcd.example.com:2379"], secret_arn = "arn" }
  }
  expect_failures = [var.client_cidrs, var.etcd]
}

run "topics_can_be_quick_by_default" {
  variables {
    ack_after = "etcd"
    etcd      = { urls = ["https://etcd.example.com:2379"], secret_arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:etcd", shared = false }
  }
  assert {
    condition = alltrue([for t in aws_ecs_task_definition.agent :
    contains(jsondecode(t.container_definitions)[0].environment, { name = "MILLRACE_ACK_AFTER", value = "etcd" })])
    error_message = "An agent is not told."
  }
}

run "but_not_on_a_shared_etcd" {
  command = plan
  variables {
    ack_after = "etcd"
    etcd      = { urls = ["https://etcd.example.com:2379"], secret_arn = "arn", shared = true }
  }
  expect_failures = [var.ack_after]
}
