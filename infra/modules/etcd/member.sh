#!/usr/bin/env bash
# Runs and tends one etcd member: member.sh start | certificates | report | defrag | etcdctl ARGS...
#
# The environment gives CLUSTER, INDEX (0 to 2), CLIENT_URLS and PEER_URLS (of all members, with commas),
# BIND (the IP address to listen on), DIR (the volume), QUOTA_BYTES and SECRET.
set -euo pipefail
umask 077
if [[ ! -v CLIENT_URLS ]]; then set -a && source /etc/etcd-member.env && set +a; fi # as in an operator's shell

IFS=, read -ra client_urls <<<"$CLIENT_URLS"
IFS=, read -ra peer_urls <<<"$PEER_URLS"
name=member-$INDEX client_url=${client_urls[INDEX]} peer_url=${peer_urls[INDEX]}
tls=$DIR/tls

ctl() {
  PATH=$PATH:/usr/local/bin ETCDCTL_API=3 etcdctl --cacert "$tls/ca.pem" --cert "$tls/member.pem" --key "$tls/member.pem" "$@"
}

# etcd reads its certificate at each handshake. With the key in the same file, one rename renews both.
certificates() {
  mkdir -p "$tls"
  aws secretsmanager get-secret-value --secret-id "$SECRET" --query SecretString --output text |
    python3 -c '
import json, os, sys
secret = json.load(sys.stdin)
for name, text in ("ca.pem", secret["ca"]), ("member.pem", secret["cert"] + secret["key"]):
    path = os.path.join(sys.argv[1], name)
    draft = f"{path}.{os.getpid()}"
    with open(draft, "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
' "$tls"
}

# prepare_empty sets `state` for a member without data. One that has served before has forgotten its
# votes, so it must leave and come back under a new id.
prepare_empty() {
  local members id listed_name served=''
  members=$(ctl --endpoints "$CLIENT_URLS" member list) || return 0 # nobody serves yet
  IFS=, read -r id _ listed_name _ served _ < <(grep -F ", $peer_url," <<<"$members" | tr -d ' ') || true
  if [[ -n $listed_name && -z $served ]]; then return; fi # a founder that is late
  state=existing
  if [[ -n $served ]]; then ctl --endpoints "$CLIENT_URLS" member remove "$id"; fi
  if [[ -n $served || -z $id ]]; then ctl --endpoints "$CLIENT_URLS" member add "$name" --peer-urls "$peer_url"; fi
}

start() {
  certificates || [[ -s $tls/member.pem ]] # a restart does not depend on Secrets Manager
  local state=new cluster=''
  [[ -d $DIR/data/member/wal ]] || prepare_empty
  for i in "${!peer_urls[@]}"; do cluster+=,member-$i=${peer_urls[i]}; done
  # Quick flushes make writes large, and those since the last snapshot stay in the log: before 3.6, in memory too.
  exec etcd --name "$name" --data-dir "$DIR/data" --quota-backend-bytes "$QUOTA_BYTES" --snapshot-count 2000 \
    --initial-cluster "${cluster#,}" --initial-cluster-state "$state" --initial-cluster-token "$CLUSTER" \
    --listen-client-urls "https://$BIND:${client_url##*:}" --advertise-client-urls "$client_url" \
    --listen-peer-urls "https://$BIND:${peer_url##*:}" --initial-advertise-peer-urls "$peer_url" \
    --client-cert-auth --trusted-ca-file "$tls/ca.pem" --cert-file "$tls/member.pem" --key-file "$tls/member.pem" \
    --peer-client-cert-auth --peer-trusted-ca-file "$tls/ca.pem" --peer-cert-allowed-cn member \
    --peer-cert-file "$tls/member.pem" --peer-key-file "$tls/member.pem"
}

healthy_members() {
  local count=0
  for url in "${client_urls[@]}"; do
    if ctl --endpoints "$url" get health >/dev/null; then count=$((count + 1)); fi
  done
  echo "$count"
}

report() {
  aws cloudwatch put-metric-data --namespace Millrace --metric-name HealthyEtcdMembers \
    --dimensions "Cluster=$CLUSTER" --value "$(healthy_members)"
}

# A member does not answer while it defragments, so the other two must be well.
defrag() {
  if (($(healthy_members) < ${#client_urls[@]})); then
    echo "not defragmenting: a member is down" >&2
    exit 1
  fi
  ctl --endpoints "$client_url" --command-timeout 5m defrag
}

case ${1:-} in
start | certificates | report | defrag) "$1" ;;
etcdctl) ctl --endpoints "$CLIENT_URLS" "${@:2}" ;;
*) echo "usage: $0 start | certificates | report | defrag | etcdctl ARGS..." >&2 && exit 2 ;;
esac
