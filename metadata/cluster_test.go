package metadata

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

type memoryBucket struct {
	mu        sync.Mutex
	nameplate *Nameplate
	data      bool
}

func (*memoryBucket) String() string { return "memory" }

func (h *memoryBucket) HoldsData(context.Context) (bool, error) { return h.data, nil }

func (h *memoryBucket) ReadNameplate(context.Context) (*Nameplate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.nameplate, nil
}

func (h *memoryBucket) CreateNameplate(_ context.Context, m Nameplate) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nameplate == nil {
		h.nameplate = &m
	}
	return nil
}

// testCluster is an etcd with a bucket, for agents to join.
type testCluster struct {
	*testing.T
	urls   []string
	bucket *memoryBucket
	config Config
	house  HousekeeperConfig
	expiry time.Duration
}

// testAgent is as much of an agent as this package has.
type testAgent struct {
	*Journal
	*Slots
	*Housekeeper
}

func newCluster(t *testing.T) *testCluster {
	t.Parallel()
	// Sessions end only where a test ends them, however loaded the machine is.
	return &testCluster{T: t, urls: startEtcd(t, 0), bucket: &memoryBucket{}, config: Config{SessionTTL: 20 * time.Second}}
}

func (c *testCluster) client() *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: c.urls, Logger: zap.NewNop()})
	rig.Must(c, err)
	c.Cleanup(func() { _ = client.Close() })
	return client
}

// join starts an agent's journal. Each of meddle may wrap parts of its etcd client.
func (c *testCluster) join(node int32, meddle ...func(*clientv3.Client)) *testAgent {
	client := c.client()
	for _, m := range meddle {
		m(client)
	}
	etcd := NewEtcd(client, "")
	rig.Must(c, etcd.Pair(c.Context(), c.bucket))
	j, err := Open(c.Context(), etcd, c.config)
	rig.Must(c, err)
	c.Cleanup(j.Close)
	slots := NewSlots(j, Member{NodeID: node, Addresses: []string{fmt.Sprint("agent:", node)}})
	a := &testAgent{j, slots, StartHousekeeper(slots, c.house)}
	rig.Must(c, j.Enter(c.Context()))
	rig.Must(c, slots.Take(c.Context()))
	expiry := func() time.Duration { return cmp.Or(c.expiry, time.Hour) }
	Expiry{Slots: slots, Producers: expiry, TransactionalIDs: expiry}.Start()
	return a
}

func (c *testCluster) do(j *testAgent, command state.Command) state.Result {
	c.Helper()
	result, err := j.Append(rig.Patiently(c), command)
	rig.Must(c, err)
	return result
}

func ask[T any](c *testCluster, j *testAgent, command state.Asking[T]) T {
	c.Helper()
	return command.Answer(c.do(j, command))
}

func (c *testCluster) until(what string, reached func() bool) {
	c.Helper()
	rig.Eventually(c, what, func() error {
		if !reached() {
			return errors.New("not yet")
		}
		return nil
	})
}

// agree waits until the journals hold the same state.
func (c *testCluster) agree(journals ...*testAgent) {
	c.Helper()
	c.until("equal states", func() bool {
		var checkpoints [][]byte
		for _, j := range journals {
			if j.Barrier(c.Context()) != nil {
				return false
			}
			j.View(func(s *state.State) { checkpoints = append(checkpoints, s.Checkpoint()) })
			if !bytes.Equal(checkpoints[0], checkpoints[len(checkpoints)-1]) {
				return false
			}
		}
		return true
	})
}

func (c *testCluster) countKeys(prefix string) int64 {
	response, err := c.client().Get(rig.Patiently(c), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	rig.Must(c, err)
	return response.Count
}

// bulk is a command of about this many bytes that leaves the state as small as it was.
func bulk(size int) state.Command {
	return &state.TimeOutTransaction{ID: strings.Repeat("x", size)}
}

func TestAgentsThatStartTogetherFoundOneCluster(t *testing.T) {
	c := newCluster(t)
	etcd := NewEtcd(c.client(), "")
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() {
			if err := etcd.Pair(t.Context(), c.bucket); err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	if nameplate, err := etcd.Nameplate(t.Context()); err != nil || nameplate != *c.bucket.nameplate {
		t.Fatalf("etcd holds %+v (%v), and the bucket %+v", nameplate, err, c.bucket.nameplate)
	}
}

func TestAMismatchedPairIsRefused(t *testing.T) {
	c := newCluster(t)
	own := c.join(1).Nameplate()
	later, other := own, own
	later.Incarnation, other.ClusterID = 2, "another"
	for name, test := range map[string]struct {
		prefix string
		bucket *memoryBucket
		want   error
		remedy string
	}{
		"etcd is empty":         {"/empty", &memoryBucket{nameplate: &own}, ErrEtcdEmpty, "millrace recover"},
		"the bucket is empty":   {"", &memoryBucket{}, ErrOtherCluster, "--store"},
		"the nameplate is gone": {"/empty", &memoryBucket{data: true}, ErrOtherCluster, "no cluster.json: restore it"},
		"another cluster":       {"", &memoryBucket{nameplate: &other}, ErrOtherCluster, "--etcd"},
		"recovered since":       {"", &memoryBucket{nameplate: &later}, ErrOtherCluster, "millrace recover"},
	} {
		before := test.bucket.nameplate
		err := NewEtcd(c.client(), test.prefix).Pair(t.Context(), test.bucket)
		if !errors.Is(err, test.want) || !strings.Contains(err.Error(), test.remedy) {
			t.Errorf("%s: got %v", name, err)
		}
		if test.bucket.nameplate != before || c.countKeys("/empty") != 0 {
			t.Errorf("%s: the refused start wrote something", name)
		}
	}
}

// With gRPC's own limit on the backoff, this many tries would take over five minutes.
func TestReconnectingNeverBacksFarOff(t *testing.T) {
	c := newCluster(t)
	client, err := Connect(rig.Patiently(c), Endpoints{URLs: c.urls}, "")
	rig.Must(t, err)
	defer client.Close()
	down, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer down.Close()
	rig.Must(t, down.(*net.TCPListener).SetDeadline(time.Now().Add(rig.Patience)))
	client.SetEndpoints("http://" + down.Addr().String())
	for range 17 {
		try, err := down.Accept()
		rig.Must(t, err)
		_ = try.Close()
	}
}
