package metadata

import (
	"bytes"
	"context"
	"errors"
	"maps"

	"github.com/millrace/millrace/metadata/state"
)

// maxReplayedBytes is a checkpoint whose state takes some 10 MiB.
const maxReplayedBytes = 2 << 20

var errRebuilt = errors.New("the state was read afresh while its checkpoint was being made")

type lastEntry struct{ counter, place uint64 }

// lastEntries is by writer.
type lastEntries map[uint64]lastEntry

func (l lastEntries) note(h state.Header, place uint64) { l[h.Writer] = lastEntry{h.Counter, place} }

func (l lastEntries) forgetThrough(place uint64) {
	maps.DeleteFunc(l, func(_ uint64, last lastEntry) bool { return last.place <= place })
}

// frozenState is a checkpoint of this agent's state.
type frozenState struct {
	state.Summary
	checkpoint []byte
	of         *state.State
	// counters holds the last entry of each writer who has one after the checkpoint before.
	counters map[uint64]uint64
}

// freeze encodes the state as it is now, while entries go on being applied to it.
func (j *Journal) freeze() frozenState {
	j.freezing.Lock()
	defer j.freezing.Unlock()
	j.mu.Lock()
	s, frozen, counters := j.state, j.state.Freeze(), map[uint64]uint64{}
	for writer, last := range j.lastEntries {
		counters[writer] = last.counter
	}
	j.mu.Unlock()

	var checkpoint []byte
	j.Walk(func(_ *state.State, pause func()) { checkpoint = frozen.Encode(pause, j.aside) })
	j.mu.Lock()
	defer j.mu.Unlock()
	frozen.Thaw()
	return frozenState{frozen.Summary, checkpoint, s, counters}
}

// checked returns a checkpoint that this agent's memory does not stand behind alone. A small one is made again from
// etcd. A large one, which would take a second copy of the state, has every entry that others have written since
// for a witness.
func (j *Journal) checked(ctx context.Context, frozen frozenState) (_ frozenState, err error) {
	if len(frozen.checkpoint) > maxReplayedBytes {
		err = j.Barrier(ctx)
		j.View(func(s *state.State) {
			if s != frozen.of {
				err = errRebuilt
			}
		})
		return frozen, err
	}
	s, err := j.etcd.snapshotAt(ctx, frozen.Count)
	if err != nil {
		return frozen, err
	}
	replayed := s.Checkpoint()
	if s.Count == frozen.Count && !bytes.Equal(replayed, frozen.checkpoint) && j.follower.mayDispute() {
		j.follower.doubt(dispute{place: s.Count, with: "the journal in etcd"})
	}
	frozen.Summary, frozen.checkpoint = s.Summary(), replayed
	return frozen, nil
}

// Checkpoint encodes the state as this agent has applied it.
func (j *Journal) Checkpoint(ctx context.Context) (state.Summary, []byte, error) {
	frozen, err := j.checked(ctx, j.freeze())
	return frozen.Summary, frozen.checkpoint, err
}
