//go:build clients

package clients

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

const password = "a-long-password"

// The servers that all tests share. Each cluster has a prefix of its own in them.
var (
	etcd      *rig.Etcd
	minio     *rig.MinIO
	authority *rig.Authority
	trust     *tls.Config
	names     atomic.Int64
)

func TestMain(m *testing.M) {
	rig.Main(m, func(t rig.T) {
		etcd, minio, authority = rig.StartEtcd(t, 1), rig.StartMinIO(t), rig.NewAuthority(t)
		trust = authority.ClientTLS(t)
	})
}

func unique(kind string) string { return fmt.Sprint(kind, "-", names.Add(1)) }

// cluster is two agents, and a client with which tests prepare and check what a library does.
type cluster struct {
	agents  []*rig.Agent
	brokers []string
	client  *kgo.Client
	admin   *kadm.Client
}

func startCluster(t *testing.T, flags ...string) *cluster {
	name := unique("cluster")
	start := func() *rig.Agent {
		return rig.StartAgent(t, etcd.URLs(), minio.StoreURL(name), append(clusterFlags(name), flags...)...)
	}
	return reach(t, start(), start())
}

// startQuickCluster has an etcd of its own, as quick topics need.
func startQuickCluster(t *testing.T) *cluster {
	own, store := rig.StartEtcd(t, 1), minio.StoreURL(unique("quick"))
	start := func() *rig.Agent {
		return rig.StartAgent(t, own.URLs(), store, "--ack-after", "etcd", "--group-initial-rebalance-delay-ms", "0")
	}
	return reach(t, start(), start())
}

func reach(t *testing.T, agents ...*rig.Agent) *cluster {
	c := &cluster{agents: agents, brokers: each(agents, func(a *rig.Agent) string { return a.Addr })}
	c.client = c.connect(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	c.admin = kadm.NewClient(c.client)
	return c
}

func clusterFlags(name string) []string {
	return []string{"--etcd-prefix", "/" + name + "/", "--etcd-shared", "--group-initial-rebalance-delay-ms", "0"}
}

// startSecured starts two agents with TLS and SASL, and returns their addresses.
func startSecured(t *testing.T) (brokers []string) {
	name, files := unique("secured"), authority.Issue(t, "agent")
	probe := http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	for range 2 {
		address, web := rig.FreeAddr(t), rig.FreeAddr(t)
		cmd := rig.Millrace(t, append([]string{"agent", "--etcd", etcd.URLs(), "--store", minio.StoreURL(name), "--listen", address, "--http", web,
			"--tls-cert", files.CertFile, "--tls-key", files.KeyFile, "--sasl", "--superuser", "admin"}, clusterFlags(name)...)...)
		cmd.Env = append(cmd.Env, "MILLRACE_SUPERUSER_PASSWORD="+password)
		rig.Start(t, "a secured agent", cmd, func() error {
			response, err := probe.Get("https://" + web + "/readyz")
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return rig.Differs(http.StatusOK, response.StatusCode)
		})
		brokers = append(brokers, address)
	}
	return brokers
}

func (c *cluster) connect(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.brokers...))...)
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// topic creates a topic, and returns settings for it and for a new group.
func (c *cluster) topic(t *testing.T, partitions int32, configs ...string) settings {
	s := settings{Brokers: c.brokers, Topic: unique("topic"), Group: unique("group")}
	c.create(t, s.Topic, partitions, configs...)
	return s
}

func (c *cluster) create(t *testing.T, topic string, partitions int32, configs ...string) {
	set := map[string]*string{}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		set[name] = &value
	}
	_, err := c.admin.CreateTopic(rig.Patiently(t), partitions, -1, set, topic)
	rig.Must(t, err)
}

func (c *cluster) write(t *testing.T, topic string, records []record) {
	t.Helper()
	rig.Must(t, c.client.ProduceSync(rig.Patiently(t), each(records, func(x record) *kgo.Record {
		return &kgo.Record{Topic: topic, Partition: x.Partition, Key: []byte(x.Key), Value: []byte(x.Value)}
	})...).FirstErr())
}

// readUntil reads a topic from its start, as far as the first record with that key.
func (c *cluster) readUntil(t *testing.T, topic, key string) (records []*kgo.Record) {
	t.Helper()
	reader, ctx := c.connect(t, kgo.ConsumeTopics(topic)), rig.Patiently(t)
	defer reader.Close()
	for len(records) == 0 || string(records[len(records)-1].Key) != key {
		fetches := reader.PollRecords(ctx, 1)
		rig.Must(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// commits adds up a group's committed offsets.
func (c *cluster) commits(t *testing.T, group string) (sum int64) {
	t.Helper()
	var offsets kadm.OffsetResponses
	rig.Eventually(t, "the coordinator", func() (err error) { // which may just have been killed
		offsets, err = c.admin.FetchOffsets(rig.Patiently(t), group)
		return errors.Join(err, offsets.Error())
	})
	offsets.Each(func(o kadm.OffsetResponse) { sum += o.At })
	return sum
}

func each[A, B any](in []A, f func(A) B) (out []B) {
	for _, a := range in {
		out = append(out, f(a))
	}
	return out
}
