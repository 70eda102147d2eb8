package intake

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/hedge"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	linger  = 100 * time.Millisecond
	putTime = 20 * time.Millisecond
)

func init() {
	// The shared compressor makes its channels on first use, and they must not belong to one test's clock.
	batch, _ := record.Build(record.Anonymous, record.None, record.Record{Value: make([]byte, 4096)})
	large, _ := record.Build(record.Anonymous, record.None, record.Record{Value: make([]byte, segment.LargeBytes)})
	segment.Packing{Apart: true}.AppendChunk(nil, [16]byte{}, 0, []record.Batch{batch, large})
}

// bench is an intake on the real state machine, with a bucket and an etcd that follow the fake clock.
type bench struct {
	*testing.T
	*Intake
	// put decides how long the nth PUT takes and how it ends. appendErr fails appends.
	put       func(n int64) (time.Duration, error)
	appendErr atomic.Pointer[error]
	pressure  atomic.Bool
	puts      atomic.Int64
	// holdAt, if set, is the backlog past which the journal holds flushes.
	holdAt   atomic.Int64
	inBucket metadata.Watermark

	mu               sync.Mutex
	state            *state.State
	entries, objects uint64
}

func onBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, state: state.New(), put: func(int64) (time.Duration, error) { return putTime, nil }}
		b.AppendAll(t.Context(), &state.CreateTopic{Name: "orders", Partitions: 1000})
		b.Intake = New(Config{
			Now:     time.Now,
			Journal: b, Bucket: b, Fence: b, Linger: linger, BatchSize: 8 << 20,
			Uploaded: func(state.ObjectID, []byte) {}, Metrics: metrics.New(), Logger: slog.New(slog.DiscardHandler),
		})
		defer b.Close()
		test(b)
	})
}

func (b *bench) Put(ctx context.Context, _ string, _ []byte) error {
	took, err := b.put(b.puts.Add(1))
	select {
	case <-time.After(took):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *bench) NewObject(_ context.Context, kind state.ObjectKind) (state.ObjectID, func(), error) {
	b.objects++
	return state.ObjectID{Kind: kind, Incarnation: 1, Session: 1, Counter: b.objects}, func() {}, nil
}

func (b *bench) AppendAll(_ context.Context, commands ...state.Command) []metadata.Outcome {
	b.mu.Lock()
	defer b.mu.Unlock()
	outcomes := make([]metadata.Outcome, len(commands))
	for i, command := range commands {
		if size := len(state.EncodeCommand(command)); size > metadata.MaxCommandBytes {
			b.Errorf("a command of %d bytes", size)
		}
		if err := b.appendErr.Load(); err != nil {
			outcomes[i].Err = *err
			continue
		}
		b.entries++
		results, _ := b.state.Apply(state.Entry{Header: state.Header{Counter: b.entries}, Commands: []state.Command{command}})
		outcomes[i].Result = results[0]
	}
	return outcomes
}

func (b *bench) Barrier(context.Context) error { return nil }
func (b *bench) Format() format.Version        { return format.Newest }
func (b *bench) Count() uint64                 { return 0 }

func (b *bench) Provenance(context.Context, state.ObjectID) *state.Provenance { return nil }
func (b *bench) InBucket() *metadata.Watermark                                { return &b.inBucket }
func (b *bench) Prepare()                                                     {}
func (b *bench) Confirm(context.Context) error                                { return nil }

func (b *bench) Pressure() string {
	if b.pressure.Load() {
		return "a test"
	}
	return ""
}

const window = 2500

func (b *bench) unmerged() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state.UnmergedExtents()
}

func (b *bench) Window() (int, error) {
	if at := b.holdAt.Load(); at > 0 && int64(b.unmerged()) > at {
		return window, errors.New("a test")
	}
	return window, nil
}

func (b *bench) write(partition int32, size int) *Write {
	batch, err := record.Build(record.Anonymous, record.None, record.Record{Value: make([]byte, size)})
	if err != nil {
		b.Fatal(err)
	}
	return &Write{Topic: &segment.Topic{Name: "orders", Partitions: 1000}, Partition: state.PartitionID{Topic: 1, Index: partition}, Batch: batch}
}

// send adds writes, and returns a function that waits for the first one's outcome.
func (b *bench) send(lane *Lane, writes ...*Write) func() Outcome {
	done := make(chan struct{})
	b.Add(lane, writes, func() { close(done) })
	synctest.Wait()
	return func() Outcome { <-done; return writes[0].Outcome }
}

// timed returns how long a write takes to be acknowledged.
func (b *bench) timed(size int) time.Duration {
	began := time.Now()
	if outcome := b.send(new(Lane), b.write(0, size))(); outcome.Err != nil {
		b.Fatal(outcome.Err)
	}
	return time.Since(began)
}

func TestAnIdleAgentUploadsAtOnce(t *testing.T) {
	onBench(t, func(b *bench) {
		for range burstFlushes {
			if took := b.timed(100); took != putTime {
				b.Fatalf("a lone write took %v", took)
			}
		}
	})
}

func TestPutsFollowTimeAndNotPartitions(t *testing.T) {
	const load = 20 * time.Second
	var counts []int64
	for _, partitions := range []int32{2, 1000} {
		onBench(t, func(b *bench) {
			for i := range int32(load / (5 * time.Millisecond)) {
				b.send(new(Lane), b.write(i%partitions, 100))
				time.Sleep(5 * time.Millisecond)
			}
			counts = append(counts, b.puts.Load())
		})
	}
	if least := int64(load / linger); counts[0] < least || counts[0] > least+burstFlushes+2 || max(counts[0]-counts[1], counts[1]-counts[0]) > 1 {
		t.Fatalf("PUTs on 2 and on 1,000 partitions: %v, where one a linger is %d", counts, least)
	}
}

