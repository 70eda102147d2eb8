//go:build servers

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func TestKcatReadsBackAFileAfterAKill(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var file []byte
	for len(file) < 100<<20 {
		for range 1 + random.IntN(40) {
			file = strconv.AppendInt(append(file, " word"...), random.Int64N(5000), 36)
		}
		file = append(file, '\n')
	}
	dev := rig.StartDev(t, t.TempDir())
	produce := rig.Command(t, "kcat", "-P", "-b", dev.Addr, "-t", "lines")
	produce.Stdin = bytes.NewReader(file)
	rig.Run(t, produce)
	for _, when := range []string{"at once", "after kill -9"} {
		if got := rig.Run(t, rig.Command(t, "kcat", "-C", "-e", "-b", dev.Addr, "-t", "lines", "-X", "queued.min.messages=2000000", "-X", "queued.max.messages.kbytes=500000")); got != string(file) {
			t.Fatalf("%s: read %d bytes of %d, or other ones", when, len(got), len(file))
		}
		dev.Restart()
	}
}

func TestEveryAcknowledgedRecordOutlivesItsAgent(t *testing.T) {
	t.Parallel()
	etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	start := func(store string) *rig.Agent {
		return rig.StartAgent(t, etcd.URLs(), store, "--default-partitions=6", "--linger-ms=20")
	}
	agents := []*rig.Agent{start(minio.StoreURL("c")), start(rig.S3URL(minio.Addr, "c")), start(minio.StoreURL("c"))}
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	defer cancel()
	producer, err := kgo.NewClient(kgo.SeedBrokers(agents[0].Addr, agents[1].Addr, agents[2].Addr), kgo.AllowAutoTopicCreation(),
		kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.MetadataMinAge(200*time.Millisecond))
	rig.Must(t, err)
	defer producer.Close()

	type place struct {
		partition int32
		offset    int64
	}
	var mu sync.Mutex
	told := map[place]string{}
	const total = 9000
	for n := range total {
		if n == total/3 || n == 2*total/3 {
			rig.Eventually(t, "records to be flowing", func() error {
				mu.Lock()
				defer mu.Unlock()
				if len(told) < n-total/4 {
					return errors.New("not yet")
				}
				return nil
			})
			agents[n/(total/3)-1].Kill()
		}
		producer.Produce(ctx, kgo.StringRecord(fmt.Sprintf("%06d", n)), func(r *kgo.Record, err error) {
			mu.Lock()
			defer mu.Unlock()
			if told[place{r.Partition, r.Offset}] = string(r.Value); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(100 * time.Microsecond)
	}
	rig.Must(t, producer.Flush(ctx))

	fresh := start(minio.StoreURL("c"))
	agents[2].Terminate()
	consumer, err := kgo.NewClient(kgo.SeedBrokers(fresh.Addr), kgo.ConsumeTopics("orders"), kgo.MetadataMinAge(200*time.Millisecond))
	rig.Must(t, err)
	defer consumer.Close()
	last := map[int32]string{}
	for read := 0; read < total; {
		fetches := consumer.PollFetches(ctx)
		rig.Must(t, fetches.Err())
		for _, r := range fetches.Records() {
			if value := string(r.Value); told[place{r.Partition, r.Offset}] != value || value <= last[r.Partition] {
				t.Fatalf("partition %d offset %d holds %s, after %s", r.Partition, r.Offset, value, last[r.Partition])
			}
			last[r.Partition] = string(r.Value)
			read++
		}
	}
}
