package state_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

func newQueue(t *testing.T) (*machine, state.QueueID) {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	id := state.QueueID{Group: "workers", Partition: state.PartitionID{Topic: m.topic("jobs", 1)}}
	m.do(&state.ResetQueues{Group: id.Group, Starts: map[state.PartitionID]int64{id.Partition: 0}})
	return m, id
}

// The model keeps each record by itself.
func TestAQueueAgreesWithAModel(t *testing.T) {
	type fate struct {
		holder     uint64
		deliveries int16
		done       bool
	}
	for seed := range uint64(10) {
		m, id := newQueue(t)
		random, model := rand.New(rand.NewPCG(seed, 0)), make([]fate, 60)
		giveBack := func(f *fate) { f.holder, f.done = 0, f.deliveries == 5 }
		for step := range 400 {
			member, base := 1+random.Uint64N(3), random.Int64N(55)
			r := state.OffsetRange{Base: base, End: base + 1 + random.Int64N(5)}
			start := m.Queues[id].Start
			switch random.IntN(10) {
			case 0:
				m.do(&state.ReleaseRecords{Queue: id, Session: member})
				for i := range model {
					if model[i].holder == member {
						giveBack(&model[i])
					}
				}
			case 1, 2, 3:
				var got, want []string
				for _, a := range ask(m.do, &state.AcquireRecords{Queue: id, Made: m.Queues[id].Made, Member: member, Session: member, Records: []state.OffsetRange{r}}) {
					for offset := a.Base; offset < a.End; offset++ {
						got = append(got, fmt.Sprint(offset, "#", a.Deliveries))
					}
				}
				for offset := r.Base; offset < r.End; offset++ {
					if f := &model[offset]; f.holder == 0 && !f.done {
						f.holder, f.deliveries = member, f.deliveries+1
						want = append(want, fmt.Sprint(offset, "#", f.deliveries))
					}
				}
				if !slices.Equal(want, got) {
					t.Fatalf("seed %d, step %d: acquired %v, want %v", seed, step, got, want)
				}
			default:
				verdict, inWindow := []state.Verdict{state.Accept, state.Release, state.Release}[random.IntN(3)], model[min(max(r.Base, start), r.End):r.End]
				holds := !slices.ContainsFunc(inWindow, func(f fate) bool { return f.holder != member })
				result := m.do(&state.AcknowledgeRecords{Queue: id, Member: member, Verdicts: []state.Acknowledgement{{OffsetRange: r, Verdict: verdict}}})
				if holds != (result.Refusal == "") {
					t.Fatalf("seed %d, step %d: refusal %q", seed, step, result.Refusal)
				}
				for i := 0; holds && i < len(inWindow); i++ {
					giveBack(&inWindow[i])
					inWindow[i].done = inWindow[i].done || verdict == state.Accept
				}
			}
			if want := slices.IndexFunc(model, func(f fate) bool { return !f.done }); int64(want) != m.Queues[id].Start {
				t.Fatalf("seed %d, step %d: it starts at %d, want %d", seed, step, m.Queues[id].Start, want)
			}
			if step%50 == 0 {
				m.restore()
			}
		}
	}
}

func TestADeadLetterIsWrittenOnce(t *testing.T) {
	m, id := newQueue(t)
	letters, first := state.PartitionID{Topic: m.topic("dlq.jobs", 1)}, []state.OffsetRange{{End: 1}}
	m.do(&state.AlterGroupConfigs{Group: id.Group, Edit: state.AlterConfigs{Changes: []state.ConfigChange{{Name: "errors.deadletterqueue.topic.name", Value: "dlq.jobs"}}}})
	m.do(&state.AcquireRecords{Queue: id, Made: m.Queues[id].Made, Member: 1, Records: first})
	m.do(&state.AcknowledgeRecords{Queue: id, Member: 1, Verdicts: []state.Acknowledgement{{OffsetRange: first[0], Verdict: state.Reject}}})
	rig.Same(t, 1, m.UndeliverableCount())
	for range 2 {
		batch, claim := state.Batch{Records: 1, Producer: state.NoProducer}, &state.DeadLetters{Queue: id, Made: m.Queues[id].Made, Records: first}
		flush := m.flush(state.Produce{Size: 9, Runs: []state.Run{{Partition: letters, Length: 9, Batches: []state.Batch{batch, batch}}}})
		m.do(&state.ProduceDeadLetters{Flush: *flush, Letters: map[int]*state.DeadLetters{0: claim, 1: claim}})
		rig.Same(t, []int64{1, 1, 0}, []int64{m.Partition(letters).End, m.Queues[id].Start, m.UndeliverableCount()})
	}
	m.do(&state.DeleteTopic{Topic: id.Partition.Topic})
	rig.Same(t, 0, len(m.Queues)+m.QueueCount(id.Group))
}

func commitAll(m *machine, group string, topic uint32, partitions int32) {
	offsets := map[state.PartitionID]state.GroupOffset{}
	for index := range partitions {
		offsets[state.PartitionID{Topic: topic, Index: index}] = state.GroupOffset{Offset: 1}
	}
	rig.Same(m, "", m.do(&state.CommitOffsets{Group: group, Claim: state.Claim{Generation: -1}, Offsets: offsets}).Refusal)
}

func offsetsRecords(m *machine) (live, tombstones int) {
	for r := range m.OffsetsRecords(0) {
		if r.Commit == nil && r.Of == nil {
			tombstones++
		} else {
			live++
		}
	}
	return live, tombstones
}

func TestTheOffsetsTopicIsTheSameEverywhereAndBounded(t *testing.T) {
	const groups, partitions = 10, 500
	var checkpoints [][]byte
	for _, restores := range []bool{false, true} {
		m := newMachine(t)
		old, wide := m.topic("old", 3), m.topic("wide", partitions)
		commitAll(m, "from format 1", old, 3)
		m.do(&state.RaiseFormat{To: format.V2})
		for _, command := range m.Unstamped(func() {}) {
			slices.SortFunc(command.(*state.StampGroup).Partitions, state.PartitionID.Compare)
			m.do(command)
		}
		for i := range groups + 5 {
			commitAll(m, fmt.Sprintf("%01000d", i%groups), wide, partitions)
		}
		if restores {
			m.restore()
		}
		live, _ := offsetsRecords(m)
		rig.Same(t, 3+groups*partitions, live)
		m.do(&state.DeleteTopic{Topic: wide})
		live, tombstones := offsetsRecords(m)
		rig.Same(t, true, live == 3 && tombstones > 3000 && tombstones < groups*partitions)
		checkpoints = append(checkpoints, m.Checkpoint())
	}
	rig.Same(t, true, bytes.Equal(checkpoints[0], checkpoints[1]))
}
