package agent_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func TestOverlappingRequestsShareFlushes(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.Linger = time.Second })
	n.createTopic("orders", 1)
	// The first upload is held until all have been read, so that the machine's speed plays no part.
	release := make(chan struct{})
	n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		if strings.HasPrefix(r.Name, "intake/") {
			<-release
		}
		return objectstore.Fault{}
	})
	requests := make([]kmsg.Request, 500)
	for i := range requests {
		requests[i] = produceRequest(t, "orders", 0, record.Anonymous, []byte("x"))
	}
	w := n.dial()
	w.send(requests...)
	rig.Eventually(t, "all requests to be read", func() error {
		if _, text := n.get("/metrics"); !strings.Contains(text, `millrace_requests_total{api="Produce"} 500`) {
			return errors.New("not yet")
		}
		return nil
	})
	close(release)
	for i, request := range requests {
		if offset, err := produced(w.receive(request)); err != nil || offset != int64(i) {
			t.Fatalf("request %d got offset %d, %v", i, offset, err)
		}
	}
	if flushes := n.metric("millrace_flushes_total"); flushes > 8 {
		t.Fatalf("500 requests took %v flushes", flushes)
	}
}

func TestTheTailCostsNoGetHereAndOneAnObjectElsewhere(t *testing.T) {
	f := newFleet(t)
	writer, other := f.start(), f.start()
	writer.createTopic("orders", 4)
	var gets [2]atomic.Int64
	for i, n := range []*node{writer, other} {
		n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
			if r.Operation == objectstore.OpGet && strings.HasPrefix(r.Name, "intake/") {
				gets[i].Add(1)
			}
			return objectstore.Fault{}
		})
	}
	const objects = 5
	for offset := range int64(objects) {
		request := produceRequest(t, "orders", 0, record.Anonymous, bytes.Repeat([]byte("tail"), 10_000))
		for partition := range int32(3) {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition + 1, Records: request.Topics[0].Partitions[0].Records})
		}
		_, err := produced(writer.dial().call(request))
		rig.Must(t, err)
		for partition := range int32(4) {
			for _, n := range []*node{writer, other, other} {
				if got := n.dial().fetch("orders", partition, offset, 60_000); len(got.RecordBatches) < 40_000 {
					t.Fatalf("got %d bytes and error %d", len(got.RecordBatches), got.ErrorCode)
				}
			}
		}
	}
	if gets[0].Load() != 0 || gets[1].Load() != objects {
		t.Fatalf("%d objects cost the writer %d GETs and the other agent %d", objects, gets[0].Load(), gets[1].Load())
	}
}

func TestATinyCacheStillServesEverything(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.CacheSize, c.BufferMemory = 1<<20, 1<<20 })
	n.createTopic("orders", 7)
	random := rand.New(rand.NewPCG(1, 2))
	sent := map[int32][][]byte{}
	var records []*kgo.Record
	for i := range 1500 {
		r := &kgo.Record{Topic: "orders", Partition: random.Int32N(7), Value: bytes.Repeat(fmt.Append(nil, i), random.IntN(1<<random.IntN(15)))}
		sent[r.Partition], records = append(sent[r.Partition], r.Value), append(records, r)
	}
	client := n.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	rig.Must(t, client.ProduceSync(rig.Patiently(n), records...).FirstErr())
	for _, r := range n.consume("orders", len(records), kgo.FetchMaxBytes(300<<10), kgo.FetchMaxPartitionBytes(100<<10)) {
		if !bytes.Equal(r.Value, sent[r.Partition][r.Offset]) {
			t.Fatalf("partition %d offset %d is not what was sent", r.Partition, r.Offset)
		}
	}
	if cached := n.metric("millrace_cache_bytes"); cached > 1<<20 {
		t.Fatalf("the cache holds %v bytes", cached)
	}
}

