# Each agent is an ECS service of one task, with a DNS name of its own. The name outlives the task, and so
# does the node id that comes from it: after a deploy, clients find the brokers that they already know.

data "aws_region" "this" {}

locals {
  domain     = "agents.${var.name}.internal"
  agents     = [for i in range(var.max_agents) : "agent-${i}"]
  kafka_port = 9092
  http_port  = 8080
  superuser  = "admin"

  environment = merge({
    MILLRACE_ACK_AFTER  = var.ack_after
    MILLRACE_CACHE_SIZE = "${512 * var.vcpus}MiB"
    MILLRACE_LOG_FORMAT = "json"
    }, var.environment, {
    MILLRACE_STORE         = "s3://${var.bucket.name}/${var.prefix}?region=${data.aws_region.this.region}"
    MILLRACE_ETCD          = join(",", var.etcd.urls)
    MILLRACE_ETCD_QUOTA    = tostring(var.etcd.quota_bytes)
    MILLRACE_ETCD_SHARED   = tostring(var.etcd.shared)
    MILLRACE_LISTEN        = "0.0.0.0:${local.kafka_port}"
    MILLRACE_HTTP          = "0.0.0.0:${local.http_port}"
    MILLRACE_ZONE_SUBNETS  = join(",", [for cidr, zone in merge(var.network.zone_subnets, var.client_zone_subnets) : "${cidr}=${zone}"])
    MILLRACE_ZONE_FROM_ECS = "true"
    TMPDIR                 = "/dev/shm" # keys become files there, in memory
  })

  # Naming a secret's version makes its renewal a deploy.
  etcd_secrets = { for key in ["ca", "cert", "key"] : "MILLRACE_ETCD_${upper(key)}_PEM" => "${var.etcd.secret_arn}:${key}::${var.etcd.secret_version}" }
  secrets = merge(
    local.etcd_secrets,
    { for key in ["cert", "key"] : "MILLRACE_TLS_${upper(key)}_PEM" => "${aws_secretsmanager_secret.tls.arn}:${key}::${aws_secretsmanager_secret_version.tls.version_id}" },
    { MILLRACE_SUPERUSER_PASSWORD = "${aws_secretsmanager_secret.superuser.arn}:password::${aws_secretsmanager_secret_version.superuser.version_id}" },
  )

  # What an agent's container has in common with that of tools.tf.
  container = {
    name                   = "millrace"
    image                  = "${aws_ecr_repository.this.repository_url}:${var.image_tag}"
    essential              = true
    environment            = [for name, value in local.environment : { name = name, value = value }]
    user                   = "65532:65532"
    readonlyRootFilesystem = true
  }
  log_options     = { awslogs-group = aws_cloudwatch_log_group.this.name, awslogs-region = data.aws_region.this.region }
  security_groups = concat([aws_security_group.agent.id], var.etcd.security_group_ids)
}

module "settings" {
  source     = "../agent-settings"
  bucket_arn = var.bucket.arn
  prefix     = var.prefix
  client     = { bootstrap = local.bootstrap, user = local.superuser, password = random_password.superuser.result, ca = module.certificates.ca }
}

resource "aws_ecr_repository" "this" {
  name                 = var.name
  image_tag_mutability = "IMMUTABLE"
  force_delete         = true
}

resource "aws_cloudwatch_log_group" "this" {
  name              = "/millrace/${var.name}"
  retention_in_days = 30
}

resource "aws_ecs_cluster" "this" {
  name = var.name
}

resource "aws_ecs_task_definition" "agent" {
  count                    = var.max_agents
  family                   = "${var.name}-${local.agents[count.index]}"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 1024 * var.vcpus
  memory                   = 2048 * var.vcpus
  task_role_arn            = aws_iam_role.this["task"].arn
  execution_role_arn       = aws_iam_role.this["execution"].arn
  runtime_platform {
    operating_system_family = "LINUX"
    cpu_architecture        = var.architecture
  }
  container_definitions = jsonencode([merge(local.container, {
    command = [
      "agent", "--sasl", "--superuser", local.superuser,
      "--advertise", "${local.agents[count.index]}.${local.domain}:${local.kafka_port}",
    ]
    secrets      = [for name, from in local.secrets : { name = name, valueFrom = from }]
    portMappings = [for port in [local.kafka_port, local.http_port] : { containerPort = port, hostPort = port, protocol = "tcp" }]
    stopTimeout  = 60 # a drain takes up to about 20 s
    ulimits      = [{ name = "nofile", softLimit = 65535, hardLimit = 65535 }]
    healthCheck  = { command = ["CMD", "/millrace", "health"], interval = 10, timeout = 5, retries = 3, startPeriod = 120 }
    logConfiguration = {
      logDriver = "awslogs"
      options   = merge(local.log_options, { awslogs-stream-prefix = local.agents[count.index], mode = "non-blocking" })
    }
  })])
}

resource "aws_ecs_service" "agent" {
  count           = var.max_agents
  name            = local.agents[count.index]
  cluster         = aws_ecs_cluster.this.arn
  task_definition = aws_ecs_task_definition.agent[count.index].arn
  launch_type     = "FARGATE"
  desired_count   = count.index < var.min_agents ? 1 : 0

  # The old task stops only once the new one is healthy.
  deployment_minimum_healthy_percent = 100
  deployment_maximum_percent         = 200
  health_check_grace_period_seconds  = 120
  deployment_circuit_breaker {
    enable   = true
    rollback = true
  }

  network_configuration {
    subnets          = [var.network.subnets[count.index % 3].id]
    security_groups  = local.security_groups
    assign_public_ip = false
  }
  service_registries {
    registry_arn = aws_service_discovery_service.agent[count.index].arn
  }
  load_balancer {
    target_group_arn = aws_lb_target_group.bootstrap.arn
    container_name   = "millrace"
    container_port   = local.kafka_port
  }
  lifecycle {
    ignore_changes = [desired_count] # see scaling.tf
  }
  depends_on = [aws_lb_listener.bootstrap, aws_iam_role_policy.task, aws_iam_role_policy.execution]
}
