package state_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

func TestManyOffsetsOfADeletedTopicAreLeftToExpiry(t *testing.T) {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	commit := func(group string, topic uint32, partitions int32, in *state.CommitTransaction) {
		offsets := map[state.PartitionID]state.GroupOffset{}
		for index := range partitions {
			offsets[state.PartitionID{Topic: topic, Index: index}] = state.GroupOffset{Offset: int64(topic)}
		}
		if r := m.do(&state.CommitOffsets{Group: group, Claim: state.Claim{Generation: -1}, Offsets: offsets, In: in}); r.Refusal != "" {
			t.Fatal(r.Refusal)
		}
	}
	old, producer := m.topic("t", 10_000), ask(m.do, &state.InitTransactions{ID: "app", Current: state.NoProducer})
	commit("readers", old, 10_000, nil)
	commit("late", old, 1, &state.CommitTransaction{ID: "app", Producer: producer, AddsGroup: true})
	m.do(&state.DeleteTopic{Topic: old})
	m.restore()
	if !m.HasStrayOffsets() {
		t.Fatal("the deletion searched them all")
	}
	commit("readers", m.topic("t", 1), 1, nil)
	m.do(&state.ReapTopics{})
	m.apply((&state.ExpireOffsets{}).Commands(m.State, func() {})...)
	m.do(&state.EndTransaction{ID: "app", Producer: producer, Commit: true, BumpsEpoch: true})

	var ofFirstPartition []string
	for r := range m.OffsetsRecords(0) {
		if r.Kind == state.OffsetKey && r.Index == 0 {
			ofFirstPartition = append(ofFirstPartition, fmt.Sprint(r.Group, " ", r.Topic, " ", r.Commit != nil))
		}
	}
	left := len(m.Groups["readers"].Offsets) + len(m.Groups["late"].Offsets)
	if m.HasStrayOffsets() || m.Reaping() || left != 1 || !slices.Equal(ofFirstPartition, []string{"readers t true"}) {
		t.Errorf("%d offsets are left, and __consumer_offsets has %q", left, ofFirstPartition)
	}
}

func TestADeletedGroupHasOneTombstoneForATopicThatWasMadeAgain(t *testing.T) {
	const remade = 64
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	commit := func(group string, topic uint32, partitions int32) {
		offsets := map[state.PartitionID]state.GroupOffset{}
		for index := range partitions {
			offsets[state.PartitionID{Topic: topic, Index: index}] = state.GroupOffset{}
		}
		m.do(&state.CommitOffsets{Group: group, Claim: state.Claim{Generation: -1}, Offsets: offsets})
	}
	old := m.topic("t", 10_000)
	commit("heavy", old, 10_000)
	commit("readers", old, remade)
	m.do(&state.DeleteTopic{Topic: old})
	commit("readers", m.topic("t", remade), remade)
	before := m.Partition(state.OffsetsPartition).End
	m.do(&state.DeleteGroup{Group: "readers"})
	if n := m.Partition(state.OffsetsPartition).End - before; n != remade {
		t.Errorf("%d tombstones for %d keys", n, remade)
	}
}
