resource "aws_iam_role" "this" {
  for_each    = toset(["task", "execution"])
  name_prefix = "${var.name}-${each.key}-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ecs-tasks.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "task" {
  role   = aws_iam_role.this["task"].id
  policy = jsonencode({ Version = "2012-10-17", Statement = module.settings.bucket_statements })
}

# What ECS needs to start a task. The agent itself never holds this role.
resource "aws_iam_role_policy" "execution" {
  role = aws_iam_role.this["execution"].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = ["ecr:GetAuthorizationToken"], Resource = ["*"] },
      { Effect = "Allow", Action = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"], Resource = [aws_ecr_repository.this.arn] },
      { Effect = "Allow", Action = ["logs:CreateLogStream", "logs:PutLogEvents"], Resource = ["${aws_cloudwatch_log_group.this.arn}:*"] },
      {
        Effect   = "Allow"
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = [var.etcd.secret_arn, aws_secretsmanager_secret.tls.arn, aws_secretsmanager_secret.superuser.arn, aws_secretsmanager_secret.client.arn]
      },
    ]
  })
}
