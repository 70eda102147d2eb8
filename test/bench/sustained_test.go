//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/millrace/millrace/test/rig"
)

// All but 3% of these records of 1 KiB fill five segments in each partition.
const sustainedRecords, sustainedPartitions, sustainedSegments = 10<<20 + 300<<10, 16, 5 * 16

func (s *system) awaitSeals() {
	for began := time.Now(); s.agent.Metric("millrace_seals_total") < sustainedSegments; time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > 5*time.Minute {
			s.Fatalf("only %.0f segments were sealed", s.agent.Metric("millrace_seals_total"))
		}
	}
}

func TestSustained(t *testing.T) {
	tb := newTable(t, "sustained", "broker", "written after s", "sealed after s", "broker, CPU s a GiB", "MinIO and etcd", "the load", "sealed MiB")
	const gib = float64(sustainedRecords) / (1 << 20)
	run := func(name string, start func(*testing.T) *system) {
		t.Run("", func(t *testing.T) {
			s := start(t)
			s.withTopic(sustainedPartitions, func(topic string) {
				broker, stores, load, began := cpuOf(t, s.broker), cpuOf(t, s.stores...), loadCPU(), time.Now()
				s.bench("--topic", topic, "--records", sustainedRecords, "--read", "none")
				written := time.Since(began)
				if s.agent != nil {
					s.awaitSeals()
				}
				tb.row("%s | %.0f | %.0f | %.1f | %.1f | %.1f | %s", name, written.Seconds(), time.Since(began).Seconds(),
					(cpuOf(t, s.broker)-broker)/gib, (cpuOf(t, s.stores...)-stores)/gib, (loadCPU()-load)/gib, s.sealedMiB())
			})
		})
	}
	run("**Millrace**", func(t *testing.T) *system { return millrace(t, false) })
	run("**Kafka**, one node, zstd", func(t *testing.T) *system { return kafka(t, 1, true).warmed() })
	run("Millrace, the release of format 1", func(t *testing.T) *system {
		return millraceOf(t, rig.Build{Commit: rig.Format1}, rig.StartEtcd(t, 1), false)
	})
}

func (s *system) sealedMiB() string {
	if s.minio == nil {
		return ""
	}
	var bytes int64
	for object := range s.minio.Client.ListObjectsIter(s.Context(), rig.Bucket, minio.ListObjectsOptions{Prefix: "bench/topics/", Recursive: true}) {
		rig.Must(s.T, object.Err)
		bytes += object.Size
	}
	return fmt.Sprint(bytes >> 20)
}
