package state_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

func TestTheGraceIsTheClustersSetting(t *testing.T) {
	rig.Same(t, []string{state.UndoSetting, strconv.Itoa(state.DefaultUndoMs)}, []string{topicconfig.UndoGrace.ClusterName, topicconfig.UndoGrace.Default})
	m := newMachine(t)
	m.do(&state.DeleteTopic{Topic: m.topic("format 1", 1)})
	m.do(&state.RaiseFormat{To: format.V2})
	m.do(&state.AlterConfigs{Changes: []state.ConfigChange{{Name: state.UndoSetting, Value: "0"}}})
	m.do(&state.DeleteTopic{Topic: m.topic("no grace", 1)})
	rig.Same(t, 0, len(m.Deleted))
}

func TestARestoredTopicHasItsGroupsCommits(t *testing.T) {
	for _, partitions := range []int32{2, 10_000} { // the second leaves its offsets to expiry
		m := newMachine(t)
		m.do(&state.RaiseFormat{To: format.V2})
		number, producer := m.topic("t", partitions), ask(m.do, &state.InitTransactions{ID: "app", Current: state.NoProducer})
		first, id := state.PartitionID{Topic: number}, m.Topics[number].ID
		commit := func(group string, offset int64, in *state.CommitTransaction) {
			offsets := map[state.PartitionID]state.GroupOffset{}
			for index := range partitions {
				offsets[state.PartitionID{Topic: number, Index: index}] = state.GroupOffset{Offset: offset}
			}
			m.do(&state.CommitOffsets{Group: group, Claim: state.Claim{Generation: -1}, Offsets: offsets, In: in})
		}
		commit("readers", 5, nil)
		commit("app", 6, nil)
		commit("app", 7, &state.CommitTransaction{ID: "app", Producer: producer, AddsGroup: true})
		m.do(&state.ResetQueues{Group: "workers", Starts: map[state.PartitionID]int64{first: 8}})

		m.do(&state.DeleteTopic{Topic: number})
		m.do(&state.EndTransaction{ID: "app", Producer: producer, Commit: true, BumpsEpoch: true})
		for range 2 {
			m.apply((&state.ExpireOffsets{BareThrough: m.Count}).Commands(m.State, func() {})...)
		}
		m.restore()
		rig.Same(t, []int{1, 0, 0}, []int{len(m.Groups), len(m.Queues), m.PartitionCount()})

		heir := m.topic("t", 1)
		rig.Same(t, state.TopicExists, m.do(&state.RestoreTopic{ID: id, Name: "t"}).Refusal)
		rig.Same(t, "", m.do(&state.RestoreTopic{ID: id, Name: "old"}).Refusal)
		m.restore()
		rig.Same(t, []uint32{number, heir}, []uint32{m.TopicNamed("old").Number, m.TopicNamed("t").Number})
		rig.Same(t, []int64{5, 7, 8}, []int64{m.Groups["readers"].Offsets[first].Offset, m.Groups["app"].Offsets[first].Offset, m.Queues[state.QueueID{Group: "workers", Partition: first}].Start})
		rig.Same(t, int(partitions), len(m.Groups["readers"].Offsets))
		rig.Same(t, state.NotRestorable, m.do(&state.RestoreTopic{ID: id, Name: "again"}).Refusal)
	}
}

func TestALateEndOfGraceSparesATopicThatWasDeletedAgain(t *testing.T) {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	number := m.topic("t", 1)
	id := m.Topics[number].ID
	m.do(&state.DeleteTopic{Topic: number})
	late := &state.ForgetTopic{EndOfGrace: state.EndOfGrace{Through: m.Count}, Topic: number}
	m.apply(&state.RestoreTopic{ID: id, Name: "t"}, &state.DeleteTopic{Topic: number})
	rig.Same(t, state.Outdated, m.do(late).Refusal)

	// A copy that is made again has the same id, and takes its place.
	m.do(&state.CreateTopic{ID: id, Name: "t", Partitions: 1})
	rig.Same(t, []bool{true, true}, []bool{m.DeletedWithID(id) == nil, m.Reaping()})
}

func TestTheOldestDeletedTopicsGiveWay(t *testing.T) {
	m := newMachine(t)
	m.checksFrozen = false
	m.do(&state.RaiseFormat{To: format.V2})
	for i := range 3 {
		m.do(&state.DeleteTopic{Topic: m.topic(fmt.Sprint(i), state.MaxDeletedWeight*2/5)})
	}
	rig.Same(t, []uint32{2, 3}, m.DeletedTopics())
	rig.Same(t, m.Count, m.UndoCutShort.Place)
}

func TestLoginsAreCappedAndEnd(t *testing.T) {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	m.do(&state.BeginLogin{Key: state.LoginKey{1}, Login: state.Login{User: "ada", ExpiresMs: 1000}})
	m.do(&state.BeginLogin{Key: state.LoginKey{2}, Login: state.Login{User: "ended", ExpiresMs: 1}})
	for i := range byte(2 * state.MaxLoginsPerUser) {
		m.do(&state.BeginLogin{Key: state.LoginKey{3, i}, Login: state.Login{User: "greedy", ExpiresMs: 2000 + int64(i)}})
	}
	m.restore()
	rig.Same(t, []any{1 + state.MaxLoginsPerUser, "ada", ""}, []any{len(m.Logins), m.Logins[state.LoginKey{1}].User, m.Logins[state.LoginKey{3}].User})
	m.do(&state.EndLogin{Key: state.LoginKey{1}})
	rig.Same(t, state.MaxLoginsPerUser, len(m.Logins))
}
