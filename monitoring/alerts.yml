# Prometheus alert rules for Millrace. They expect its agents under the job "millrace".
groups:
  - name: millrace
    rules:
      - alert: MillraceAgentDown
        expr: up{job="millrace"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Agent {{ $labels.instance }} does not answer. The others have taken its work; replace it.

      - alert: MillraceNoEtcd
        expr: millrace_session_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Agent {{ $labels.instance }} cannot reach etcd and acknowledges nothing. Check etcd's quorum.

      - alert: MillraceWritesFail
        expr: rate(millrace_flush_failures_total[5m]) > 0.01 * rate(millrace_flushes_total[5m])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Agent {{ $labels.instance }} cannot store records. Its log says whether the bucket or etcd is at fault.

      - alert: MillraceDamagedObject
        expr: increase(millrace_damaged_reads_total[10m]) > 0 or millrace_damaged_objects > 0
        labels: {severity: critical}
        annotations:
          summary: Agent {{ $labels.instance }} met a damaged or missing object. Its log names it; run `millrace verify`.

      - alert: MillraceEtcdFilling
        expr: max by (job) (millrace_etcd_used_bytes / millrace_etcd_quota_bytes) > 0.6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: etcd is at {{ $value | humanizePercentage }} of its quota, and producers are slowed from 70%. Raise the quota.

      - alert: MillraceProducersSlowed
        expr: max by (job) (millrace_producers_slowed) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Producers are slowed to one flush a second. The console and the log say why.

      - alert: MillraceBackupBehind
        expr: max by (job) (millrace_backup_age_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The bucket's backup of etcd is {{ $value | humanizeDuration }} old, and no garbage is collected meanwhile. See the agents' logs.

      - alert: MillraceMergingBehind
        expr: max by (job) (millrace_unmerged_extents) > 500000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Merging is behind, and producers are slowed from 700,000 extents. Add agents, or raise --linger-ms.

      - alert: MillraceUpkeepFails
        expr: increase(millrace_upkeep_failures_total[10m]) > 5
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Compaction, garbage collection or the backup keeps failing on {{ $labels.instance }}. See its log.

      - alert: MillracePartitionStuck
        expr: millrace_stuck_partitions > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Sealing or key compaction keeps failing on {{ $value }} partitions of {{ $labels.instance }}. Its log and `millrace verify` say which, and why.

      - alert: MillraceSlowAcknowledgements
        expr: histogram_quantile(0.99, sum by (job, le) (rate(millrace_write_stage_seconds_bucket{stage="acknowledge"}[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One write in a hundred takes over 2 s. Compare the linger, upload and commit stages.

      - alert: MillraceLongTransaction
        expr: max by (job) (millrace_oldest_open_transaction_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: A transaction has been open for {{ $value | humanizeDuration }}, and read_committed consumers wait for it. `millrace status` names it.

      - alert: MillraceGroupFallingBehind
        expr: max by (job, group) (millrace_group_lag) > 100000 and max by (job, group) (deriv(millrace_group_lag[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is far behind, and falling further. Add members, or see why they are slow.

      - alert: MillraceStateDiverged
        expr: increase(millrace_state_divergences_total[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Agent {{ $labels.instance }} and another held different states after the same entries. Its log says which was wrong.

      - alert: MillraceEtcdUnguarded
        expr: max by (job) (millrace_etcd_guards_off) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Agents cannot read etcd's size or compact its history, so it may fill up. The console and the log say what to grant.

      - alert: MillraceUpgradeNotFinalized
        expr: min by (job) (millrace_ready_to_finalize) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Every agent has been upgraded. Run `millrace upgrade finalize` once you are sure that you will not roll back.

      - alert: MillraceBackupBroken
        expr: increase(millrace_backup_breaks_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: An object of the backup was missing or damaged, and {{ $labels.instance }} began a new one. Find out what changes the bucket.

      - alert: MillraceForeignObjects
        expr: max by (job) (millrace_foreign_objects) > 0
        labels: {severity: critical}
        annotations:
          summary: An agent on a copy of etcd has written to this bucket. Its objects are kept, and the log names one.

      - alert: MillraceClocksDisagree
        expr: millrace_clock_doubted == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The clock of {{ $labels.instance }} or of the bucket is wrong, and nothing on that agent's partitions expires by age. Its log says by how much.

      - alert: MillraceDeadLettersWaiting
        expr: min(millrace_dead_letters_waiting) > 0 and sum(rate(millrace_dead_letters_total[10m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A share group's dead letters cannot be written, and hold their partitions up. An agent's log says why.

      - alert: MillraceFlagOverruled
        expr: millrace_overruled_flags > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A flag of {{ $labels.instance }} differs from the cluster's setting, and is not in force. Its log and its console say which.

      - alert: MillraceCertificateExpiring
        expr: millrace_certificate_seconds_left < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}. `millrace check` says which; renew it.

      - alert: MillraceRecordsRefused
        expr: sum by (job, code) (rate(millrace_request_errors_total{api="Produce", code=~"INVALID_RECORD|CORRUPT_MESSAGE|MESSAGE_TOO_LARGE|INVALID_TIMESTAMP"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A producer's batches keep getting {{ $labels.code }}, which it will not retry. Its own log names the topic.

      - alert: MillraceTopicGrowingFast
        expr: max by (job, topic) (millrace_topic_stored_bytes) > 100 * 2^30 and max by (job, topic) (millrace_topic_stored_bytes) > 3 * max by (job, topic) (millrace_topic_stored_bytes offset 1d)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Topic {{ $labels.topic }} has tripled in a day, to {{ $value | humanize1024 }}B in the bucket. `millrace cost` says what it costs.

      - alert: MillraceLoginsFailing
        expr: sum by (job) (rate(millrace_failed_logins_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Logins keep failing. The audit trail names the users, and where they come from.

      - alert: MillraceRequestsDenied
        expr: sum by (job) (rate(millrace_denials_total[5m])) > 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A client keeps asking for what its ACLs deny. The audit trail says who, and what.

      - alert: MillraceClientsThrottled
        expr: sum by (job, quota) (rate(millrace_throttled_seconds_total[10m])) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Clients have spent an hour against their {{ $labels.quota }}. `millrace quota list` shows the quotas.

      - alert: MillraceTableBehind
        expr: max by (job, table) (millrace_table_lag_seconds - millrace_table_commit_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Table {{ $labels.table }} is {{ $value | humanizeDuration }} later than it should be. `millrace status` says if it cannot be written. Retention waits for a day.

      - alert: MillraceTableMissedRecords
        expr: max by (job, table) (delta(millrace_table_missed_offsets[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records were deleted or compacted before table {{ $labels.table }} had them. `millrace table describe` says how many.
