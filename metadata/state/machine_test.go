package state_test

import (
	"bytes"
	"testing"

	"github.com/millrace/millrace/metadata/state"
)

// machine is a state with one writer, who sends each command through its encoding.
type machine struct {
	testing.TB
	*state.State
	entries, objects uint64
	checksFrozen     bool
}

func newMachine(tb testing.TB) *machine {
	m := &machine{TB: tb, State: state.New()}
	_, m.checksFrozen = tb.(*testing.T)
	m.apply()
	return m
}

func (m *machine) encode(commands ...state.Command) []byte {
	m.entries++
	header := state.Header{Format: m.Format, Writer: 7, Counter: m.entries, Floor: m.objects, TimeMs: int64(m.entries)}
	encoded := make([][]byte, len(commands))
	for i, command := range commands {
		encoded[i], header.Format = state.EncodeCommand(command), max(header.Format, state.FormatOf(command))
	}
	return state.EncodeEntry(header, encoded...)
}

func (m *machine) applyRaw(raw []byte) []state.Result {
	entry, err := state.DecodeEntry(raw)
	if err != nil {
		m.Fatal(err)
	}
	if m.checksFrozen {
		defer m.checkFrozen(m.Checkpoint(), m.Freeze())
	}
	results, err := m.Apply(entry)
	if err != nil {
		m.Fatal(err)
	}
	return results
}

// checkFrozen finds a command that changes a row without having it kept first.
func (m *machine) checkFrozen(before []byte, frozen *state.Frozen) {
	defer frozen.Thaw()
	if !bytes.Equal(before, frozen.Encode(func() {}, func(work func()) { work() })) {
		m.Fatalf("entry %d changed a checkpoint that was frozen before it", m.Count)
	}
}

func (m *machine) apply(commands ...state.Command) []state.Result {
	return m.applyRaw(m.encode(commands...))
}

func (m *machine) do(command state.Command) state.Result { return m.apply(command)[0] }

func (m *machine) topic(name string, partitions int32) uint32 {
	id := state.TopicID{byte(m.entries), byte(m.entries >> 8), 1}
	return uint32(ask(m.do, &state.CreateTopic{ID: id, Name: name, Partitions: partitions}))
}

// flush names a new object for a Produce, as an agent does for each try.
func (m *machine) flush(p state.Produce) *state.Produce {
	m.objects++
	p.Object = state.ObjectID{Kind: state.Intake, Incarnation: 1, Session: 1, Counter: m.objects}
	return &p
}

// restore replaces the state with what its checkpoint gives.
func (m *machine) restore() {
	restored, err := state.Restore(m.Checkpoint())
	if err != nil {
		m.Fatal(err)
	}
	m.State = restored
}

// ask returns a command's answer.
func ask[T any](do func(state.Command) state.Result, command state.Asking[T]) T {
	return command.Answer(do(command))
}
