#!/usr/bin/env bash
# Runs and tends the agent beside an etcd member: agent.sh start | refresh | report | run ARGS...
#
# The environment gives CLUSTER, INDEX, CLIENT_URLS and QUOTA_BYTES as for member.sh, and AGENT_DIR, AGENT_SECRET and ETCD_SECRET.
set -euo pipefail
umask 077
if [[ ! -v AGENT_DIR ]]; then set -a && source /etc/etcd-member.env && source /etc/millrace-agent.env && set +a; fi
cd "$AGENT_DIR"

# unpack SECRET PREFIX makes a file of each field.
unpack() {
  aws secretsmanager get-secret-value --secret-id "$1" --query SecretString --output text | python3 -c '
import json, os, sys
for name, text in json.load(sys.stdin).items():
    draft = f"draft.{os.getpid()}"
    with open(draft, "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file)
    os.replace(draft, sys.argv[1] + name)
' "$2"
}

# A running agent takes up renewed certificates by itself, and all else when it starts again.
refresh() { unpack "$ETCD_SECRET" etcd- && unpack "$AGENT_SECRET" ''; }

load() {
  local line
  while IFS= read -r line; do [[ -v ${line%%=*} ]] || export "${line?}"; done <"agent-$INDEX.env"
  export MILLRACE_ETCD=$CLIENT_URLS MILLRACE_ETCD_QUOTA=$QUOTA_BYTES
}

start() {
  refresh || [[ -s agent-$INDEX.env ]] # a restart does not depend on Secrets Manager
  load
  if ! sha256sum --check --status <<<"$PROGRAM_SHA256  millrace"; then
    aws s3 cp --only-show-errors "$PROGRAM" millrace.new
    sha256sum --check <<<"$PROGRAM_SHA256  millrace.new"
    chmod 700 millrace.new && mv millrace.new millrace
  fi
  exec ./millrace agent
}

run() { load && exec ./millrace "$@"; }

# An agent that is down reports nothing, which its alarm takes for the worst.
report() {
  local left
  load
  ./millrace health
  left=$(curl --silent --fail --insecure "https://127.0.0.1:${MILLRACE_HTTP##*:}/metrics" | awk '$1 == "millrace_certificate_seconds_left" { print int($2 / 86400) }')
  aws cloudwatch put-metric-data --namespace Millrace --metric-name CertificateDaysLeft --dimensions "Cluster=$CLUSTER,Agent=$INDEX" --value "$left"
}

case ${1:-} in
start | refresh | report | run) "$@" ;;
*) echo "usage: $0 start | refresh | report | run ARGS..." >&2 && exit 2 ;;
esac
