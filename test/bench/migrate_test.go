//go:build bench

package bench

import (
	"testing"
	"time"

	"github.com/millrace/millrace/test/rig"
)

// TestMigrate times the whole command, with its start and its last look at the source.
func TestMigrate(t *testing.T) {
	tb := newTable(t, "migrate", "one partition", "produce MiB/s", "`migrate copy` from Kafka MiB/s", "ratio")
	source := kafka(t, 1, false)
	source.withTopic(1, func(backlog string) {
		source.bench("--topic", backlog, "--records", roundTripRecords, "--read", "none")
		for _, store := range []string{"on MinIO", "on simulated S3"} {
			t.Run(store, func(t *testing.T) {
				s := millrace(t, store != "on MinIO")
				m := medians(func() (rates []float64) {
					s.withTopic(1, func(topic string) {
						rates = append(rates, s.bench("--topic", topic, "--records", roundTripRecords, "--read", "none").Produce.MiB)
					})
					copying, began := rig.Millrace(t, "migrate", "copy", "--until-end", "--from", source.addr, "--brokers", s.addr), time.Now()
					rig.Run(t, copying)
					rates = append(rates, roundTripRecords/1024/time.Since(began).Seconds())
					rig.Run(t, rig.Millrace(t, "topic", "delete", backlog, "--brokers", s.addr))
					t.Logf("%.0f", rates)
					return rates
				})
				tb.row("%s | %.0f | %.0f | %.2f", store, m[0], m[1], m[1]/m[0])
			})
		}
	})
}