func TestBytesEarnFlushes(t *testing.T) {
	onBench(t, func(b *bench) {
		for b.timed(100) == putTime { // spend the savings
		}
		if took := b.timed(bytesPerFlush); took != putTime {
			b.Fatalf("a large write waited for the clock: %v", took)
		}
	})
}

// Two full requests of a default client come to just under bytesPerFlush.
func TestBytesShortenTheWaitBesideAnUpload(t *testing.T) {
	onBench(t, func(b *bench) {
		first := b.send(new(Lane), b.write(0, 100))
		if took := b.timed(2_000_000); took <= putTime || took > putTime+linger/20 {
			b.Fatalf("a write that has nearly earned its flush took %v", took)
		}
		first()
	})
}

func TestPressureSlowsFlushes(t *testing.T) {
	onBench(t, func(b *bench) {
		b.pressure.Store(true)
		b.timed(100)
		if took := b.timed(bytesPerFlush); took != slowedInterval {
			b.Fatalf("a write under pressure took %v", took)
		}
	})
}

func TestWideFlushesStayWithinTheBoundOnExtents(t *testing.T) {
	const holdAt = 5000
	onBench(t, func(b *bench) {
		b.holdAt.Store(holdAt)
		var last func() Outcome
		for range 30 {
			var writes []*Write
			for partition := range int32(1000) {
				writes = append(writes, b.write(partition, 2100)) // so that each request earns its flush
			}
			last = b.send(new(Lane), writes...)
		}
		if err := last().Err; !errors.Is(err, ErrHeld) || b.unmerged() <= holdAt || b.unmerged() > holdAt+window {
			b.Fatalf("%d extents wait for a merge, and the last write got %v", b.unmerged(), err)
		}

		// What must reach the bucket overtakes the records that are held, and those go once there is room.
		held, puts := b.send(new(Lane), b.write(0, 100)), b.puts.Load()
		b.nextUpload(1)
		if time.Sleep(holdTimeout / 2); b.puts.Load() != puts+1 {
			b.Fatal("nothing carries the journal to the bucket")
		}
		b.holdAt.Store(0)
		if err := held().Err; err != nil {
			b.Fatal(err)
		}
	})
}

func TestASlowUploadIsHedged(t *testing.T) {
	onBench(t, func(b *bench) {
		b.put = func(n int64) (time.Duration, error) {
			if n == hedge.RequestsPerHedge+1 || n == hedge.RequestsPerHedge+3 {
				return 5 * time.Second, nil
			}
			return putTime, nil
		}
		for range hedge.RequestsPerHedge {
			b.timed(100)
		}
		if took := b.timed(100); took > (hedge.Factor+2)*putTime {
			b.Errorf("a slow upload took %v", took)
		}
		if took := b.timed(100); took != 5*time.Second {
			b.Errorf("a second hedge was sent before it was earned: %v", took)
		}
	})
}

func TestFlushesCommitInOrder(t *testing.T) {
	onBench(t, func(b *bench) {
		b.put = func(n int64) (time.Duration, error) { return time.Second / time.Duration(n), nil } // the last lands first
		var waits []func() Outcome
		lane := new(Lane)
		for range 4 {
			waits = append(waits, b.send(lane, b.write(0, bytesPerFlush)))
		}
		if b.puts.Load() != 4 {
			b.Fatalf("%d of 4 uploads run at once", b.puts.Load())
		}
		for i, wait := range waits {
			if outcome := wait(); outcome.Err != nil || outcome.Offset != int64(i) {
				b.Errorf("write %d got %+v", i, outcome)
			}
		}
	})
}

func TestAFailedFlushTakesItsLanesWithIt(t *testing.T) {
	onBench(t, func(b *bench) {
		refusal := errors.New("no")
		b.put = func(n int64) (time.Duration, error) {
			if n == 1 {
				return time.Second, refusal
			}
			return putTime, nil
		}
		unlucky, other := new(Lane), new(Lane)
		first := b.send(unlucky, b.write(0, 100))
		second, bystander := b.send(unlucky, b.write(0, 100)), b.send(other, b.write(0, 100))
		if !errors.Is(first().Err, refusal) || !errors.Is(second().Err, ErrLaneFailed) || !errors.Is(b.send(unlucky, b.write(0, 100))().Err, ErrLaneFailed) {
			b.Fatalf("the lane got %+v and %+v", first(), second())
		}
		if outcome := bystander(); outcome.Err != nil || outcome.Offset != 0 || other.Failed() {
			b.Fatalf("another lane in the same flush got %+v", outcome)
		}
		if e := b.state.Topics[1].Partitions[0].Extents; len(e) != 1 || e[0].Skip != 1 {
			b.Fatalf("the log is %+v", e)
		}
	})
}

func TestAnUnknownCommitStaysUnknown(t *testing.T) {
	onBench(t, func(b *bench) {
		b.appendErr.Store(&metadata.ErrOutcomeUnknown)
		lane := new(Lane)
		if outcome := b.send(lane, b.write(0, 100))(); !errors.Is(outcome.Err, metadata.ErrOutcomeUnknown) || !lane.Failed() {
			b.Fatalf("got %+v", outcome)
		}
	})
}

func TestAFlushFitsOneEntry(t *testing.T) {
	onBench(t, func(b *bench) {
		writes := make([]*Write, 100_000)
		for i := range writes {
			writes[i] = b.write(int32(i%1000), 0)
		}
		b.send(new(Lane), writes...)()
		for i, w := range writes {
			if w.Outcome.Err != nil || w.Outcome.Offset != int64(i/1000) {
				b.Fatalf("write %d got %+v", i, w.Outcome)
			}
		}
	})
}
