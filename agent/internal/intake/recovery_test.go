package intake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/sim"
)

// dice is a seeded source for several goroutines.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

const never = 1 << 30

// unreliable is a simulated agent's bucket and journal, with delays and, one time in oneIn, a failure.
type unreliable struct {
	*sim.Agent
	*dice
	oneIn int
	// lost is set when etcd is, and the fence is up.
	lost context.Context
}

func (u unreliable) Put(ctx context.Context, name string, data []byte) error {
	time.Sleep(time.Duration(u.roll(60)) * time.Millisecond)
	switch roll := u.roll(2 * u.oneIn); {
	case roll == 0 || u.lost.Err() != nil && u.oneIn != never:
		return objectstore.ErrInjected
	case roll == 1:
		return errors.Join(u.Bucket.Put(ctx, name, data), objectstore.ErrInjected)
	}
	return u.Bucket.Put(ctx, name, data)
}

func (u unreliable) AppendAll(ctx context.Context, commands ...state.Command) (outcomes []metadata.Outcome) {
	time.Sleep(time.Duration(u.roll(20)) * time.Millisecond)
	failed := false
	for _, command := range commands {
		outcome := metadata.Outcome{Err: metadata.ErrNotAppended}
		if failed = failed || u.roll(2*u.oneIn) == 0; !failed {
			outcome = u.perhapsUnknown(u.AppendOne(command))
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

func (u unreliable) AppendQuick(ctx context.Context, command *state.ProduceQuick, luggage []byte) metadata.Outcome {
	if time.Sleep(time.Duration(u.roll(20)) * time.Millisecond); u.roll(2*u.oneIn) == 0 {
		return metadata.Outcome{Err: metadata.ErrNotAppended}
	}
	return u.perhapsUnknown(u.Agent.AppendQuick(ctx, command, luggage))
}

func (u unreliable) perhapsUnknown(outcome metadata.Outcome) metadata.Outcome {
	if u.roll(2*u.oneIn) == 0 {
		return metadata.Outcome{Err: metadata.ErrOutcomeUnknown}
	}
	return outcome
}

// QuickBudget is about half of what the producers send.
func (unreliable) QuickBudget() QuickBudget {
	return QuickBudget{BytesPerSecond: 3000, BurstBytes: 800, RestingBytes: 1 << 20}
}

func (unreliable) PlaceAgo(time.Duration) uint64 { return 0 }
func (unreliable) Pressure() string              { return "" }
func (unreliable) Window() (int, error)          { return 1000, nil }
func (unreliable) Prepare()                      {}
func (unreliable) Confirm(context.Context) error { return nil }

// A real intake on each of two agents takes plain, idempotent and transactional batches, while uploads and appends
// fail. Then etcd is lost, and the real recovery must give no offset to a second record.
func TestRecoveryKeepsOffsetsOrGoesPastThem(t *testing.T) {
	// The shared compressors make their channels on first use, and they must not belong to one seed's clock.
	warm := sim.NewCluster(t)
	warm.Flush(warm.BatchOf(warm.CreateTopic("t", 1)[0], nil, record.None, record.Record{Value: make([]byte, 4096)}))
	warm.Front.Take(warm.Front.Backup.Write)
	warm.CheckOffsetsOutlastEtcd()

	var kept, moved int64
	var quickFlushes int
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			}()
			c, d := sim.NewCluster(t), &dice{source: rand.New(rand.NewPCG(seed, 0))}
			if seed%10 != 0 {
				c.Finalize()
			}
			ids, quick := c.CreateTopic("t", 3), seed%10 >= 7
			c.Front.Take(c.Front.Backup.Write)
			lost, lose := context.WithTimeout(t.Context(), time.Duration(50+d.roll(600))*time.Millisecond)
			defer lose()
			var work []func()
			var intakes []*Intake
			var committed sync.Map
			for agent := range 1 + int(seed%2) {
				u := unreliable{c.Join(), d, []int{never, 12, 4}[seed%3], lost}
				in := New(Config{Journal: u, Bucket: u, Fence: u, Quick: u, Now: time.Now, Linger: 10 * time.Millisecond, BatchSize: 8 << 20,
					Uploaded: func(state.ObjectID, []byte) {}, Metrics: metrics.New(), Logger: slog.New(slog.DiscardHandler)})
				intakes = append(intakes, in)
				for client := range 3 {
					p := producer{u: u, in: in, name: fmt.Sprint(agent, "-", client), by: record.Anonymous, to: ids[d.roll(len(ids))], quick: quick}
					if client == 2 && seed%4 == 1 && seed%10 != 0 {
						work = append(work, func() { p.transact(&committed) })
						continue
					}
					if client == 1 {
						p.by = record.Producer{ID: sim.Ask(c, &state.NewProducer{}).ID}
					}
					work = append(work, p.pipeline)
				}
			}
			var clients sync.WaitGroup
			for _, client := range work {
				clients.Go(client)
			}
			clients.Wait()
			for _, in := range intakes {
				in.Close() // a flush that nobody waits for any more would change the state under the checks
			}
			for _, id := range ids {
				checkOrder(t, c.Consume(c.State, id, false))
			}
			flushes, _, _ := c.State.RestingTotals()
			quickFlushes += flushes
			recovered, report := c.CheckOffsetsOutlastEtcd()
			for _, id := range ids {
				for _, r := range c.Consume(recovered, id, true) {
					committed.Delete(r.Value)
				}
				kept += c.State.Partition(id).End
			}
			for value := range committed.Range {
				t.Fatalf("%s was committed, and read_committed does not get it", value)
			}
			for _, gap := range report.Gaps {
				moved += gap.MovedRecords
			}
			if seed%6 == 0 && seed%10 != 0 && !quick && len(report.Gaps) > 0 {
				t.Errorf("one agent without failures left %+v", report.Gaps)
			}
		})
	}
	if t.Logf("%d offsets, %d quick flushes, and %d records past a gap", kept, quickFlushes, moved); moved == 0 || moved > kept/4 || quickFlushes < 300 {
		t.Error("that is not what the test is to show")
	}
}

