package admin

import (
	"iter"
	"maps"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/millrace/millrace/metadata/state"
)

// Progress is how far a group has come in one partition.
type Progress struct {
	Topic string
	// Committed is -1 if there is no commit.
	Committed, End int64
	// CommittedMs is when that was made, or zero if that is not known.
	CommittedMs int64
	// Lag counts the offsets that are still kept and not yet committed.
	Lag int64
	// Undeliverable counts those of a share group that wait for their dead letters.
	Undeliverable int64
	// Member is the id of the member that has the partition, if any.
	Member string
}

// GroupProgress covers every partition on which a group has committed, or which a member is assigned.
// The SDK works the same out from Kafka's requests. Entries may be applied whenever it calls pause.
func GroupProgress(s *state.State, group string, pause func()) map[state.PartitionID]Progress {
	g := s.Groups[group]
	if g == nil || g.Shares() {
		return shareProgress(s, group, pause)
	}
	all := map[state.PartitionID]Progress{}
	add := func(id state.PartitionID, member string) {
		if p := s.Partition(id); p != nil {
			committed := int64(-1)
			if offset, ok := g.Offsets[id]; ok {
				committed = offset.Offset
			}
			all[id] = Progress{Topic: s.Topic(id.Topic).Name, Committed: committed, End: p.End, CommittedMs: g.Offsets[id].CommittedMs(),
				Lag: max(p.End-max(committed, p.Start), 0), Member: member}
		}
		pause()
	}
	for id := range g.Offsets {
		add(id, "")
	}
	for member, m := range g.Members {
		for id := range assignment(s, g, m) {
			add(id, member)
		}
	}
	return all
}

// shareProgress covers the partitions that a share group has fetched from. It has committed all before its windows.
func shareProgress(s *state.State, group string, pause func()) map[state.PartitionID]Progress {
	all := make(map[state.PartitionID]Progress, s.QueueCount(group))
	for id := range s.QueuesOf(group) {
		q, p := s.Queues[id], s.Partition(id.Partition)
		all[id.Partition] = Progress{Topic: s.Topic(id.Partition.Topic).Name, Committed: q.Start, End: p.End, Lag: q.Lag(p), Undeliverable: q.Undeliverable}
		pause()
	}
	return all
}

// GroupLag adds up a group's lag over all its partitions.
func GroupLag(s *state.State, group string, pause func()) (lag int64) {
	for _, progress := range GroupProgress(s, group, pause) {
		lag += progress.Lag
		pause()
	}
	return lag
}

// assignment yields a member's partitions. A classic group has none while it rebalances, as
// DescribeGroups says, and those of Connect's and other protocols are opaque.
func assignment(s *state.State, g *state.Group, m *state.GroupMember) iter.Seq[state.PartitionID] {
	if g.Incremental {
		return maps.Keys(m.Assigned)
	}
	return func(yield func(state.PartitionID) bool) {
		if g.ProtocolType != "consumer" || g.Phase != state.Settled {
			return
		}
		// A client wrote these bytes, and kmsg would allocate for whatever lengths they claim.
		r := kbin.Reader{Src: m.Assignment}
		r.Int16() // the version
		for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
			t := s.TopicNamed(r.UnsafeString())
			for partitions := r.ArrayLen(); partitions > 0 && r.Ok(); partitions-- {
				if index := r.Int32(); t != nil && r.Ok() && !yield(state.PartitionID{Topic: t.Number, Index: index}) {
					return
				}
			}
		}
	}
}
