//go:build ecosystem

package ecosystem

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

var (
	etcd  *rig.Etcd
	minio *rig.MinIO
)

func TestMain(m *testing.M) {
	rig.Main(m, func(t rig.T) { etcd, minio = rig.StartEtcd(t, 1), rig.StartMinIO(t) })
}

// cluster is Millrace or Kafka, with a client.
type cluster struct {
	*testing.T
	agents  []*rig.Agent
	brokers string
	client  *kgo.Client
	admin   *kadm.Client
}

// startMillrace starts two agents.
func startMillrace(t *testing.T) *cluster {
	return startAgents(t, etcd, "--etcd-prefix", "/"+t.Name()+"/", "--etcd-shared")
}

func startAgents(t *testing.T, on *rig.Etcd, flags ...string) *cluster {
	start := func() *rig.Agent {
		return rig.StartAgent(t, on.URLs(), minio.StoreURL(t.Name()), append(flags, "--group-initial-rebalance-delay-ms", "0")...)
	}
	a, b := start(), start()
	c := reach(t, a.Addr+","+b.Addr)
	c.agents = []*rig.Agent{a, b}
	return c
}

func reach(t *testing.T, brokers string) *cluster {
	c := &cluster{T: t, brokers: brokers}
	c.client = c.connect()
	c.admin = kadm.NewClient(c.client)
	return c
}

func (c *cluster) connect(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(c.brokers, ",")...))...)
	rig.Must(c, err)
	c.Cleanup(client.Close)
	return client
}

func (c *cluster) create(topic string, partitions int32, configs map[string]*string) {
	c.Helper()
	_, err := c.admin.CreateTopic(rig.Patiently(c), partitions, -1, configs, topic)
	rig.Must(c, err)
}

// has tells that an application is up, by a topic that it creates.
func (c *cluster) has(topic string) error {
	time.Sleep(time.Second / 4) // leaves the CPU to the JVM that is starting
	topics, err := c.admin.ListTopics(rig.Patiently(c))
	if err == nil && !topics.Has(topic) {
		err = fmt.Errorf("%s is not among %v", topic, topics.Names())
	}
	return err
}

func (c *cluster) write(records ...*kgo.Record) {
	c.Helper()
	rig.Must(c, c.client.ProduceSync(rig.Patiently(c), records...).FirstErr())
}

// follow reads a topic's committed records in the background, and returns what gives those so far.
func (c *cluster) follow(topic string) func() []*kgo.Record {
	reader := c.connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	var mu sync.Mutex
	var records []*kgo.Record
	go func() {
		for c.Context().Err() == nil {
			fetched := reader.PollFetches(c.Context()).Records()
			mu.Lock()
			records = append(records, fetched...)
			mu.Unlock()
		}
	}()
	return func() []*kgo.Record {
		mu.Lock()
		defer mu.Unlock()
		return records
	}
}

// file writes a file that lasts as long as the test, and returns its path.
func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// numbers returns from, up to but without to, as text.
func numbers(from, to int) (out []string) {
	for i := from; i < to; i++ {
		out = append(out, fmt.Sprint(i))
	}
	return out
}

func values(records []*kgo.Record) (out []string) {
	for _, r := range records {
		out = append(out, string(r.Value))
	}
	return out
}
