package state_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/millrace/millrace/metadata/state"
)

// TestLogStories runs the scripts about topics, producers and transactions. The state goes through a
// checkpoint before every step.
func TestLogStories(t *testing.T) {
	datadriven.Walk(t, "testdata/log", func(t *testing.T, path string) {
		m := newMachine(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			m.restore()
			return logStep{m, d}.run()
		})
	})
}

type logStep struct {
	*machine
	d *datadriven.TestData
}

func (s logStep) text(key string) string {
	for _, arg := range s.d.CmdArgs {
		if arg.Key == key && len(arg.Vals) > 0 {
			return arg.Vals[0]
		}
	}
	return ""
}

func (s logStep) number(key string, otherwise int64) int64 {
	if n, err := strconv.ParseInt(s.text(key), 10, 64); err == nil {
		return n
	}
	return otherwise
}

func (s logStep) producer() state.Producer {
	if s.text("producer") == "" {
		return state.NoProducer
	}
	return state.Producer{ID: s.number("producer", 0), Epoch: int16(s.number("epoch", 0))}
}

// partition reads the first argument. There is one topic, and it has number 1.
func (s logStep) partition() state.PartitionID {
	index, _ := strconv.Atoi(s.d.CmdArgs[0].Key)
	return state.PartitionID{Topic: 1, Index: int32(index)}
}

func (s logStep) run() string {
	say := func(r state.Refusal, success string, args ...any) string {
		if r != "" {
			return "refused: " + string(r)
		}
		return fmt.Sprintf(success, args...)
	}
	holds := func(r state.Refusal, p state.Producer) string { return say(r, "producer %d epoch %d", p.ID, p.Epoch) }
	switch s.d.Cmd {
	case "create-topic":
		s.topic("orders", int32(s.number("partitions", 1)))
		return "ok"
	case "delete-topic":
		return say(s.do(&state.DeleteTopic{Topic: 1}).Refusal, "ok")
	case "delete-records":
		r, start := try(s.machine, &state.DeleteRecords{Partition: s.partition(), Before: s.number("before", -1)})
		return say(r, "starts at %d", start)
	case "produce":
		r, records := s.produce()
		if r.Duplicate {
			return fmt.Sprintf("again: offsets %d..%d", r.Offset, r.Offset+records-1)
		}
		return say(r.Refusal, "offsets %d..%d", r.Offset, r.Offset+records-1)
	case "init":
		return holds(try(s.machine, &state.InitTransactions{ID: "app", TimeoutMs: 1000, Current: s.producer()}))
	case "use-up-epochs":
		for s.Transactions["app"].Producer.Epoch < 32766 {
			s.do(&state.InitTransactions{ID: "app", Current: state.NoProducer})
		}
		return holds("", s.Transactions["app"].Producer)
	case "add":
		r, number := try(s.machine, &state.AddToTransaction{ID: "app", Producer: s.producer(), Partitions: []state.PartitionID{s.partition()}})
		return say(r, "transaction %d, at place %d", number, s.Count)
	case "commit", "abort":
		r, ended := try(s.machine, &state.EndTransaction{
			ID: "app", Producer: s.producer(), Commit: s.d.Cmd == "commit", BumpsEpoch: s.d.HasArg("v2"), Number: uint64(s.number("number", 0)),
		})
		return holds(r, ended.Producer)
	case "time-out":
		return say(s.do(&state.TimeOutTransaction{ID: "app", Number: uint64(s.number("number", 0))}).Refusal, "ok")
	case "expire":
		through := uint64(s.number("through", int64(s.Count)))
		s.apply(&state.ExpireProducers{Through: through}, &state.ExpireTransactionalIDs{Through: through})
		return fmt.Sprintf("%d producers and %d transactional ids are left", s.ProducerCount(), len(s.Transactions))
	case "objects":
		return fmt.Sprintf("%d live, %d garbage", len(s.Objects), len(s.Garbage))
	case "log":
		return s.log()
	}
	s.Fatalf("unknown step %s", s.d.Cmd)
	return ""
}

func (s logStep) produce() (state.Written, int64) {
	batch := state.Batch{Records: int32(s.number("records", 1)), Producer: s.producer(), Sequence: int32(s.number("seq", 0)), AddsPartition: s.d.HasArg("v2")}
	if s.d.HasArg("v1") || s.d.HasArg("v2") {
		batch.Transaction = 1
	}
	command := s.flush(state.Produce{
		Seen: uint64(s.number("seen", 0)), TransactionalIDs: []string{"app"},
		Runs: []state.Run{{Partition: s.partition(), Length: 1, Batches: []state.Batch{batch}}},
	})
	command.Object.Session, command.Object.Counter = uint64(s.number("session", 1)), uint64(s.number("object", int64(s.objects)))
	r, written := try(s.machine, command)
	if r != "" {
		return state.Written{Refusal: r}, 0
	}
	return written[0], int64(batch.Records)
}

func try[T any](m *machine, command state.Asking[T]) (state.Refusal, T) {
	r := m.do(command)
	return r.Refusal, command.Answer(r)
}

func (s logStep) log() string {
	p := s.Partition(s.partition())
	var extents []string
	for _, e := range p.Extents {
		switch {
		case e.Marker == nil:
			extents = append(extents, fmt.Sprintf("%d..%d", e.Base, e.End-1))
		case e.Marker.Commit:
			extents = append(extents, fmt.Sprintf("%d:commit", e.Base))
		default:
			extents = append(extents, fmt.Sprintf("%d:abort", e.Base))
		}
	}
	text := fmt.Sprintf("[%s] stable %d", strings.Join(extents, " "), p.Stable())
	for _, a := range p.AbortedIn(p.Start, p.End) {
		text += fmt.Sprintf(", aborted %d..%d", a.First, a.Last)
	}
	return text
}
