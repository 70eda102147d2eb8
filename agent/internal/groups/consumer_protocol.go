package groups

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// What classic consumers put in their metadata and assignments. Clients wrote these bytes, and kmsg would allocate
// for whatever lengths they claim.

// partitionsIn reads a list of topics with partitions, and returns those that exist.
func (g *group) partitionsIn(r *kbin.Reader) partitionSet {
	partitions := partitionSet{}
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		name := r.UnsafeString()
		var number uint32
		var size int32
		g.c.journal.View(func(s *state.State) {
			if t := s.TopicNamed(name); t != nil {
				number, size = t.Number, int32(len(t.Partitions))
			}
		})
		for indexes := r.ArrayLen(); indexes > 0 && r.Ok(); indexes-- {
			if index := r.Int32(); index >= 0 && index < size {
				partitions[state.PartitionID{Topic: number, Index: index}] = true
			}
		}
	}
	return partitions
}

// ownedByClassic returns what a member said it owned when it joined. An eager one owns nothing then.
func (g *group) ownedByClassic(m *state.GroupMember) (owned partitionSet, readable bool) {
	r := kbin.Reader{Src: m.Protocols[0].Metadata}
	version := r.Int16()
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		r.UnsafeString()
	}
	if r.NullableBytes(); version < 1 {
		return partitionSet{}, r.Ok()
	}
	return g.partitionsIn(&r), r.Ok()
}

// owesRejoin reports whether a cooperative member was told to give partitions up. Nobody gets them until it joins again.
func (g *group) owesRejoin(m *state.GroupMember) bool {
	if g.ProtocolType != state.ConsumerProtocolType || len(m.Protocols) == 0 {
		return false
	}
	owned, readable := g.ownedByClassic(m)
	assigned, _ := g.assignedBy(m.Assignment)
	for id := range owned {
		if !assigned[id] {
			return readable
		}
	}
	return false
}

// assignedBy reads an assignment. It is plain unless it carries data that only its own assignor could make again.
func (g *group) assignedBy(assignment []byte) (assigned partitionSet, plain bool) {
	if len(assignment) == 0 {
		return nil, true
	}
	r := kbin.Reader{Src: assignment}
	r.Int16()
	assigned = g.partitionsIn(&r)
	return assigned, len(r.NullableBytes()) == 0 && r.Ok()
}

// encodedAssignment is what a member is assigned, in version 0, which all later ones repeat.
func (g *group) encodedAssignment(m *member) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	assigned := state.SortedPartitions(m.Assigned)
	g.c.journal.View(func(s *state.State) {
		for t, indexes := range ByTopic(s, assigned) {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Name, Partitions: indexes})
		}
	})
	return assignment.AppendTo(nil)
}