func TestIdempotenceHoldsAcrossAgentsAndRestarts(t *testing.T) {
	f := newFleet(t)
	first, second := f.start(), f.start()
	first.createTopic("orders", 1)
	id := first.dial().call(kmsg.NewPtrInitProducerIDRequest()).(*kmsg.InitProducerIDResponse).ProducerID
	expect := func(n *node, sequence int32, want int64) {
		t.Helper()
		if offset, err := n.dial().produce("orders", record.Producer{ID: id, BaseSequence: sequence}, "v"); err != nil || offset != want {
			t.Fatalf("sequence %d got offset %d, %v", sequence, offset, err)
		}
	}
	expect(first, 0, 0)
	expect(second, 0, 0)
	expect(second, 1, 1)
	rig.Must(t, errors.Join(first.Close(), second.Close()))
	third := f.start()
	expect(third, 1, 1)
	expect(third, 2, 2)
}

// flood writes far more than buffer.memory without reading, and returns when the agent has stopped taking it.
func (n *node) flood(limit float64) {
	w := n.dial()
	frames := w.frames(produceRequest(n, "flood", 0, record.Anonymous, make([]byte, 200<<10)))
	for range 500 {
		_ = w.SetWriteDeadline(time.Now().Add(time.Second))
		if _, err := w.Write(frames); err != nil {
			break
		}
	}
	if used := n.metric("millrace_buffer_bytes"); used > limit {
		n.Fatalf("the buffer holds %v bytes", used)
	}
	_ = w.Close()
}

func TestAnswersThatNobodyReadsStopTheReading(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	// Every batch is refused, so buffer.memory does not hold these back.
	request := produceRequest(t, "orders", 0, record.Anonymous, nil)
	request.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 90_000)
	w := n.dial()
	frames := w.frames(request)
	for range 40 {
		_ = w.SetWriteDeadline(time.Now().Add(2 * time.Second))
		if _, err := w.Write(frames); err != nil {
			break
		}
	}
	if _, text := n.get("/metrics"); regexp.MustCompile(`requests_total\{api="Produce"\} \d\d`).MatchString(text) {
		t.Fatal("the agent read ten or more of them")
	}
	_ = w.Close()
}

