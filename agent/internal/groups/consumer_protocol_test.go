package groups

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// oneState is a journal that can only be viewed.
type oneState struct {
	Journal
	state *state.State
}

func (j oneState) View(read func(*state.State)) { read(j.state) }

func FuzzConsumerProtocol(f *testing.F) {
	f.Add((&kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{"t"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t", Partitions: []int32{0}}}}).AppendTo(nil))
	f.Add((&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{-1, 0}}}}).AppendTo(nil))
	g := &group{c: &Coordinator{journal: oneState{state: state.New()}}}
	f.Fuzz(func(t *testing.T, raw []byte) {
		owned, _ := g.ownedByClassic(&state.GroupMember{Protocols: []state.GroupProtocol{{Metadata: raw}}})
		if assigned, _ := g.assignedBy(raw); len(owned)+len(assigned) > 0 {
			t.Fatalf("found %v and %v, where there are no topics", owned, assigned)
		}
	})
}
