package compaction_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

const (
	mib            = 1 << 20
	fullSegment    = 128 * mib
	recordBytes    = 1 << 10
	upkeepInterval = 2 * time.Second
)

// scaled is the real planner and state at default settings, on records that have sizes and no bytes.
// Every agent writes every partition, as with zones, and each partition has an idempotent producer.
type scaled struct {
	*sim.Cluster
	ids       []state.PartitionID
	sequences []int32
	agents    []*sim.Agent
	upkeep    []*compaction.Weightless
	random    *rand.Rand
	// rate is in bytes a second, and owed is what has not been flushed yet.
	rate, owed, intakeBytes int64
	flushes                 int
}

func newScaled(tb testing.TB, partitions int32, rate int64, configs ...string) *scaled {
	const ratePerAgent = 100 * mib / 3
	s := &scaled{Cluster: sim.NewCluster(tb), rate: rate, sequences: make([]int32, partitions), random: rand.New(rand.NewPCG(1, 1))}
	s.Finalize()
	s.ids = s.CreateTopic("orders", partitions, configs...)
	for range max(rate/ratePerAgent, 1) {
		a := s.Join(func(c *compaction.Config) { c.MergeAge = compaction.AgentConfig().MergeAge })
		s.agents, s.upkeep = append(s.agents, a), append(s.upkeep, compaction.MakeWeightless(a.Worker))
	}
	sim.Deal(s.agents...)
	return s
}

// cycle is the time in which each partition fills a segment.
func (s *scaled) cycle() time.Duration {
	return time.Duration(float64(len(s.ids)) * fullSegment / float64(s.rate) * float64(time.Second))
}

func (s *scaled) flush(batchBytes int64, indexes ...int) {
	a := s.agents[s.flushes%len(s.agents)]
	s.flushes++
	slices.SortFunc(indexes, func(i, j int) int { return cmp.Or(s.ids[i].Slot()-s.ids[j].Slot(), i-j) })
	id, finish, _ := a.NewObject(s.T.Context(), state.Intake)
	defer finish()
	produce := &state.Produce{Object: id}
	for n, i := range indexes {
		if n == 0 || indexes[n-1] != i {
			produce.Runs = append(produce.Runs, state.Run{Partition: s.ids[i], Position: produce.Size})
		}
		// Sizes and times vary, or the checkpoint would compress better than a real one.
		bytes := batchBytes + s.random.Int64N(recordBytes)
		run, records := &produce.Runs[len(produce.Runs)-1], int32(bytes/recordBytes)
		run.Batches = append(run.Batches, state.Batch{
			Records: records, Bytes: int32(bytes), MaxTimestamp: s.NowMs() - s.random.Int64N(2000), Producer: state.Producer{ID: int64(i)}, Sequence: s.sequences[i],
		})
		s.sequences[i], run.Length, produce.Size = (s.sequences[i]+records)&math.MaxInt32, run.Length+bytes, produce.Size+bytes
	}
	if outcome := a.AppendOne(produce); outcome.Err != nil || produce.Answer(outcome.Result)[0].Refusal != "" {
		s.T.Fatalf("%+v", outcome)
	}
	s.intakeBytes, s.owed = s.intakeBytes+produce.Size, s.owed-produce.Size
}

// age adds history a segment at a time. Each is sealed, wrapped and expired as any other.
func (s *scaled) age(d time.Duration) {
	for range (d + s.cycle() - 1) / s.cycle() {
		for i := range s.ids {
			s.flush(fullSegment, i)
		}
		s.Advance(s.cycle())
		for i, a := range s.agents {
			a.Take(a.Seal, a.Expire, a.Index, s.upkeep[i].ForgetGarbage)
		}
	}
	s.owed = 0
}

// run flushes as often as agents earn it at the default linger: ten times a second, and once for each 2 MiB.
func (s *scaled) run(d time.Duration, batchBytes int64) {
	perAgent := s.rate / int64(len(s.agents))
	indexes := make([]int, max(perAgent/(10+perAgent/(2*mib))/batchBytes, 1))
	for range d / upkeepInterval {
		for s.owed += s.rate * int64(upkeepInterval/time.Second); s.owed > 0; {
			for n := range indexes {
				indexes[n] = s.random.IntN(len(s.ids))
			}
			s.flush(batchBytes, indexes...)
		}
		s.Advance(upkeepInterval)
		for _, a := range s.agents {
			a.Take(a.Merge, a.Seal, a.RewriteSegments, a.Expire, a.Index)
		}
		s.Front.Take(s.upkeep[0].ForgetGarbage)
	}
}

