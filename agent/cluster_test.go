package agent_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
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
		{nodes[0].Addr(), "app,diskless_az=us", "map[us@127.0.0.1:6]"},
		{nodes[0].Addr(), "app,zone=us,az=eu-1", "map[us@127.0.0.1:6]"},
		{nodes[0].Addr(), "ozone=us,zone=eu-1-producer", "map[eu-1@127.0.0.1:6]"},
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
		m := w.metadata()
		if !slices.ContainsFunc(m.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == m.ControllerID }) {
			t.Errorf("%s: controller %d is not among %v", test.clientID, m.ControllerID, m.Brokers)
		}
	}
}

// Java drops metadata whose leader epoch went down, and tools know a cluster by its id.
func TestIDsAndEpochsOutliveAgents(t *testing.T) {
	f := newFleet(t)
	identity := func(n *node) string {
		m := n.dial().call(&kmsg.MetadataRequest{Version: 10}).(*kmsg.MetadataResponse)
		return fmt.Sprint(*m.ClusterID, m.Topics[0].TopicID, m.Topics[0].Partitions[0].LeaderEpoch)
	}
	first := f.start()
	first.createTopic("orders", 1)
	want := identity(first)
	rig.Must(t, first.Close())
	if got := identity(f.start()); got != want {
		t.Fatalf("%s became %s", want, got)
	}
}

// Tools send these to every broker, and add the answers up.
func TestListsOfAllAgentsAddUp(t *testing.T) {
	f := newFleet(t)
	nodes := []*node{f.start(), f.start()}
	const count = 12
	nodes[0].createTopic("orders", count)
	admin, ctx := kadm.NewClient(nodes[0].client()), rig.Patiently(nodes[0])
	var want []string
	for i := range count {
		name := fmt.Sprint(i)
		rig.Eventually(t, "a commit", func() error {
			return admin.CommitAllOffsets(ctx, name, kadm.Offsets{"orders": {0: {Topic: "orders"}}})
		})
		nodes[0].dial().call(&kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 1000})
		want = append(want, "group "+name, "transaction "+name, "partition "+name)
	}
	slices.Sort(want)
	rig.Eventually(t, "each to be listed once", func() error {
		var got []string
		for _, n := range nodes {
			w, before := n.dial(), len(got)
			for _, g := range w.call(&kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups {
				got = append(got, "group "+g.Group)
			}
			for _, x := range w.call(&kmsg.ListTransactionsRequest{}).(*kmsg.ListTransactionsResponse).TransactionStates {
				got = append(got, "transaction "+x.TransactionalID)
			}
			for _, topic := range w.call(&kmsg.DescribeLogDirsRequest{}).(*kmsg.DescribeLogDirsResponse).Dirs[0].Topics {
				for _, p := range topic.Partitions {
					got = append(got, fmt.Sprint("partition ", p.Partition))
				}
			}
			if _ = w.Close(); len(got) == before {
				return errors.New("an agent lists nothing")
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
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
		rig.Must(t, nodes[i].Close())
	}
	close(stop)
	count := <-sent
	rig.Must(t, client.Flush(rig.Patiently(nodes[3])))
	var stored int64
	for partition := range int32(4) {
		stored += nodes[3].dial().listOffset("orders", partition, -1).Offset
	}
	if stored != int64(count) {
		t.Fatalf("%d records were acknowledged, and %d are stored", count, stored)
	}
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
	rig.Must(t, err)
	defer etcd.Close()
	_, err = etcd.Delete(rig.Patiently(n), "/", clientv3.WithPrefix())
	rig.Must(t, err)
	select {
	case <-n.Done():
	case <-rig.Patiently(n).Done():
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

// oldBucket refuses a put with a condition, as others do.
type oldBucket struct{ objectstore.Bucket }

func (oldBucket) PutIfAbsent(context.Context, string, []byte) error { return objectstore.ErrRejected }

// jumbledBucket lists out of order, and forgetfulBucket always from the start.
type (
	jumbledBucket   struct{ objectstore.Bucket }
	forgetfulBucket struct{ objectstore.Bucket }
)

func (b jumbledBucket) ListPage(ctx context.Context, prefix, after string) ([]objectstore.Object, bool, error) {
	page, more, err := b.Bucket.ListPage(ctx, prefix, after)
	slices.Reverse(page)
	return page, more, err
}

func (b forgetfulBucket) ListPage(ctx context.Context, prefix, _ string) ([]objectstore.Object, bool, error) {
	return b.Bucket.ListPage(ctx, prefix, "")
}

func TestAStartThatCannotWorkSaysWhy(t *testing.T) {
	f := newFleet(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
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
		{func(c *agent.Config) {
			c.Store, c.Etcd.Prefix = "file://"+t.TempDir(), "/third"
			c.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket { return oldBucket{b} }
		}, []string{"If-None-Match"}},
		{func(c *agent.Config) {
			c.Store, c.Etcd.Prefix = "file://"+t.TempDir(), "/jumbled"
			c.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket { return jumbledBucket{b} }
		}, []string{"list in order"}},
		{func(c *agent.Config) {
			c.Store, c.Etcd.Prefix = "file://"+t.TempDir(), "/forgetful"
			c.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket { return forgetfulBucket{b} }
		}, []string{"list in order"}},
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

func TestOffsetsExpireAsTheClusterOrTheirCommitSays(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.OffsetRetention = time.Second })
	n.createTopic("orders", 1)
	w := n.dial()
	commit := func(group string, retentionMs int64) {
		response := w.call(&kmsg.OffsetCommitRequest{Version: 2, Group: group, Generation: -1, RetentionTimeMillis: retentionMs,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7}}}}})
		rig.Must(t, kerr.ErrorForCode(response.(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode))
	}
	committed := func(group string) int64 {
		response := w.call(&kmsg.OffsetFetchRequest{Version: 2, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{0}}}})
		return response.(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0].Offset
	}
	commit("for an hour", time.Hour.Milliseconds())
	commit("by default", -1)
	rig.Eventually(t, "the later commit to expire", func() error {
		if offset := committed("by default"); offset != -1 {
			return fmt.Errorf("it is %d", offset)
		}
		return nil
	})
	if offset := committed("for an hour"); offset != 7 {
		t.Fatalf("the offset that was to stay for an hour is %d", offset)
	}
}