func TestATrickleCannotHoldTheBuffer(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.BufferMemory = 1 << 20 })
	n.createTopic("orders", 1)
	slow := n.dial()
	frame := slow.frames(produceRequest(t, "orders", 0, record.Anonymous, make([]byte, 2<<20)))
	go func() {
		for drop := range slices.Chunk(frame, 16) {
			if _, err := slow.Write(drop); err != nil {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
	rig.Eventually(t, "the trickle to hold the buffer", func() error {
		if n.metric("millrace_buffer_bytes") == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	_, err := n.dial().produce("orders", record.Anonymous, "v")
	rig.Must(t, err)
}

func TestAnOutageAcknowledgesNothingAndMendsByItself(t *testing.T) {
	for _, down := range []string{"bucket", "etcd"} {
		t.Run(down, func(t *testing.T) {
			f := newFleet(t)
			link := rig.StartProxy(t, strings.TrimPrefix(f.etcd, "http://"))
			n := f.start(func(c *agent.Config) { c.Etcd.URLs, c.BufferMemory = []string{"http://" + link.Addr}, 2<<20 })
			n.createTopic("orders", 1)
			n.createTopic("flood", 1)
			client := n.client(kgo.DefaultProduceTopic("orders"), kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }))
			rig.Must(t, client.ProduceSync(rig.Patiently(n), kgo.StringRecord("before")).FirstErr())
			w := n.dial()

			if n.bucket.SetDown(down == "bucket"); down == "etcd" {
				link.Cut()
			}
			acknowledged := make(chan error, 1)
			client.Produce(rig.Patiently(n), kgo.StringRecord("during"), func(_ *kgo.Record, err error) { acknowledged <- err })
			request := produceRequest(t, "flood", 0, record.Anonymous, nil)
			w.send(request)
			n.flood(2 << 20)
			_, err := produced(w.receive(request))
			if !errors.Is(err, kerr.KafkaStorageError) && (down == "bucket" || !errors.Is(err, kerr.RequestTimedOut)) {
				t.Fatalf("a write in the outage got %v", err)
			}
			w.expectClosed()
			n.awaitStatus("/readyz", http.StatusServiceUnavailable)
			n.awaitStatus("/healthz", http.StatusOK)
			if len(acknowledged) > 0 {
				t.Fatalf("a write in the outage ended with %v", <-acknowledged)
			}

			n.bucket.SetDown(false)
			link.Heal()
			rig.Must(t, <-acknowledged)
			n.awaitStatus("/readyz", http.StatusOK)
			rig.Must(t, client.ProduceSync(rig.Patiently(n), kgo.StringRecord("after")).FirstErr())
			for i, r := range n.consume("orders", 3) {
				if want := []string{"before", "during", "after"}[i]; string(r.Value) != want {
					t.Errorf("offset %d is %q", i, r.Value)
				}
			}
		})
	}
}

func expectCode(t *testing.T, what string, code int16, want *kerr.Error) {
	t.Helper()
	if code != want.Code {
		t.Errorf("%s: got %v, want %s", what, kerr.ErrorForCode(code), want.Message)
	}
}

func TestWithoutTheBucketOldClientsGetErrorsThatTheyRetry(t *testing.T) {
	f := newFleet(t)
	writer := f.start()
	writer.createTopic("orders", 1)
	_, err := writer.dial().produce("orders", record.Anonymous, "v")
	rig.Must(t, err)
	rig.Must(t, writer.Close())
	n := f.start() // with an empty cache
	n.bucket.SetDown(true)

	got := n.dial().fetchAt(5, "orders", 0, 0, 0)
	if expectCode(t, "Fetch", got.ErrorCode, kerr.NotLeaderForPartition); got.RecordBatches == nil {
		t.Error("the records are null")
	}
	expectCode(t, "a seek by time", n.dial().listOffset("orders", 0, 1).ErrorCode, kerr.NotLeaderForPartition)
	request := produceRequest(t, "orders", 0, record.Anonymous, nil)
	request.Version = 3
	if _, err := produced(n.dial().call(request)); !errors.Is(err, kerr.NotLeaderForPartition) {
		t.Errorf("Produce v3: got %v", err)
	}
}

// On "out of range" or a wrong offset a consumer would reset, and Java gives up on an unknown error.
func TestAnAgentCutOffFromEtcdNeverAnswersFromWhatItLastKnew(t *testing.T) {
	f := newFleet(t)
	link := rig.StartProxy(t, strings.TrimPrefix(f.etcd, "http://"))
	writer, stale := f.start(), f.start(func(c *agent.Config) { c.Etcd.URLs = []string{"http://" + link.Addr} })
	stale.createTopic("orders", 1)
	w := stale.dial()
	w.metadata()
	link.Cut()
	for range 2 {
		_, err := writer.dial().produce("orders", record.Anonymous, "v")
		rig.Must(t, err)
	}

	// The first round most likely begins before the agent knows that it is cut off.
	for range 2 {
		expectCode(t, "Fetch past the end that it knows", w.fetch("orders", 0, 1, 0).ErrorCode, kerr.NotLeaderForPartition)
		expectCode(t, "the latest offset", w.listOffset("orders", 0, -1).ErrorCode, kerr.NotLeaderForPartition)
		stale.awaitStatus("/readyz", http.StatusServiceUnavailable)
	}
	end := &kmsg.EndTxnRequest{TransactionalID: "app", Commit: true}
	expectCode(t, "EndTxn", w.call(end).(*kmsg.EndTxnResponse).ErrorCode, kerr.CoordinatorNotAvailable)
}

func TestFlinksHourIsAllowedOnceTheLimitIsRaised(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.MaxTransactionTimeout = time.Hour })
	init := &kmsg.InitProducerIDRequest{TransactionalID: new("app"), TransactionTimeoutMillis: int32(time.Hour.Milliseconds())}
	rig.Must(t, kerr.ErrorForCode(n.dial().call(init).(*kmsg.InitProducerIDResponse).ErrorCode))
}

func TestADamagedObjectIsNamedAndNeverServed(t *testing.T) {
	t.Parallel()
	t.Run("a plain chunk", func(t *testing.T) { damageAndRestore(t, 1) })
	t.Run("a shared chunk", func(t *testing.T) { damageAndRestore(t, 100) })
}

