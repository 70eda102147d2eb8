package storage

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// dev is `millrace dev` in this process, with its requests to the bucket counted.
type dev struct {
	*agent.Agent
	bucket *objectstore.Faulty
}

func tryDev(t testing.TB, dir string) (d dev, err error) {
	config := agent.DevConfig(dir)
	config.Listen, config.HTTP = []string{"127.0.0.1:0"}, ""
	config.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket {
		d.bucket = objectstore.NewFaulty(b)
		return d.bucket
	}
	if d.Agent, err = agent.Start(t.Context(), config); err == nil {
		t.Cleanup(func() { _ = d.Close() })
	}
	return d, err
}

func startDev(t testing.TB, dir string) dev {
	t.Helper()
	d, err := tryDev(t, dir)
	rig.Must(t, err)
	return d
}

// stored returns the paths of the files in a dev's bucket that have a part in their names.
func stored(dir, part string) (paths []string) {
	_ = filepath.WalkDir(filepath.Join(dir, "bucket"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(filepath.ToSlash(path[len(dir):]), part) {
			paths = append(paths, path)
		}
		return nil // files come and go under the walk
	})
	return paths
}

func awaitAllSealed(t testing.TB, dir string) {
	t.Helper()
	rig.Eventually(t, "all records to be sealed", func() error {
		if left := append(stored(dir, "/intake/"), stored(dir, "/packs/")...); len(left) > 0 {
			return fmt.Errorf("%d other objects are left", len(left))
		}
		return nil
	})
}

func connect(t testing.TB, addr string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(addr, ",")...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(100 * time.Millisecond),
	}, options...)...)
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

func createTopic(t testing.TB, addr, topic string, partitions int32, configs ...string) {
	t.Helper()
	settings := map[string]*string{}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		settings[name] = &value
	}
	_, err := kadm.NewClient(connect(t, addr)).CreateTopic(rig.Patiently(t), partitions, 1, settings, topic)
	rig.Must(t, err)
}

// jsonValue returns about 1 KiB that compresses as JSON does, and begins with a label.
func jsonValue(label string) []byte {
	value := []byte(label + " ")
	for len(value) < 1000 {
		value = fmt.Appendf(value, `{"user":%d,"action":"checkout","status":"accepted","amount":%d},`, rand.IntN(1e6), rand.IntN(1e4))
	}
	return value
}

// seen is what must stay the same about a record.
type seen struct {
	Offset, Timestamp int64
	Label             string
}

func see(r *kgo.Record) seen {
	label, _, _ := strings.Cut(string(r.Value), " ")
	return seen{r.Offset, r.Timestamp.UnixMilli(), label}
}

// readAll returns a partition's committed records.
func readAll(t testing.TB, addr, topic string, partition int32) (records []seen) {
	t.Helper()
	ctx := rig.Patiently(t)
	client := connect(t, addr, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	var end kadm.ListedOffset
	rig.Eventually(t, "the end offset", func() error {
		ends, err := kadm.NewClient(client).ListCommittedOffsets(ctx, topic)
		if end, _ = ends.Lookup(topic, partition); err == nil {
			err = end.Err
		}
		if err == nil && end.Topic == "" {
			err = fmt.Errorf("no answer for %s/%d", topic, partition)
		}
		return err
	})
	for next := int64(0); next < end.Offset; {
		fetches := client.PollFetches(ctx)
		rig.Must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if next = r.Offset + 1; !r.Attrs.IsControl() && r.Offset < end.Offset {
				records = append(records, see(r))
			}
		}
	}
	return records
}

// writeTransactions has two producers interleave transactions of some 300 KiB in partition 0, of which
// every third aborts. It calls between while both are open, and returns the committed records.
func writeTransactions(t testing.TB, addr, topic string, rounds int, between func()) (committed []seen) {
	ctx := rig.Patiently(t)
	producers := []*kgo.Client{
		connect(t, addr, kgo.TransactionalID(topic+"-a"), kgo.TransactionTimeout(rig.Patience)),
		connect(t, addr, kgo.TransactionalID(topic+"-b"), kgo.TransactionTimeout(rig.Patience), kgo.ProducerBatchCompression(kgo.Lz4Compression())),
	}
	aborts := func(round, producer int) bool { return (2*round+producer)%3 == 0 }
	start := time.Now().Add(30 * time.Minute) // ahead of the markers' times, which a search by time would find too
	for round := range rounds {
		for p, producer := range producers {
			rig.Must(t, producer.BeginTransaction())
			var records []*kgo.Record
			for i := range 300 {
				serial := (2*round+p)*300 + i
				records = append(records, &kgo.Record{
					Topic: topic, Key: fmt.Append(nil, i), Value: jsonValue(fmt.Sprint(serial)), Timestamp: start.Add(time.Duration(serial) * time.Millisecond),
				})
			}
			rig.Must(t, producer.ProduceSync(ctx, records...).FirstErr())
			for _, r := range records {
				if !aborts(round, p) {
					committed = append(committed, see(r))
				}
			}
		}
		between()
		for p, producer := range producers {
			rig.Must(t, producer.EndTransaction(ctx, kgo.TransactionEndTry(!aborts(round, p))))
		}
	}
	return committed
}

// fetchOnce returns the batches that one fetch from partition 0 of topic t gives.
func fetchOnce(t testing.TB, client *kgo.Client, offset int64) []byte {
	topics, err := kadm.NewClient(client).ListTopics(rig.Patiently(t), "t")
	rig.Must(t, err)
	request, from := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	from.FetchOffset, from.PartitionMaxBytes = offset, 1<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: "t", TopicID: topics["t"].ID, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
	response, err := request.RequestWith(rig.Patiently(t), client.SeedBrokers()[0])
	rig.Must(t, err)
	return response.Topics[0].Partitions[0].RecordBatches
}