// checkOrder wants each producer's records in the order in which it made them.
func checkOrder(t *testing.T, records []sim.Seen) {
	last := map[string]int{}
	for _, r := range records {
		cut := strings.LastIndex(r.Value, "-")
		serial, _ := strconv.Atoi(r.Value[cut+1:])
		if serial <= last[r.Value[:cut]] {
			t.Fatalf("%+v follows its producer's record %d", r, last[r.Value[:cut]])
		}
		last[r.Value[:cut]] = serial
	}
}

type producer struct {
	u    unreliable
	in   *Intake
	name string
	by   record.Producer
	to   state.PartitionID
	sent int
	// quick sends most batches to a quick topic, as if its setting kept changing.
	quick bool
}

func (p *producer) write() (*Write, string) {
	p.sent++
	value := fmt.Sprint(p.name, "-", p.sent)
	batch, err := record.Build(p.by, record.None, record.Record{Value: []byte(value), Timestamp: 1})
	if err != nil {
		panic(err)
	}
	if p.by.ID >= 0 {
		p.by.BaseSequence++
	}
	w := &Write{Partition: p.to, Batch: batch, Quick: p.quick}
	p.u.View(func(s *state.State) { w.Topic = &segment.Topic{Name: "t", ID: s.Topics[p.to.Topic].ID, Partitions: 3} })
	return w, value
}

// pipeline keeps several batches in flight. After a failure it connects again, and if idempotent sends them again.
func (p *producer) pipeline() {
	for p.u.lost.Err() == nil {
		var batches []record.Batch
		var template *Write
		for range 1 + p.u.roll(4) {
			template, _ = p.write()
			batches = append(batches, template.Batch)
		}
		for again := true; again && p.u.lost.Err() == nil; {
			var answers sync.WaitGroup
			lane := new(Lane)
			for _, batch := range batches {
				answers.Add(1)
				p.in.Add(lane, []*Write{{Topic: template.Topic, Partition: p.to, Batch: batch, Quick: p.quick && p.u.roll(8) > 0}}, answers.Done)
				time.Sleep(time.Duration(p.u.roll(25)) * time.Millisecond)
			}
			answers.Wait()
			again = lane.Failed() && p.by.ID >= 0
		}
	}
}

// transact writes one record a transaction, and notes those whose commits were answered.
func (p *producer) transact(committed *sync.Map) {
	for p.u.lost.Err() == nil {
		begin := &state.InitTransactions{ID: p.name, Current: state.NoProducer}
		id := begin.Answer(p.u.AppendOne(begin).Result)
		p.by = record.Producer{ID: id.ID, Epoch: id.Epoch, Transactional: true}
		w, value := p.write()
		w.TransactionalID, w.AddsPartition = p.name, true
		done := make(chan struct{})
		p.in.Add(new(Lane), []*Write{w}, func() { close(done) })
		if <-done; w.Outcome.Err != nil {
			continue
		}
		p.u.AppendOne(&state.EndTransaction{ID: p.name, Producer: id, Commit: true, BumpsEpoch: true})
		if p.in.Carry(p.u.lost, p.u.Count()) == nil {
			committed.Store(value, true)
		}
	}
}