func damageAndRestore(t *testing.T, repeats int) {
	f := newFleet(t)
	writer := f.start()
	writer.createTopic("orders", 2)
	request := produceRequest(t, "orders", 0, record.Anonymous, bytes.Repeat([]byte("precious"), repeats))
	if partitions := &request.Topics[0].Partitions; repeats > 1 {
		*partitions = append(*partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: (*partitions)[0].Records})
	}
	_, err := produced(writer.dial().call(request))
	rig.Must(t, err)
	rig.Must(t, writer.Close())
	var path string
	rig.Must(t, filepath.WalkDir(filepath.Join(f.bucketDir, "intake"), func(name string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			path = name
		}
		return err
	}))
	whole, err := os.ReadFile(path)
	rig.Must(t, err)
	if segment.IsShared(whole) != (repeats > 1) {
		t.Fatalf("the chunk has encoding %d", whole[4])
	}
	name, _ := filepath.Rel(f.bucketDir, path)

	for what, spoil := range map[string]func() error{
		"a changed byte": func() error {
			return os.WriteFile(path, slices.Concat(whole[:30], []byte{^whole[30]}, whole[31:]), 0o600)
		},
		"cut short": func() error { return os.WriteFile(path, whole[:20], 0o600) },
		"missing":   func() error { return os.Remove(path) },
	} {
		rig.Must(t, spoil())
		reader := f.start()
		w := reader.dial()
		if got := w.fetch("orders", 0, 0, 0); got.ErrorCode != kerr.KafkaStorageError.Code || len(got.RecordBatches) > 0 || !strings.Contains(reader.log.String(), name) {
			t.Fatalf("%s: error %d with %d bytes", what, got.ErrorCode, len(got.RecordBatches))
		}
		expectCode(t, what+", before Fetch v6", w.fetchAt(5, "orders", 0, 0, 0).ErrorCode, kerr.NotLeaderForPartition)
		rig.Must(t, os.WriteFile(path, whole, 0o600))
		// A read of the damaged bytes may still have been under way, so the client may have to retry.
		rig.Eventually(t, what+", then restored", func() error {
			if got := w.fetch("orders", 0, 0, 0); !bytes.Contains(got.RecordBatches, []byte("precious")) {
				return fmt.Errorf("error %d", got.ErrorCode)
			}
			return nil
		})
		rig.Must(t, reader.Close())
	}
}

func TestADelayedEndTxnCannotEndTheNextTransaction(t *testing.T) {
	f := newFleet(t)
	a, b := f.start(), f.start()
	a.createTopic("orders", 1)
	stale, live := a.dial(), b.dial()
	init := kmsg.NewPtrInitProducerIDRequest()
	init.TransactionalID, init.TransactionTimeoutMillis = new("app"), 600_000
	id := stale.call(init).(*kmsg.InitProducerIDResponse).ProducerID
	begin := func(w *wire) {
		w.call(&kmsg.AddPartitionsToTxnRequest{TransactionalID: "app", ProducerID: id, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "orders", Partitions: []int32{0}}}})
	}
	end := func(w *wire, commit bool, want error) {
		t.Helper()
		response := w.call(&kmsg.EndTxnRequest{TransactionalID: "app", ProducerID: id, Commit: commit}).(*kmsg.EndTxnResponse)
		if err := kerr.ErrorForCode(response.ErrorCode); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	begin(stale)
	// The client's commit seems lost, so it tries another agent, which makes it ask twice.
	end(live, true, kerr.ConcurrentTransactions)
	end(live, true, nil)
	begin(live)
	end(stale, true, kerr.ConcurrentTransactions)
	end(live, false, nil)
}

func TestAFetchFarBehindWaitsForFewGets(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.start(func(c *agent.Config) { c.Linger = 0 }), f.start()
	writer.createTopic("orders", 1)
	for _, n := range []*node{writer, reader} {
		n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
			return objectstore.Fault{Fail: strings.HasPrefix(r.Name, "packs/")} // no merge helps out
		})
	}
	const objects = 100
	w := writer.dial()
	for range objects {
		_, err := produced(w.call(produceRequest(t, "orders", 0, record.Anonymous, []byte("x"))))
		rig.Must(t, err)
	}
	one := len(reader.dial().fetch("orders", 0, objects-1, 60_000).RecordBatches)
	if got := len(reader.dial().fetch("orders", 0, 0, 60_000).RecordBatches); got < one || got >= objects*one {
		t.Fatalf("a cold fetch returned %d bytes, at %d an object", got, one)
	}
}
