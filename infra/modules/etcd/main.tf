# Three members, one to a zone. A member is its volume and its name; instances come and go.

data "aws_region" "this" {}

locals {
  domain      = "etcd.${var.name}.internal"
  hosts       = [for i in range(3) : "member-${i}.${local.domain}"]
  client_urls = [for host in local.hosts : "https://${host}:2379"]
  quota_bytes = var.quota_gib * 1024 * 1024 * 1024
  arm         = endswith(var.archive, "-arm64.tar.gz")
}

data "aws_ami" "amazon_linux" {
  count       = var.ami == null ? 1 : 0
  owners      = ["amazon"]
  most_recent = true
  filter {
    name   = "name"
    values = ["al2023-ami-2023.*-${local.arm ? "arm64" : "x86_64"}"]
  }
}

resource "aws_ebs_volume" "member" {
  count             = 3
  availability_zone = var.network.subnets[count.index].zone
  type              = "gp3"
  size              = 32 # the largest quota, its copy during defragmentation, and the log
  encrypted         = true
  tags              = { Name = "${var.name}-etcd-${count.index}" }
  lifecycle {
    ignore_changes = [availability_zone] # a change would replace the volumes
  }
}

resource "aws_instance" "member" {
  count                       = 3
  ami                         = var.ami == null ? data.aws_ami.amazon_linux[0].id : var.ami
  instance_type               = coalesce(var.instance_type, local.arm ? "m7g.large" : "m7i.large")
  subnet_id                   = var.network.subnets[count.index].id
  vpc_security_group_ids      = concat([aws_security_group.member.id], var.guest[*].security_group_id)
  iam_instance_profile        = aws_iam_instance_profile.member.name
  associate_public_ip_address = var.guest != null
  tags                        = { Name = "${var.name}-etcd-${count.index}" }

  user_data = templatefile("${path.module}/user-data.sh.tftpl", {
    member_script = file("${path.module}/member.sh")
    volume        = replace(aws_ebs_volume.member[count.index].id, "-", "")
    archive       = "s3://${aws_s3_object.archive.bucket}/${aws_s3_object.archive.key}"
    sha256        = filesha256(var.archive)
    guest         = join("", var.guest[*].user_data)
    defrag_hour   = 8 * count.index
    settings = {
      AWS_DEFAULT_REGION = data.aws_region.this.region
      CLUSTER            = var.name
      INDEX              = count.index
      CLIENT_URLS        = join(",", local.client_urls)
      PEER_URLS          = join(",", [for host in local.hosts : "https://${host}:2380"])
      BIND               = "0.0.0.0"
      DIR                = "/var/lib/etcd"
      QUOTA_BYTES        = local.quota_bytes
      SECRET             = aws_secretsmanager_secret_version.this["member"].secret_id
    }
  })

  metadata_options {
    http_endpoint = "enabled"
    http_tokens   = "required"
  }
  root_block_device {
    volume_size = 16
    encrypted   = true
  }

  # No change of settings may stop or replace members, because it would hit all three at once.
  # `-replace` on one instance gives it the current settings.
  lifecycle {
    ignore_changes = all
  }
  depends_on = [aws_iam_role_policy.member]
}

resource "aws_volume_attachment" "member" {
  count                          = 3
  device_name                    = "/dev/sdf"
  volume_id                      = aws_ebs_volume.member[count.index].id
  instance_id                    = aws_instance.member[count.index].id
  stop_instance_before_detaching = true
}

resource "aws_route53_zone" "this" {
  name = local.domain
  vpc {
    vpc_id = var.network.vpc_id
  }
}

resource "aws_route53_record" "member" {
  count   = 3
  zone_id = aws_route53_zone.this.zone_id
  name    = local.hosts[count.index]
  type    = "A"
  ttl     = 10
  records = [aws_instance.member[count.index].private_ip]
}

resource "aws_s3_bucket" "archive" {
  bucket_prefix = "${var.name}-etcd-"
}

resource "aws_s3_object" "archive" {
  bucket      = aws_s3_bucket.archive.bucket
  key         = basename(var.archive)
  source      = var.archive
  source_hash = filesha256(var.archive)
}
