package state_test

import (
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

func TestEachVersionOfATableIsCommittedOnce(t *testing.T) {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	topic := m.topic("t", 1)
	set := func(mode string) {
		m.do(&state.AlterConfigs{Topic: topic, Changes: []state.ConfigChange{{Name: state.TableSetting, Value: mode}}})
	}
	commit := func(version, offset int64) state.Refusal {
		return m.do(&state.CommitTable{Table: 1, Head: state.TableHead{Version: version, Nonce: offset}, Reached: map[int32]int64{0: offset}}).Refusal
	}
	m.do(m.flush(oneBatchEach(1, state.Batch{Records: 9, Producer: state.NoProducer})))
	set("json")
	rig.Same(t, []state.Refusal{"", state.Outdated, state.Outdated}, []state.Refusal{commit(1, 5), commit(1, 6), commit(3, 7)})
	rig.Same(t, state.Outdated, m.do(&state.ShowTable{Table: 1, Version: 2}).Refusal)
	m.restore()
	rig.Same(t, []int64{5, 5}, []int64{m.Tables[1].Head.Nonce, m.Partition(state.PartitionID{Topic: topic}).Tabled})

	rig.Same(t, state.TableIsOn, m.do(&state.DropTable{Table: 1}).Refusal)
	set("off")
	m.do(&state.DropTable{Table: 1})
	set("raw")
	m.restore()
	rig.Same(t, state.Outdated, commit(2, 8))
	rig.Same(t, []int64{2, 0}, []int64{int64(m.TableBeingWritten(topic).Number), m.Partition(state.PartitionID{Topic: topic}).Tabled})
	m.do(&state.ForgetTable{Table: 1})
	m.do(&state.ForgetTable{Table: 2})
	rig.Same(t, 1, len(m.Tables))
}
