resource "aws_cloudwatch_metric_alarm" "agents_down" {
  alarm_name          = "${var.name}-agents-down"
  alarm_description   = "Fewer than ${var.min_agents} agents are alive. See the log group ${aws_cloudwatch_log_group.this.name}."
  namespace           = "AWS/NetworkELB"
  metric_name         = "HealthyHostCount"
  dimensions          = { LoadBalancer = aws_lb.bootstrap.arn_suffix, TargetGroup = aws_lb_target_group.bootstrap.arn_suffix }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = 3
  comparison_operator = "LessThanThreshold"
  threshold           = var.min_agents
  treat_missing_data  = "breaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
}

# From 21 days before a certificate's end, each agent logs this every hour. etcd's were issued with the one that agents show it.
resource "aws_cloudwatch_log_metric_filter" "certificates" {
  name           = "certificates"
  log_group_name = aws_cloudwatch_log_group.this.name
  pattern        = "\"a certificate is about to expire\""
  metric_transformation {
    namespace = "Millrace/${var.name}"
    name      = "CertificateWarnings"
    value     = "1"
  }
}

resource "aws_cloudwatch_metric_alarm" "certificates" {
  alarm_name          = "${var.name}-certificates"
  alarm_description   = "A certificate expires within 21 days. Apply, to renew it."
  namespace           = aws_cloudwatch_log_metric_filter.certificates.metric_transformation[0].namespace
  metric_name         = aws_cloudwatch_log_metric_filter.certificates.metric_transformation[0].name
  statistic           = "Sum"
  period              = 7200
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "notBreaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
}
