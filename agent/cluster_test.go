package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// leaders counts the first topic's partitions by their leaders' racks, or else hosts.
func leaders(m *kmsg.MetadataResponse) string {
	counts := map[string]int{}
	for _, p := range m.Topics[0].Partitions {
		for _, b := range m.Brokers {
			if b.NodeID == p.Leader {
				counts[*b.Rack+"@"+b.Host]++
			}
		}
	}
	return fmt.Sprint(counts)
}

func TestLeadersFollowZonesAndListeners(t *testing.T) {
	f := newFleet(t)
	var nodes []*node
	for _, zone := range []string{"eu-1", "eu-1-far", "us"} {
		nodes = append(nodes, f.start(func(c *agent.Config) {
			c.Zone, c.Listen, c.Advertise = zone, []string{"127.0.0.1:0", "127.0.0.1:0"}, []string{"127.0.0.1", "localhost"}
			if zone == "us" {
				c.ZoneSubnets = map[netip.Prefix]string{netip.MustParsePrefix("127.0.0.0/8"): "eu-1", netip.MustParsePrefix("127.0.0.1/32"): "us"}
			}
		}))
	}
	nodes[0].createTopic("orders", 6)
	for _, test := range []struct{ address, clientID, want string }{
		{nodes[0].Addr(), "app", "map[eu-1-far@127.0.0.1:2 eu-1@127.0.0.1:2 us@127.0.0.1:2]"},
		{nodes[0].Addr(), "app,az=mars", "map[eu-1-far@127.0.0.1:2 eu-1@127.0.0.1:2 us@127.0.0.1:2]"},
		{nodes[0].Addr(), "app,az=us,x=y", "map[us@127.0.0.1:6]"},
		{nodes[0].Addr(), "az=eu-1-StreamThread-1-consumer", "map[eu-1@127.0.0.1:6]"},
		{nodes[0].Addr(), "az=eu-1-far-StreamThread-1-consumer", "map[eu-1-far@127.0.0.1:6]"},
		{nodes[2].Addr(), "topaz=eu-1", "map[us@127.0.0.1:6]"},
		{strings.Replace(nodes[0].Addrs()[1], "localhost", "127.0.0.1", 1), "az=us", "map[us@localhost:6]"},
	} {
		w := dial(t, test.address, nil)
		w.clientID = test.clientID
		rig.Eventually(t, test.clientID, func() error {
			if got := leaders(w.metadata()); got != test.want {
				return errors.New(got)
			}
			return nil
		})
	}
}

func TestARollingRestartLosesAndDoublesNothing(t *testing.T) {
	f := newFleet(t)
	nodes := []*node{f.start(), f.start()}
	nodes[0].createTopic("orders", 4)
	// Without idempotence, so that an answer lost in a stop would show as a record written twice.
	client := nodes[0].client(kgo.DefaultProduceTopic("orders"), kgo.DisableIdempotentWrite(), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0))
	stop, sent := make(chan struct{}), make(chan int)
	go func() {
		count := 0
		for ; !isClosed(stop); count++ {
			client.Produce(t.Context(), kgo.StringRecord(fmt.Sprint(count)), func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
			})
			time.Sleep(time.Millisecond)
		}
		sent <- count
	}()
	for i := range 2 {
		nodes = append(nodes, f.start())
		rig.Eventually(t, "records to flow", func() error {
			if client.ForceMetadataRefresh(); nodes[i+2].metric("millrace_produced_records_total") == 0 {
				return errors.New("none yet")
			}
			return nil
		})
		must(t, nodes[i].Close())
	}
	close(stop)
	count := <-sent
	must(t, client.Flush(nodes[3].patient()))
	var stored int64
	for partition := range int32(4) {
		stored += nodes[3].end("orders", partition)
	}
	if stored != int64(count) {
		t.Fatalf("%d records were acknowledged, and %d are stored", count, stored)
	}
}

