# Each minute, an agent that is alive reports the days that its certificates have left.
resource "aws_cloudwatch_metric_alarm" "agent" {
  count               = 3
  alarm_name          = "${var.name}-agent-${count.index}"
  alarm_description   = "With no data, the agent is down. With data, a certificate expires within 21 days: apply, to renew it."
  namespace           = "Millrace"
  metric_name         = "CertificateDaysLeft"
  dimensions          = { Cluster = var.name, Agent = count.index }
  statistic           = "Minimum"
  period              = 60
  evaluation_periods  = 5
  comparison_operator = "LessThanThreshold"
  threshold           = 21
  treat_missing_data  = "breaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
}
