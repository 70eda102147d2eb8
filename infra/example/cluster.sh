#!/usr/bin/env bash
# Works on the cluster that Terraform made here, from outside its VPC:
#
#   ./cluster.sh millrace ARGS...   runs a command as a task, prints its output, and exits as it did
#   ./cluster.sh stop | start       stops every agent, or starts those that always run
#   ./cluster.sh shell N            opens a shell on etcd's member N
#
# It needs version 2 of AWS's command line. TERRAFORM=tofu chooses OpenTofu.
set -euo pipefail
cd "$(dirname "$0")"
settings=$("${TERRAFORM:-terraform}" output -raw cluster_sh)
eval "$settings"
export AWS_REGION=$region AWS_PAGER=''

json_words() {
  local word list=''
  for word; do
    word=${word//\\/\\\\}
    list+=,\"${word//\"/\\\"}\"
  done
  echo "[${list#,}]"
}

describe() { aws ecs describe-tasks --cluster "$cluster" --tasks "$1" --query "tasks[0].$2" --output text; }

millrace() {
  local task code
  task=$(aws ecs run-task --cluster "$cluster" --task-definition "$tools" --launch-type FARGATE --network-configuration "$network" \
    --overrides "{\"containerOverrides\": [{\"name\": \"millrace\", \"command\": $(json_words "$@")}]}" \
    --query 'tasks[0].taskArn || failures[0].reason' --output text)
  [[ $task == arn:* ]] || { echo "the task did not start: $task" >&2 && exit 1; }
  echo "running as $task" >&2
  # `aws ecs wait` gives up after ten minutes, and a verify may take hours.
  until [[ $(describe "$task" lastStatus) == STOPPED ]]; do sleep 5; done
  code=$(describe "$task" 'containers[0].exitCode')
  [[ $code != None ]] || { echo "the task did not run: $(describe "$task" stoppedReason)" >&2 && exit 1; }
  aws logs filter-log-events --log-group-name "$log_group" --log-stream-names "tools/millrace/${task##*/}" --query 'events[].[message]' --output text
  exit "$code"
}

scale() {
  local count=$1 agent
  shift
  for agent; do
    aws ecs update-service --cluster "$cluster" --service "$agent" --desired-count "$count" --force-new-deployment >/dev/null
  done
  for agent; do aws ecs wait services-stable --cluster "$cluster" --services "$agent"; done
}

case ${1:-}:${2:-} in
millrace:?*) "$@" ;;
stop:) scale 0 "${agents[@]}" ;;
start:) scale 1 "${agents[@]:0:min_agents}" ;;
shell:[012]) exec aws ec2-instance-connect ssh --connection-type eice --instance-id "${members[$2]}" ;;
*) echo "usage: $0 millrace ARGS... | stop | start | shell 0|1|2" >&2 && exit 2 ;;
esac
