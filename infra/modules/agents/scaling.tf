# An agent beyond min_agents runs no task or one. It starts when the agent before it in its zone is busy,
# and stops when it is idle itself. Two idle agents together are less than one busy one, so it does not flap.

locals {
  spares = { for i in range(var.min_agents, var.max_agents) : local.agents[i] => i }
  steps = merge([for name, i in local.spares : {
    "${name}-start" = { agent = i, watch = i - 3, tasks = 1, cpu_percent = 60, minutes = 3 }
    "${name}-stop"  = { agent = i, watch = i, tasks = 0, cpu_percent = 20, minutes = 15 }
  }]...)
}

# Every agent has a target, so that raising min_agents starts one that had been a spare.
resource "aws_appautoscaling_target" "agent" {
  count              = var.max_agents > 3 ? var.max_agents : 0
  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = "service/${aws_ecs_cluster.this.name}/${aws_ecs_service.agent[count.index].name}"
  min_capacity       = count.index < var.min_agents ? 1 : 0
  max_capacity       = 1 # two tasks would share a name
}

resource "aws_appautoscaling_policy" "step" {
  for_each           = local.steps
  name               = each.key
  policy_type        = "StepScaling"
  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = aws_appautoscaling_target.agent[each.value.agent].resource_id
  step_scaling_policy_configuration {
    adjustment_type         = "ChangeInCapacity"
    metric_aggregation_type = "Average"
    cooldown                = 300
    step_adjustment {
      scaling_adjustment          = each.value.tasks == 1 ? 1 : -1
      metric_interval_lower_bound = each.value.tasks == 1 ? 0 : null
      metric_interval_upper_bound = each.value.tasks == 1 ? null : 0
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "step" {
  for_each            = local.steps
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = "Drives scaling, and needs no attention."
  namespace           = "AWS/ECS"
  metric_name         = "CPUUtilization"
  dimensions          = { ClusterName = aws_ecs_cluster.this.name, ServiceName = local.agents[each.value.watch] }
  statistic           = "Average"
  period              = 60
  evaluation_periods  = each.value.minutes
  comparison_operator = each.value.tasks == 1 ? "GreaterThanThreshold" : "LessThanThreshold"
  threshold           = each.value.cpu_percent
  treat_missing_data  = "notBreaching"
  alarm_actions       = [aws_appautoscaling_policy.step[each.key].arn]
}
