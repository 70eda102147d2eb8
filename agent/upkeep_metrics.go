package agent

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/compaction"
)

// maxStuckSeries bounds the partitions that one agent names.
const maxStuckSeries = 100

var stuckPartition = prometheus.NewDesc("millrace_stuck_partition_info",
	"Always 1; the labels name up to 100 of this agent's partitions whose last seal or rewrite failed.", []string{"topic", "partition", "step"}, nil)

func (a *Agent) collectStuck(out chan<- prometheus.Metric) {
	stuck := a.upkeep.Stuck()
	for _, s := range stuck[:min(len(stuck), maxStuckSeries)] {
		out <- prometheus.MustNewConstMetric(stuckPartition, prometheus.GaugeValue, 1, s.Topic, strconv.Itoa(int(s.Partition)), s.Step)
	}
}

// registerUpkeepMetrics adds the figures of compaction, garbage collection and the backup.
func (a *Agent) registerUpkeepMetrics() {
	type stats = compaction.Stats
	add := func(register func(name, help string, value func() float64), name, help string, pick func(stats) int64) {
		register(name, help, func() float64 { return float64(pick(a.upkeep.Stats())) })
	}
	counter, gauge := a.metrics.Counter, a.metrics.Gauge
	add(counter, "millrace_merges_total", "Packs that this agent wrote.", func(s stats) int64 { return s.Merges })
	add(counter, "millrace_seals_total", "Segments that this agent sealed.", func(s stats) int64 { return s.Seals })
	add(counter, "millrace_segment_rewrites_total", "Segments that this agent made from other segments.", func(s stats) int64 { return s.Rewrites })
	add(counter, "millrace_key_compactions_total", "Passes of key compaction that this agent finished.", func(s stats) int64 { return s.KeyCompactions })
	add(counter, "millrace_compaction_written_bytes_total", "Bytes of the packs and segments that this agent wrote.", func(s stats) int64 { return s.WrittenBytes })
	add(counter, "millrace_deleted_objects_total", "Objects that this agent deleted as garbage.", func(s stats) int64 { return s.DeletedObjects })
	add(counter, "millrace_upkeep_failures_total", "Steps of compaction, garbage collection or backup that failed.", func(s stats) int64 { return s.Failures })
	add(gauge, "millrace_unmerged_extents", "Extents in the whole cluster that wait to be merged.", func(s stats) int64 { return s.UnmergedExtents })
	add(gauge, "millrace_seal_backlog_partitions", "Partitions of this agent that wait to be sealed.", func(s stats) int64 { return s.SealBacklog })
	add(gauge, "millrace_key_compaction_backlog_partitions", "Partitions of this agent that wait for key compaction.", func(s stats) int64 { return s.KeyCompactionBacklog })
	add(gauge, "millrace_garbage_objects", "Objects in the whole cluster that wait to be deleted.", func(s stats) int64 { return s.GarbageObjects })
	add(gauge, "millrace_damaged_objects", "Objects that upkeep cannot read, and goes around.", func(s stats) int64 { return s.DamagedObjects })
	gauge("millrace_stuck_partitions", "Partitions of this agent whose last seal or rewrite failed.", func() float64 { return float64(len(a.upkeep.Stuck())) })
	a.metrics.Registry.MustRegister(prometheus.CollectorFunc(a.collectStuck))
	add(gauge, "millrace_foreign_objects", "Objects from a copy of this cluster's etcd that the last search for orphans found, and kept.", func(s stats) int64 { return s.ForeignObjects })
	counter("millrace_backup_breaks_total", "Times that this agent found the backup broken, and began a new one.", func() float64 { return float64(a.upkeep.Backup.Breaks()) })
	gauge("millrace_backup_age_seconds", "Time since the bucket's backup was last complete; zero on agents that do not make it.",
		func() float64 { return a.upkeep.Stats().BackupAge.Seconds() })
}