func (n *node) end(topic string, partition int32) int64 {
	request := &kmsg.ListOffsetsRequest{Version: 1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, Timestamp: -1}},
	}}}
	return n.dial().call(request).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	f := newFleet(t)
	f.start(func(c *agent.Config) { c.MaxIdle = 200 * time.Millisecond }).dial().expectClosed()

	for _, limit := range []func(*agent.Config){
		func(c *agent.Config) { c.MaxConnections = 1 },
		func(c *agent.Config) { c.MaxConnectionsPerAddress = 1 },
	} {
		n := f.start(limit)
		first := n.dial()
		first.metadata()
		n.dial().expectClosed()
		first.metadata()
	}
}

func TestAnAgentWhoseEtcdIsEmptiedStops(t *testing.T) {
	f := newFleet(t)
	n := f.start()
	etcd, err := clientv3.NewFromURL(f.etcd)
	must(t, err)
	defer etcd.Close()
	_, err = etcd.Delete(n.patient(), "/", clientv3.WithPrefix())
	must(t, err)
	select {
	case <-n.Done():
	case <-n.patient().Done():
	}
	_, startErr := agent.Start(t.Context(), f.config())
	for _, err := range []error{n.Close(), startErr} {
		if err == nil || !strings.Contains(err.Error(), "millrace recover") {
			t.Errorf("got %v", err)
		}
	}
}

// carelessBucket ignores the condition of a put, as some stores do.
type carelessBucket struct{ objectstore.Bucket }

func (b carelessBucket) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	return b.Put(ctx, name, data)
}

func TestAStartThatCannotWorkSaysWhy(t *testing.T) {
	f := newFleet(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	dir := t.TempDir()
	dev := func(c *agent.Config) { c.DataDir, c.Etcd.URLs, c.Store = dir, nil, "" }
	f.start(dev)
	for _, test := range []struct {
		spoil func(*agent.Config)
		words []string
	}{
		{func(c *agent.Config) { c.Store = "s4://records" }, []string{"s4", "s3://"}},
		{func(c *agent.Config) { c.Store += "/missing" }, []string{"missing"}},
		{func(c *agent.Config) { c.Etcd.URLs = []string{"localhost:2379"} }, []string{"http://HOST:2379"}},
		{func(c *agent.Config) { c.Etcd.URLs = []string{"http://" + rig.FreeAddr(t)} }, []string{"refused", "--etcd"}},
		{func(c *agent.Config) { c.Listen = []string{taken.Addr().String()} }, []string{"in use", "--listen"}},
		{func(c *agent.Config) { c.HTTP = taken.Addr().String() }, []string{"in use", "--http"}},
		{func(c *agent.Config) { c.Advertise = []string{"0.0.0.0:9092"} }, []string{"--advertise"}},
		{func(c *agent.Config) {
			c.Store, c.Etcd.Prefix = "file://"+t.TempDir(), "/other"
			c.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket { return carelessBucket{b} }
		}, []string{"If-None-Match"}},
		{func(c *agent.Config) { c.BatchSize = 0 }, []string{"--batch-size", "at least"}},
		{func(c *agent.Config) { c.Security.SASL = true }, []string{"--superuser"}},
		{func(c *agent.Config) { c.Security = agent.SecurityConfig{SASL: true, Superusers: []string{"root"}} }, []string{"MILLRACE_SUPERUSER_PASSWORD"}},
		{func(c *agent.Config) { c.Security = agent.SecurityConfig{SASL: true, Mechanisms: []string{"PLAIN"}} }, []string{"--allow-plain-without-tls"}},
		{dev, []string{"another millrace", "--data"}},
	} {
		config := f.config()
		test.spoil(&config)
		a, err := agent.Start(t.Context(), config)
		if err == nil {
			_ = a.Close()
			t.Errorf("no error with %q", test.words)
		} else if strings.Contains(err.Error(), "\n") || slices.ContainsFunc(test.words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
			t.Errorf("%q lacks one of %q", err, test.words)
		}
	}
}
