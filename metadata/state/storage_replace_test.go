package state_test

import (
	"testing"

	"github.com/millrace/millrace/metadata/state"
)

func TestALatePartOfAPackCannotBringADeletedObjectBack(t *testing.T) {
	for _, collected := range []bool{false, true} {
		m := newMachine(t)
		m.topic("orders", 2)
		m.do(m.flush(oneBatchEach(2, state.Batch{Records: 1, Producer: state.NoProducer})))
		pack, seen := state.ObjectID{Kind: state.Pack, Incarnation: 1, Session: 1, Counter: 2}, m.Count
		part := func(index int32) state.Command {
			return &state.Replace{Object: pack, Continues: index > 0, Seen: seen, Ranges: []state.Replacement{{
				Partition: state.PartitionID{Topic: 1, Index: index}, Extent: state.Extent{End: 1, Length: 1},
			}}}
		}
		m.do(part(0))
		if collected {
			m.apply(&state.DeleteRecords{Partition: state.PartitionID{Topic: 1}, Before: 1}, &state.ForgetGarbage{Objects: []state.ObjectID{pack}})
		}
		m.do(part(1))
		if inPack := m.Topics[1].Partitions[1].Extents[0].Object == pack; inPack == collected {
			t.Errorf("collected is %v, and the second partition's being in the pack is %v", collected, inPack)
		}
	}
}
