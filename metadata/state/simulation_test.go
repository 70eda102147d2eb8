package state_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// TestAgainstModel has plain, idempotent and transactional clients write, while copies of their
// commands turn up at any later time. The model knows only what the clients were told: the log must
// hold exactly that, so no late or doubled command may have changed it.
func TestAgainstModel(t *testing.T) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for step := range 600 {
				if w.step(); step == int(seed)*25 { // the last seed stays at format 1
					w.do(&state.RaiseFormat{To: format.Newest})
				}
				w.check()
				if step%200 == 199 {
					w.checkFrozenWhileBusy()
					w.checkCheckpoint()
				}
			}
			if w.commits == 0 || w.strays == 0 {
				t.Fatalf("the run had %d commits and %d late commands, and so shows nothing", w.commits, w.strays)
			}
		})
	}
}

const simulatedPartitions = 3

type fate int

const (
	undecided fate = iota
	kept
	dropped
)

// toldBatch is a batch that its client was told the offset of.
type toldBatch struct {
	offset, records, producer int64
	fate                      *fate
}

type simulatedClient struct {
	id       string // empty unless transactional
	v2       bool
	producer state.Producer
	next     [simulatedPartitions]int32
	// Of the open transaction.
	fate          *fate
	number        uint64
	pendingOffset int64
	// offset is what its group must have.
	offset int64
}

type world struct {
	*machine
	rand    *rand.Rand
	clients []*simulatedClient
	late    []func() state.Result
	told    [simulatedPartitions][]toldBatch
	// twin applies the same entries, and is never restored.
	twin            *machine
	commits, strays int
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{machine: newMachine(t), twin: newMachine(t), rand: rand.New(rand.NewPCG(seed, 0))}
	w.checksFrozen, w.twin.checksFrozen = seed%12 == 0, false
	w.do(&state.CreateTopic{Name: "orders", Partitions: simulatedPartitions})
	w.clients = []*simulatedClient{{producer: state.NoProducer}, {producer: ask(w.do, &state.NewProducer{})}}
	for i := range 4 {
		c := &simulatedClient{id: fmt.Sprint("app-", i), v2: i%2 == 0}
		w.clients = append(w.clients, c)
		w.restart(c)
	}
	return w
}

func (w *world) do(command state.Command) state.Result {
	raw := w.encode(command)
	result := w.applyRaw(raw)[0]
	if other := w.twin.applyRaw(raw)[0]; !reflect.DeepEqual(result, other) {
		w.Fatalf("a restored state answered %+v to %+v, and the original %+v", result, command, other)
	}
	return result
}

// send applies a command now, and often again later.
func (w *world) send(try func() state.Result) state.Result {
	if w.rand.IntN(2) == 0 {
		w.late = append(w.late, try)
	}
	return try()
}

func (w *world) sendCommand(command state.Command) state.Result {
	return w.send(func() state.Result { return w.do(command) })
}

func (w *world) step() {
	c := w.clients[w.rand.IntN(len(w.clients))]
	switch roll := w.rand.IntN(100); {
	case roll < 25 && len(w.late) > 0:
		at := len(w.late) - 1 - w.rand.IntN(min(len(w.late), 12))
		w.late[at]()
		w.strays++
	case roll < 27:
		index := w.rand.Int32N(simulatedPartitions)
		id := state.PartitionID{Topic: 1, Index: index}
		w.sendCommand(&state.DeleteRecords{Partition: id, Before: w.rand.Int64N(w.Partition(id).End/2 + 1)})
		if w.UndoMs() > 0 {
			w.sendCommand(&state.ForgetTrims{EndOfGrace: state.EndOfGrace{Through: w.Count - w.Count%50}, Partitions: []state.PartitionID{id}})
		}
	case c.id == "" || roll < 70:
		w.write(c)
	case roll < 78:
		w.commitOffset(c)
	case roll < 80:
		w.restart(c)
	case roll < 82 && c.fate != nil:
		w.sendCommand(&state.TimeOutTransaction{ID: c.id, Number: w.Transactions[c.id].Open.Number})
		w.end(c, true) // refused, so it starts again
	case c.fate != nil:
		w.end(c, roll < 94)
	}
}

func (w *world) restart(c *simulatedClient) {
	c.settle(dropped)
	c.producer, c.next = ask(w.do, &state.InitTransactions{ID: c.id, Current: state.NoProducer}), [simulatedPartitions]int32{}
}

func (c *simulatedClient) settle(f fate) {
	if c.fate != nil {
		*c.fate = f
	}
	if f == kept && c.pendingOffset != 0 {
		c.offset = c.pendingOffset
	}
	c.fate, c.pendingOffset = nil, 0
}

func (w *world) join(c *simulatedClient, add state.AddToTransaction) {
	if c.fate == nil {
		c.fate = new(fate)
	}
	if add.ID, add.Producer = c.id, c.producer; !c.v2 {
		c.number = ask(w.sendCommand, &add)
	}
}

func (w *world) write(c *simulatedClient) {
	index := w.rand.Int32N(simulatedPartitions)
	id := state.PartitionID{Topic: 1, Index: index}
	batch := state.Batch{Records: 1 + w.rand.Int32N(3), Producer: c.producer, Sequence: c.next[index], AddsPartition: c.v2}
	decided := new(kept)
	if c.id != "" {
		w.join(c, state.AddToTransaction{Partitions: []state.PartitionID{id}})
		batch.Transaction, decided = 1, c.fate
	}
	command := state.Produce{Seen: w.Count, TransactionalIDs: []string{c.id}, Runs: []state.Run{{Partition: id, Length: 1, Batches: []state.Batch{batch}}}}
	try := func() state.Result { return w.do(w.flush(command)) }
	var result state.Result
	switch {
	case c.producer == state.NoProducer:
		result = try() // a copy of this would be written twice, as in Kafka
	case c.id != "" && w.rand.IntN(8) == 0:
		w.late = append(w.late, try) // it is held up, and the client gives up on it
		w.end(c, false)
		return
	default:
		result = w.send(try)
	}
	r := command.Answer(result)[0]
	if r.Refusal != "" || r.Duplicate {
		w.Fatalf("a sound batch of %+v got %+v", c, r)
	}
	c.next[index] += batch.Records
	w.told[index] = append(w.told[index], toldBatch{offset: r.Offset, records: int64(batch.Records), producer: c.producer.ID, fate: decided})
}