// weigh returns the heap, and the checkpoint as etcd holds it, in MiB.
func (s *scaled) weigh() (heap, checkpoint float64) {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	rig.Must(s.T, err)
	return float64(int64(memory.HeapAlloc)-s.BucketMemory()) / mib, float64(len(encoder.EncodeAll(s.State.Checkpoint(), nil))) / mib
}

// counts returns upkeep's GETs, and the bytes written in all.
func (s *scaled) counts() (gets, written int64) {
	gets, written = s.Bucket.Count(objectstore.OpGet), s.intakeBytes
	for _, w := range s.upkeep {
		gets, written = gets+w.Gets, written+w.Stats().WrittenBytes
	}
	return gets, written
}

type cycleFigures struct{ heap, checkpoint, getsPerSecond, written float64 }

// measureCycle runs for as long as a segment takes to fill. All partitions fill theirs at once, late in the cycle, which is
// the worst case for the state. The step before that peak has batches of 16 KiB, and the others of coarseBytes.
func (s *scaled) measureCycle(coarseBytes int64) (f cycleFigures) {
	const steps = 32
	gets, written := s.counts()
	intakeBytes := s.intakeBytes
	for step := range steps {
		batchBytes := coarseBytes
		if step == steps-5 {
			batchBytes = 16 << 10
		}
		s.run(s.cycle()/steps, batchBytes)
		heap, checkpoint := s.weigh()
		nowGets, nowWritten := s.counts()
		s.T.Logf("%3d%%: heap %.0f MiB, checkpoint %.1f MiB, %d GETs, %d GiB written", 100*(step+1)/steps, heap, checkpoint, nowGets-gets, (nowWritten-written)>>30)
		f.heap, f.checkpoint = max(f.heap, heap), max(f.checkpoint, checkpoint)
	}
	getsAfter, writtenAfter := s.counts()
	f.getsPerSecond, f.written = float64(getsAfter-gets)/s.cycle().Seconds(), float64(writtenAfter-written)/float64(s.intakeBytes-intakeBytes)
	return f
}

// BenchmarkScale keeps seven days of equally busy partitions, and reports each cycle's peaks and averages.
func BenchmarkScale(b *testing.B) {
	for _, load := range []struct {
		partitions        int32
		rate, coarseBytes int64
		cycles            int
	}{{10_000, 100 * mib, 128 << 10, 2}, {100_000, 1024 * mib, 256 << 10, 1}} {
		b.Run(fmt.Sprint(load.partitions), func(b *testing.B) {
			s := newScaled(b, load.partitions, load.rate)
			s.age(7*day + s.cycle())
			s.run(s.cycle()/10, load.coarseBytes)
			for cycle := range load.cycles {
				b.Logf("cycle %d: %+v", cycle+1, s.measureCycle(load.coarseBytes))
			}
		})
	}
}

// BenchmarkYear keeps segments for ever, at 100 MiB/s for each 1,000 partitions.
func BenchmarkYear(b *testing.B) {
	for _, partitions := range []int32{100, 1000} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			s := newScaled(b, partitions, int64(partitions)*mib/10, "retention.ms=-1")
			for quarter := range 4 {
				s.age(365 * day / 4)
				heap, checkpoint := s.weigh()
				b.Logf("quarter %d: %d objects, of which %d in the state; heap %.1f MiB, checkpoint %.3f MiB", quarter+1, s.State.ObjectCount(), len(s.State.Objects), heap, checkpoint)
			}
		})
	}
}

// The first merges alone would leave over 180 extents a partition. Large batches must not pile up until a merge needs a GET for each.
func TestExtentsFollowPartitions(t *testing.T) {
	t.Parallel()
	const partitions = 2400
	s := newScaled(t, partitions, 100*mib)
	s.run(5*time.Minute, 64<<10)
	s.run(5*time.Minute, 320<<10)
	extents := 0
	for _, id := range s.ids {
		extents += len(s.State.Partition(id).Extents)
	}
	gets, written := s.counts()
	if extents > 80*partitions || gets > 200*600 || written > 3*s.intakeBytes {
		t.Errorf("%d extents a partition, %d GETs a second, each byte written %.2f times", extents/partitions, gets/600, float64(written)/float64(s.intakeBytes))
	}
}
