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
