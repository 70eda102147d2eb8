package backup

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
)

// applyCarried takes a state on from the backup, with the entries that flushes carry, as far as they go without
// a hole. It returns the wall clock of the last that it applied, or zero.
func applyCarried(s *state.State, flushes []*flush) (lastMs int64, err error) {
	carriers := slices.DeleteFunc(slices.Clone(flushes), func(f *flush) bool { return f.from == nil })
	slices.SortFunc(carriers, func(a, b *flush) int {
		return cmp.Or(cmp.Compare(a.from.Carried.After, b.from.Carried.After), a.id.Compare(b.id))
	})
	histories := map[uint64]state.History{s.Count: s.History}
	for _, f := range carriers {
		next, reaches := f.from.Carried.From(s.Count)
		if !reaches || next.After != s.Count || next.Histories[0] != s.History {
			continue
		}
		for _, raw := range next.Entries {
			entry, err := state.DecodeEntry(raw)
			if err == nil {
				_, err = s.Apply(entry)
			}
			if err != nil {
				return 0, fmt.Errorf("journal entry %d, in %s: %w", s.Count+1, extent.PackName(f.id), err)
			}
			histories[s.Count], lastMs = s.History, entry.TimeMs
		}
	}
	for _, f := range carriers {
		own, known := histories[f.from.Place]
		f.foreign = known && own != f.from.History || f.from.Place <= s.Count && s.Disowns(f.id, f.from)
	}
	return lastMs, nil
}

func carriedLuggage(flushes []*flush) map[state.LuggageKey][]byte {
	all := map[state.LuggageKey][]byte{}
	for _, f := range flushes {
		if f.from != nil && !f.foreign {
			for _, l := range f.from.Luggage {
				all[l.Key] = l.Bytes
			}
		}
	}
	return all
}
