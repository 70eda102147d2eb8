package state_test

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// TestCopyStories adds steps to those of TestLogStories. They work on the topic "orders", whatever its number.
func TestCopyStories(t *testing.T) {
	datadriven.Walk(t, "testdata/copies", func(t *testing.T, path string) {
		m := newMachine(t)
		m.do(&state.RaiseFormat{To: format.V2})
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			m.restore()
			return copyStep(logStep{m, d})
		})
	})
}

func copyStep(s logStep) string {
	var id state.PartitionID
	if t := s.TopicNamed("orders"); t != nil {
		id = state.PartitionID{Topic: t.Number, Index: int32(s.number("partition", 0))}
	}
	var refusal state.Refusal
	switch s.d.Cmd {
	case "begin":
		refusal = s.do(&state.BeginCopy{CreateTopic: state.CreateTopic{
			ID: state.TopicID{9}, Name: "orders", Partitions: 2, Configs: map[string]string{state.CopyOf: "old"},
		}}).Refusal
	case "copy":
		command := &state.ProduceCopies{Runs: []state.CopiedRun{{Partition: id, Base: s.number("base", 0), End: s.number("end", 0), Length: 1, Bytes: 1}}}
		command.Flush = *s.flush(state.Produce{})
		refusal = command.Flush.Answer(s.do(command))[0].Refusal
	case "follow-start":
		refusal = s.do(&state.FollowStart{DeleteRecords: state.DeleteRecords{Partition: id, Before: s.number("to", 0)}}).Refusal
	case "copy-offset":
		refusal = s.do(&state.CopyOffsets{Group: "readers", Topic: id.Topic, Offsets: map[int32]state.CopiedOffset{
			id.Index: {Was: s.number("was", -1), Offset: s.number("offset", 0)},
		}}).Refusal
	case "commit-offset":
		refusal = s.do(&state.CommitOffsets{Group: "readers", Claim: state.Claim{Generation: -1}, Offsets: map[state.PartitionID]state.GroupOffset{
			id: {Offset: s.number("offset", 0)},
		}}).Refusal
	case "reset-settings":
		refusal = s.do(&state.AlterConfigs{Topic: id.Topic, Reset: true}).Refusal
	case "finish":
		refusal = s.do(&state.FinishCopy{Topic: id.Topic, SumOfEnds: s.number("ends", 0)}).Refusal
	default:
		return s.run()
	}
	if refusal != "" {
		return "refused: " + string(refusal)
	}
	t := s.TopicNamed("orders")
	p := t.Partition(id.Index)
	text := fmt.Sprintf("%s, %d up to %d in %d extents", map[bool]string{true: "a copy", false: "open"}[t.IsCopy()], p.Start, p.End, len(p.Extents))
	if g := s.Groups["readers"]; g != nil {
		text += fmt.Sprintf(", readers at %d in epoch %d", g.Offsets[id].Offset, g.Offsets[id].LeaderEpoch)
	}
	return text
}