func TestAClientOfKafkaJSsKindGetsOneLeaderInItsZone(t *testing.T) {
	f := newFleet(t)
	var nodes []*node
	for _, zone := range []string{"eu", "eu", "us"} {
		nodes = append(nodes, f.start(func(c *agent.Config) { c.Zone = zone }))
	}
	nodes[0].createTopic("orders", 6)
	leadersOf := func(n *node, clientID string, first kmsg.Request, version int16) map[int32]bool {
		w, found := n.dial(), map[int32]bool{}
		defer w.Close()
		w.clientID = clientID
		w.call(first)
		for _, p := range w.call(&kmsg.MetadataRequest{Version: version}).(*kmsg.MetadataResponse).Topics[0].Partitions {
			found[p.Leader] = true
		}
		return found
	}
	unnamed, named := &kmsg.ApiVersionsRequest{Version: 2}, &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "librdkafka", ClientSoftwareVersion: "1"}
	for _, n := range nodes {
		rig.Eventually(t, "other clients to get every agent", func() error {
			if a, b := leadersOf(n, "app", named, 6), leadersOf(n, "app", unnamed, 7); len(a) != 3 || len(b) != 3 {
				return fmt.Errorf("they get %v and %v", a, b)
			}
			return nil
		})
	}
	chosen := map[int32]bool{}
	for i := range 40 {
		id := fmt.Sprint("app-", i, ",az=eu")
		here, there := leadersOf(nodes[0], id, unnamed, 6), leadersOf(nodes[2], id, unnamed, 6)
		if maps.Copy(chosen, here); len(here) != 1 || !maps.Equal(here, there) {
			t.Fatalf("%s is given %v by one agent, and %v by another", id, here, there)
		}
	}
	if local := leadersOf(nodes[0], "az=eu", named, 6); !maps.Equal(chosen, local) {
		t.Fatalf("forty clients are given %v, where their zone has %v", chosen, local)
	}
}

func TestAnyAgentTellsAGroupsOffsets(t *testing.T) {
	f := newFleet(t)
	nodes := []*node{f.start(), f.start()}
	nodes[0].createTopic("orders", 1)
	nodes[0].commit("billing", "orders", 7)
	for _, n := range nodes {
		response := n.dial().call(&kmsg.OffsetFetchRequest{Version: 2, Group: "billing"}).(*kmsg.OffsetFetchResponse)
		rig.Must(t, kerr.ErrorForCode(response.ErrorCode))
		rig.Same(t, 7, response.Topics[0].Partitions[0].Offset)
	}
}
