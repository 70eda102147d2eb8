# A task for `millrace verify` and the like, which reaches the bucket, etcd and the agents. infra/example/cluster.sh runs it.

resource "aws_secretsmanager_secret" "client" {
  name_prefix = "${var.name}-client-"
}

resource "aws_secretsmanager_secret_version" "client" {
  secret_id     = aws_secretsmanager_secret.client.arn
  secret_string = jsonencode({ properties = module.settings.client_properties })
}

resource "aws_ecs_task_definition" "tools" {
  family                   = "${var.name}-tools"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 1024 * var.vcpus # `recover` and `verify` hold the state, as an agent does
  memory                   = 2048 * var.vcpus
  task_role_arn            = aws_iam_role.this["task"].arn
  execution_role_arn       = aws_iam_role.this["execution"].arn
  runtime_platform {
    operating_system_family = "LINUX"
    cpu_architecture        = var.architecture
  }
  container_definitions = jsonencode([merge(local.container, {
    command = ["check"]
    secrets = [for name, from in merge(local.etcd_secrets, {
      MILLRACE_CLIENT_CONFIG_TEXT = "${aws_secretsmanager_secret.client.arn}:properties::${aws_secretsmanager_secret_version.client.version_id}"
    }) : { name = name, valueFrom = from }]
    logConfiguration = { logDriver = "awslogs", options = merge(local.log_options, { awslogs-stream-prefix = "tools" }) }
  })])
}
