package state_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/millrace/millrace/metadata/state"
)

// TestGroupStories runs the scripts about group "g" and its offsets, and leaves steps about topics and
// transactions to logStep. The state goes through a checkpoint before every step.
func TestGroupStories(t *testing.T) {
	datadriven.Walk(t, "testdata/groups", func(t *testing.T, path string) {
		m := newMachine(t)
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			m.restore()
			return groupStep{logStep{m, d}}.run()
		})
	})
}

type groupStep struct{ logStep }

func (s groupStep) run() string {
	var result state.Result
	switch s.d.Cmd {
	case "update":
		pieces := s.update().Split(int(s.number("piece-bytes", 1<<20)))
		for _, piece := range pieces[s.number("from", 0):s.number("to", int64(len(pieces)))] {
			result = s.do(piece)
		}
	case "add-group":
		result = s.do(&state.AddToTransaction{ID: "app", Producer: s.producer(), Groups: []string{"g"}})
	case "commit-offset":
		result = s.do(s.commit())
	case "delete-offset":
		result = s.do(&state.DeleteOffsets{Group: "g", Partitions: []state.PartitionID{s.partition()}})
	case "delete-group":
		result = s.do(&state.DeleteGroup{Group: "g"})
	case "expire-offsets":
		expiry := &state.ExpireOffsets{Through: uint64(s.number("through", 0)), BareThrough: uint64(s.number("bare-through", 0))}
		before, due := s.group(), len(expiry.Commands(s.State, func() {})) > 0
		if result = s.do(expiry); due != (s.group() != before) {
			s.Fatalf("Due said %t", due)
		}
	case "mark":
		result = s.do(&state.MarkTime{After: s.LastTick().Place, ElapsedMs: s.number("ms", 0)})
	case "group":
		return s.group()
	default:
		return s.logStep.run()
	}
	if r := result.FirstRefusal(); r != "" {
		return "refused: " + string(r)
	}
	return fmt.Sprintf("place %d: %s", s.Count, s.group())
}

// update puts the member that "put" names, and takes out the one that "remove" does.
func (s groupStep) update() *state.UpdateGroup {
	u := &state.UpdateGroup{Group: "g", Follows: uint64(s.number("follows", 0)), Members: map[string]*state.GroupMember{},
		Header: state.GroupHeader{Generation: int32(s.number("generation", 1)), ProtocolType: state.ConsumerProtocolType, Incremental: s.d.HasArg("incremental")}}
	if s.d.HasArg("awaiting-assignment") {
		u.Header.Phase = state.AwaitingAssignment
	}
	if id := s.text("put"); id != "" {
		u.Members[id] = &state.GroupMember{InstanceID: s.text("instance"), Topics: strings.Fields(s.text("topic")), Epoch: u.Header.Generation,
			Assigned: map[state.PartitionID]int32{{Topic: 1}: int32(s.number("has-0-since", 0))}}
	}
	if id := s.text("remove"); id != "" {
		u.Members[id] = nil
	}
	return u
}

func (s groupStep) commit() *state.CommitOffsets {
	command := &state.CommitOffsets{Group: "g", KnowsEpochs: true, Offsets: map[state.PartitionID]state.GroupOffset{s.partition(): {Offset: s.number("at", 1), RetentionMs: s.number("retention-ms", 0)}},
		Claim: state.Claim{MemberID: s.text("member"), InstanceID: s.text("instance"), Generation: int32(s.number("generation", -1))}}
	if s.producer() != state.NoProducer {
		command.In = &state.CommitTransaction{ID: "app", Producer: s.producer(), AddsGroup: s.d.HasArg("v2"), Seen: uint64(s.number("seen", int64(s.Count)))}
	}
	return command
}

func (s groupStep) group() string {
	g := s.Groups["g"]
	if g == nil {
		return "no group"
	}
	text := fmt.Sprintf("version %d, members %v", g.Version, slices.Sorted(maps.Keys(g.Members)))
	for index := range int32(2) {
		id := state.PartitionID{Topic: 1, Index: index}
		if offset, ok := g.Offsets[id]; ok {
			text += fmt.Sprintf(", %d at %d", index, offset.Offset)
		}
		if g.Unstable(id) {
			text += fmt.Sprintf(", %d unstable", index)
		}
	}
	return text
}
