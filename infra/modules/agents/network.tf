# Clients ask the load balancer for metadata, and from then on go straight to agents by name.

locals {
  client_cidrs = distinct(concat([var.network.vpc_cidr], var.client_cidrs))
  etcd_ports   = distinct([for url in var.etcd.urls : tonumber(regex("[0-9]+$", url))])
}

resource "aws_service_discovery_private_dns_namespace" "this" {
  name = local.domain
  vpc  = var.network.vpc_id
}

resource "aws_service_discovery_service" "agent" {
  count         = var.max_agents
  name          = local.agents[count.index]
  force_destroy = true
  dns_config {
    namespace_id   = aws_service_discovery_private_dns_namespace.this.id
    routing_policy = "MULTIVALUE"
    dns_records {
      type = "A"
      ttl  = 5
    }
  }
  # ECS reports each task's health here. The provider drops an empty block, and would then replace the service at every apply.
  health_check_custom_config {
    failure_threshold = 1
  }
}

resource "aws_lb" "bootstrap" {
  name                             = var.name
  load_balancer_type               = "network"
  internal                         = true
  subnets                          = var.network.subnets[*].id
  security_groups                  = [aws_security_group.agent.id]
  enable_cross_zone_load_balancing = true
}

resource "aws_lb_target_group" "bootstrap" {
  name                 = var.name
  vpc_id               = var.network.vpc_id
  target_type          = "ip"
  protocol             = "TCP"
  port                 = local.kafka_port
  preserve_client_ip   = true # an agent tells a client's zone by its address
  deregistration_delay = 30   # for which the old task serves on, while its name moves

  # Not /readyz: ECS replaces a task that fails this check, and no new task mends etcd or the bucket.
  health_check {
    protocol            = "HTTPS"
    port                = local.http_port
    path                = "/healthz"
    interval            = 10
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "bootstrap" {
  load_balancer_arn = aws_lb.bootstrap.arn
  protocol          = "TCP"
  port              = local.kafka_port
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.bootstrap.arn
  }
}

resource "aws_security_group" "agent" {
  name        = "${var.name}-agents"
  description = "Agents and their load balancer"
  vpc_id      = var.network.vpc_id
  dynamic "ingress" {
    for_each = [local.kafka_port, local.http_port]
    content {
      protocol    = "tcp"
      from_port   = ingress.value
      to_port     = ingress.value
      cidr_blocks = local.client_cidrs
      self        = true
    }
  }
  dynamic "egress" {
    for_each = [local.kafka_port, local.http_port]
    content {
      protocol  = "tcp"
      from_port = egress.value
      to_port   = egress.value
      self      = true
    }
  }
  dynamic "egress" {
    for_each = local.etcd_ports
    content {
      protocol    = "tcp"
      from_port   = egress.value
      to_port     = egress.value
      cidr_blocks = local.client_cidrs
    }
  }
  egress {
    protocol        = "tcp"
    from_port       = 443
    to_port         = 443
    cidr_blocks     = [var.network.vpc_cidr]
    prefix_list_ids = [var.network.s3_prefix_list_id]
  }
}
