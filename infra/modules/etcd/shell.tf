# A way to a member's shell, for whoever IAM lets use it. The endpoint is free, and needs no route to the internet.

resource "aws_ec2_instance_connect_endpoint" "this" {
  count              = var.shell_endpoint ? 1 : 0
  subnet_id          = var.network.subnets[0].id
  security_group_ids = [aws_security_group.shell.id]
  preserve_client_ip = false
}

resource "aws_security_group" "shell" {
  name        = "${var.name}-etcd-shell"
  description = "Marks those who may reach the members over SSH"
  vpc_id      = var.network.vpc_id
  egress {
    protocol    = "tcp"
    from_port   = 22
    to_port     = 22
    cidr_blocks = [var.network.vpc_cidr]
  }
}
