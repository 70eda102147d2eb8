//go:build linux && servers

package overload

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// This runs dev with its default memory, since it seals within seconds.
func TestRecordsOf50And95MB(t *testing.T) {
	const consumers, largest, written = 4, 95e6, 240e6
	a := &agent{Agent: rig.StartDev(t, t.TempDir()), t: t, configuredBytes: (128 + 256) * mib, extraBytes: 2 * largest}
	admin := kadm.NewClient(a.client())
	_, err := admin.CreateTopics(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new("100000000"), "segment.bytes": new("1000000000")}, busyTopic, quietTopic)
	rig.Must(t, err)
	var values [][]byte
	for _, size := range []int{50e6, largest, 100, largest} {
		value := make([]byte, size)
		_, _ = rand.Read(value)
		a.produce(batchOf(t, value))
		values = append(values, value)
	}
	readAll := func() {
		for offset, value := range values {
			request := fetchRequest(int64(offset))
			a.flood(consumers, request, func(conn net.Conn) error {
				response := kmsg.FetchResponse{Version: request.Version}
				if err := receive(conn, &response); err != nil {
					return err
				}
				p, whole := response.Topics[0].Partitions[0], false
				for batch, err := range record.Split(p.RecordBatches) {
					if err == nil && batch.BaseOffset() == int64(offset) {
						_ = batch.Walk(func(r record.Record) bool { whole = bytes.Equal(r.Value, value); return false })
					}
				}
				if !whole {
					return errors.Join(fmt.Errorf("offset %d is not in an answer of %d bytes", offset, len(p.RecordBatches)), kerr.ErrorForCode(p.ErrorCode))
				}
				return nil
			})
		}
	}
	readAll()
	for range 1024 { // that many objects are merged at once
		a.produce(batchOf(t, nil))
	}
	a.awaitMetric("millrace_compaction_written_bytes_total", written)
	readAll()
	_, err = admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "segment.ms", Value: new("1000")}}, busyTopic)
	rig.Must(t, err)
	a.awaitMetric("millrace_seals_total", 1)
	a.awaitMetric("millrace_compaction_written_bytes_total", 2*written)
	readAll()
	a.checkMemory(consumers)
}
