# Each minute, every member reports how many members answer a read that needs a quorum.
resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = {
    quorum-lost = { below = 2, minutes = 2, text = "etcd has no quorum, so nothing is acknowledged." }
    member-down = { below = 3, minutes = 5, text = "An etcd member is down. Losing another stops the cluster." }
  }
  alarm_name          = "${var.name}-etcd-${each.key}"
  alarm_description   = each.value.text
  namespace           = "Millrace"
  metric_name         = "HealthyEtcdMembers"
  dimensions          = { Cluster = var.name }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = each.value.minutes
  comparison_operator = "LessThanThreshold"
  threshold           = each.value.below
  treat_missing_data  = "breaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
}
