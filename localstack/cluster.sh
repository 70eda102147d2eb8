#!/usr/bin/env bash
# Runs MinIO, etcd and three agents in three zones on loopback, until Ctrl-C.
#
#   CLUSTER_DATA        where data and logs are kept (default millrace-data/cluster)
#   CLUSTER_KAFKA_PORTS the agents' Kafka ports      (default "9092 9093 9094")
#   CLUSTER_HTTP_PORTS  the agents' HTTP ports       (default "8080 8081 8082")
#   CLUSTER_STORE_PORTS MinIO's, etcd's and its peer port (default "9000 2379 2380")
#   MILLRACE_ACK_AFTER  etcd makes topics quick by default (default bucket)
set -euo pipefail

tools=${XDG_CACHE_HOME:-$HOME/.cache}/millrace-tools
PATH=$PATH:$tools/etcd/bin:$tools/minio/bin
millrace=${1:-millrace}
data=${CLUSTER_DATA:-millrace-data/cluster}
read -ra kafka_ports <<<"${CLUSTER_KAFKA_PORTS:-9092 9093 9094}"
read -ra http_ports <<<"${CLUSTER_HTTP_PORTS:-8080 8081 8082}"
read -r minio_port etcd_port peer_port <<<"${CLUSTER_STORE_PORTS:-9000 2379 2380}"
zones=(a b c)
start_seconds=120

fail() {
  echo "cluster: $*" >&2
  exit 1
}

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# healthy PORT PATH. MinIO and etcd both listen some time before they serve.
healthy() {
  (
    exec 3<>"/dev/tcp/127.0.0.1/$1" && printf 'GET %s HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n' "$2" >&3 &&
      read -r -t 5 _ status _ <&3 && [[ $status == 200 ]]
  )
}

for program in "$millrace" etcd minio; do
  command -v "$program" >/dev/null || fail "$program is not on PATH: install it, or run \`make tools\`"
done
for port in "${kafka_ports[@]}" "${http_ports[@]}" "$minio_port" "$etcd_port" "$peer_port"; do
  ! listening "$port" || fail "port $port is taken: stop what uses it, or choose other ports (see $0)"
done

names=() pids=()

# stop ends the servers last to first, because an agent needs etcd and the bucket while it drains.
stop() {
  trap '' INT TERM HUP
  for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
    kill "${pids[i]}" 2>/dev/null || true
    wait "${pids[i]}" 2>/dev/null || true
  done
}
trap stop EXIT
trap 'exit 0' INT TERM HUP

start() {
  local name=$1
  shift
  set -m # a process group of its own, so that Ctrl-C reaches only this script
  "$@" </dev/null >"$data/$name.log" 2>&1 &
  set +m
  names+=("$name") pids+=($!)
}

check_running() {
  for i in "${!pids[@]}"; do
    kill -0 "${pids[i]}" 2>/dev/null || fail "${names[i]} has stopped: $(tail -n 1 "$data/${names[i]}.log")"
  done
}

await() {
  local deadline=$((SECONDS + start_seconds))
  until "$@" >/dev/null 2>&1; do
    check_running
    ((SECONDS < deadline)) || fail "not ready after $start_seconds s: see the logs in $data"
    sleep 0.2
  done
}

export AWS_ACCESS_KEY_ID=millrace AWS_SECRET_ACCESS_KEY=millrace-secret
export MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_UPDATE=off MINIO_BROWSER=off
unset AWS_SESSION_TOKEN
etcd_url=http://127.0.0.1:$etcd_port
store="minio://127.0.0.1:$minio_port/millrace?tls=false"

mkdir -p "$data/minio/millrace" # MinIO takes a top-level folder for a bucket
start minio minio server --address "127.0.0.1:$minio_port" --certs-dir "$data/minio-certs" "$data/minio"
start etcd etcd --data-dir "$data/etcd" --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
  --listen-peer-urls "http://127.0.0.1:$peer_port" --snapshot-count 2000
await healthy "$minio_port" /minio/health/cluster
await healthy "$etcd_port" /health
for n in 0 1 2; do
  start "agent-${zones[n]}" "$millrace" agent --etcd "$etcd_url" --store "$store" --zone "${zones[n]}" \
    --listen "127.0.0.1:${kafka_ports[n]}" --http "127.0.0.1:${http_ports[n]}"
  await "$millrace" health --ready --http "127.0.0.1:${http_ports[n]}"
done

printf 'The cluster is ready.\n\n'
for n in 0 1 2; do
  echo "  Zone ${zones[n]}  Kafka 127.0.0.1:${kafka_ports[n]}  console http://127.0.0.1:${http_ports[n]}"
done
cat <<END
  etcd    $etcd_url
  Bucket  $store ($AWS_ACCESS_KEY_ID / $AWS_SECRET_ACCESS_KEY)
  Data    $data

Ctrl-C stops it.
END
while sleep 1; do check_running; done