func (w *world) commitOffset(c *simulatedClient) {
	if c.pendingOffset != 0 {
		return // a late copy of the first could overtake a second within the same transaction
	}
	w.join(c, state.AddToTransaction{Groups: []string{c.id}})
	c.pendingOffset = int64(w.Count)
	r := w.sendCommand(&state.CommitOffsets{
		Group: c.id, Claim: state.Claim{Generation: -1}, Offsets: map[state.PartitionID]state.GroupOffset{{Topic: 1}: {Offset: c.pendingOffset}},
		In: &state.CommitTransaction{ID: c.id, Producer: c.producer, AddsGroup: c.v2, Seen: w.Count},
	})
	if r.Refusal != "" {
		w.Fatalf("a sound commit of %+v got %+v", c, r)
	}
}

func (w *world) end(c *simulatedClient, commit bool) {
	command := &state.EndTransaction{ID: c.id, Producer: c.producer, Commit: commit, BumpsEpoch: c.v2, Number: c.number}
	r := w.sendCommand(command)
	switch {
	case r.Refusal != "":
		w.restart(c)
		return
	case commit:
		w.commits++
		c.settle(kept)
	default:
		c.settle(dropped)
	}
	if next := command.Answer(r).Producer; next != c.producer {
		c.producer, c.next = next, [simulatedPartitions]int32{}
	}
}

func (w *world) check() {
	references := map[state.ObjectID]int{}
	for index := range int32(simulatedPartitions) {
		p := w.Partition(state.PartitionID{Topic: 1, Index: index})
		told := slices.DeleteFunc(slices.Clone(w.told[index]), func(b toldBatch) bool { return b.offset+b.records <= p.Floor() })
		stable, next := p.End, int64(-1)
		for _, b := range slices.Backward(w.told[index]) {
			if *b.fate == undecided {
				stable = max(b.offset, p.Start)
			}
		}
		if p.Stable() != stable {
			w.Fatalf("partition %d is stable up to %d, and should be to %d", index, p.Stable(), stable)
		}
		for _, e := range p.Extents {
			if next >= 0 && e.Base != next {
				w.Fatalf("partition %d goes from offset %d to %d", index, next, e.Base)
			}
			if next = e.End; e.Marker != nil {
				continue
			}
			if references[e.Object]++; len(told) == 0 || told[0].offset != e.Base || told[0].records != e.End-e.Base {
				w.Fatalf("partition %d holds %+v, where clients were told of %+v", index, e, told)
			}
			// What a read_committed consumer makes of it.
			hidden := slices.ContainsFunc(p.AbortedIn(e.Base, e.End), func(a state.AbortedTransaction) bool { return a.ProducerID == told[0].producer })
			if hidden != (*told[0].fate == dropped) {
				w.Fatalf("partition %d offset %d: hidden is %v, and its fate %d", index, e.Base, hidden, *told[0].fate)
			}
			told = told[1:]
		}
		if len(told) > 0 {
			w.Fatalf("partition %d has lost %+v", index, told)
		}
	}
	for id := range references {
		if w.Objects[id] == nil || w.Garbage[id] != nil {
			w.Fatalf("object %v is in use, but not live", id)
		}
	}
	if len(w.Objects) != len(references) {
		w.Fatalf("%d objects are live, and %d in use", len(w.Objects), len(references))
	}
	for _, c := range w.clients {
		var offset int64
		if g := w.Groups[c.id]; g != nil {
			offset = g.Offsets[state.PartitionID{Topic: 1}].Offset
		}
		if offset != c.offset {
			w.Fatalf("group %s has offset %d, and its last commit was %d", c.id, offset, c.offset)
		}
	}
}

// checkFrozenWhileBusy has the clients go on between the rows of a checkpoint.
func (w *world) checkFrozenWhileBusy() {
	want, frozen := w.Checkpoint(), w.Freeze()
	defer func(was bool) { w.checksFrozen = was }(w.checksFrozen)
	w.checksFrozen = false
	pause := func() {
		if w.rand.IntN(32) == 0 {
			w.step()
		}
	}
	got := frozen.Encode(pause, func(work func()) { pause(); work() })
	if frozen.Thaw(); !bytes.Equal(want, got) {
		w.Fatal("entries changed a checkpoint that was being encoded")
	}
}

func (w *world) checkCheckpoint() {
	w.restore()
	scratch := cmp.Options{cmpopts.IgnoreFields(state.Share{}, "Partitions"), cmp.FilterPath(func(p cmp.Path) bool {
		return slices.Contains([]string{".grown", ".scratch", ".changeState", ".changeLinks"}, p.Last().String())
	}, cmp.Ignore())}
	if diff := cmp.Diff(w.twin.State, w.State, cmp.Exporter(func(reflect.Type) bool { return true }), cmpopts.EquateEmpty(), scratch); diff != "" {
		w.Fatalf("a restored state differs (-original +restored):\n%s", diff)
	}
	if !bytes.Equal(w.Checkpoint(), w.twin.Checkpoint()) {
		w.Fatal("equal states gave different checkpoints")
	}
}
