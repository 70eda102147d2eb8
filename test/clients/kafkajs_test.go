//go:build clients

package clients

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// If one send spans two leaders and one of them fails, KafkaJS's retry leaves out the partitions that have
// moved to the other, and reports success. It takes several sends in flight to show.
func TestKafkaJSLosesNothingAsAgentsComeAndGo(t *testing.T) {
	const producers, inFlight, spread = 12, 3, 24
	// strayTolerance is a little more than an agent serves a partition that belongs elsewhere.
	const strayTolerance = 33 * time.Second
	t.Parallel()
	name := unique("cluster")
	start := func() *rig.Agent { return rig.StartAgent(t, etcd.URLs(), minio.StoreURL(name), clusterFlags(name)...) }
	c := reach(t, start(), start(), start())
	s, u := c.topic(t, spread), user{T: t, open: kafkaJS(t)}

	var acknowledged sync.Map
	var sends atomic.Int64
	var sending sync.WaitGroup
	load, stop := context.WithCancel(t.Context())
	defer sending.Wait()
	defer stop()
	for range producers {
		producer := u.producer(s)
		for range inFlight {
			sending.Go(func() {
				for load.Err() == nil {
					records, send := make([]record, spread), sends.Add(1)
					for i := range records {
						records[i] = record{Partition: int32(i), Key: fmt.Sprint(send, "/", i)}
					}
					if producer.try(request{Verb: "send", Records: records}) == nil {
						for _, r := range records {
							acknowledged.Store(r.Key, true)
						}
					}
				}
			})
		}
	}
	flow := func() {
		due := sends.Load() + 5*producers*inFlight
		rig.Eventually(t, "records to flow", func() error { return rig.Differs(due, min(sends.Load(), due)) })
	}
	flow()
	start()
	time.Sleep(strayTolerance)
	for _, a := range c.agents {
		rig.Must(t, rig.Differs(0, a.Terminate()))
		flow()
		a.Restart()
		flow()
	}
	stop()
	sending.Wait()

	ends, err := c.admin.ListEndOffsets(rig.Patiently(t), s.Topic)
	rig.Must(t, err)
	rig.Must(t, ends.Error())
	var stored int64
	for _, end := range ends[s.Topic] {
		stored += end.Offset
	}
	reader, ctx := c.connect(t, kgo.ConsumeTopics(s.Topic)), rig.Patiently(t)
	for read := int64(0); read < stored; {
		fetches := reader.PollFetches(ctx)
		rig.Must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			acknowledged.Delete(string(r.Key))
			read++
		}
	}
	lost := 0
	for range acknowledged.Range {
		lost++
	}
	if t.Logf("%d records are stored, and %d that were acknowledged are not", stored, lost); lost > 0 || stored == 0 {
		t.Fail()
	}
}
