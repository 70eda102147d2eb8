resource "aws_iam_role" "this" {
  for_each    = toset(["task", "execution"])
  name_prefix = "${var.name}-${each.key}-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ecs-tasks.amazonaws.com" } }]
  })
}

# What objectstore/s3.go calls.
resource "aws_iam_role_policy" "task" {
  role = aws_iam_role.this["task"].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
        Resource = "${var.bucket.arn}/${var.prefix}/*"
      },
      {
        # IfExists, because two requests come without a prefix: the search for unfinished uploads, and
        # the GET of a missing object, which S3 answers with 404 only to one who may list.
        Effect    = "Allow"
        Action    = ["s3:ListBucket", "s3:ListBucketMultipartUploads"]
        Resource  = var.bucket.arn
        Condition = { StringLikeIfExists = { "s3:prefix" = "${var.prefix}/*" } }
      },
    ]
  })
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
        Resource = [var.etcd.secret_arn, aws_secretsmanager_secret.tls.arn, aws_secretsmanager_secret.superuser.arn]
      },
    ]
  })
}
