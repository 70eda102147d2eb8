package state

import (
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// A checkpoint is encoded from the live state while entries go on being applied. Freeze encodes what is small, and
// leaves the large tables for later. Until their turn comes, a command that is about to change a row first has it encoded.

// Frozen is a checkpoint that is being made, of the state as it was at Freeze.
type Frozen struct {
	Summary
	// sections holds the pieces of each that the format has.
	sections   []frozenSection
	partitions keptRows
	// release ends the keeping of rows.
	release []func()
}

// Summary is what is known of a checkpoint without decoding it.
type Summary struct {
	Format      format.Version
	Incarnation uint32
	Count       uint64
	Digest      Digest
	History     History
	// Resting is set if a spool was.
	Resting bool
}

// Summary describes the state as it is now.
func (s *State) Summary() Summary {
	return Summary{s.Format, s.Incarnation, s.Count, s.Digest, s.History, len(s.Resting) > 0}
}

// spareBytes is room for nearly any row, so that the checkpoint need not be moved while the state is held.
const spareBytes = 64 << 10

// piece writes a part of a checkpoint.
type piece func(*codec)

type frozenSection struct {
	tag    uint8
	pieces []piece
}

// Freeze begins a checkpoint, of which there may be one at a time. Like Apply, it and Thaw change the state.
func (s *State) Freeze() *Frozen {
	f := &Frozen{Summary: s.Summary()}
	for _, part := range sections {
		if part.from <= s.Format {
			f.sections = append(f.sections, frozenSection{tag: part.tag})
			c := &codec{first: s.Format == format.V1, frozen: f}
			part.code(s, c)
			c.later(func(*codec) {})
		}
	}
	return f
}

// Encode gives what Checkpoint would have given at Freeze. It only reads the state. Entries may be applied whenever it
// calls pause, which is after each row, and during the work that it puts aside, which does not look at the state.
func (f *Frozen) Encode(pause func(), aside func(work func())) (checkpoint []byte) {
	c := beginCheckpoint(f.Format)
	c.aside, c.pause = aside, func() {
		if pause(); cap(c.buf)-len(c.buf) < spareBytes {
			aside(func() { c.buf = slices.Grow(c.buf, len(c.buf)/2+2*spareBytes) })
		}
	}
	for _, part := range f.sections {
		c.section(part.tag, func(c *codec) {
			for _, write := range part.pieces {
				c.pause()
				write(c)
			}
		})
	}
	aside(func() { checkpoint = c.seal() })
	return checkpoint
}

// Thaw must follow Freeze.
func (f *Frozen) Thaw() {
	for _, release := range f.release {
		release()
	}
}

// later adds a piece after what has been coded so far.
func (c *codec) later(write piece) {
	section := &c.frozen.sections[len(c.frozen.sections)-1]
	section.pieces, c.buf = append(section.pieces, verbatim(c.buf), write), nil
}

func verbatim(encoded []byte) piece {
	return func(c *codec) { c.buf = append(c.buf, encoded...) }
}

// encodedNow returns a piece that writes a value as it is now.
func encodedNow[V any](first bool, v V, value func(*codec, *V)) piece {
	c := &codec{first: first}
	value(c, &v)
	return verbatim(c.buf)
}

// keeper belongs to one large table. Whoever adds, changes or removes a row calls willChange first.
type keeper[K comparable] struct{ keep func(K) }

func (k *keeper[K]) willChange(key K) {
	if k.keep != nil {
		k.keep(key)
	}
}

func (k *keeper[K]) keepFor(f *Frozen, keep func(K)) {
	k.keep, f.release = keep, append(f.release, func() { k.keep = nil })
}

// largeTable is tableBy for a map that takes too long to encode in one go.
func largeTable[K comparable, V any](c *codec, m *map[K]V, k *keeper[K], order func(K, K) int, key func(*codec, *K), value func(*codec, *V)) {
	first := c.first
	largeTableOf(c, m, k, order, key, value, func(v V) piece { return encodedNow(first, v, value) })
}

// largeTableOf is largeTable for rows that are kept in a way of their own.
func largeTableOf[K comparable, V any](c *codec, m *map[K]V, k *keeper[K], order func(K, K) int, key func(*codec, *K), value func(*codec, *V), keep func(V) piece) {
	if c.frozen == nil {
		tableBy(c, m, order, key, value)
		return
	}
	kept := map[K]piece{} // nil for a row that was absent
	var written *K
	k.keepFor(c.frozen, func(key K) {
		if _, known := kept[key]; known || written != nil && order(key, *written) <= 0 {
			return
		}
		if kept[key] = nil; hasKey(*m, key) {
			kept[key] = keep((*m)[key])
		}
	})
	size := len(*m)
	c.later(func(c *codec) {
		var keys []K
		c.aside(func() { keys = make([]K, 0, size+size/8) })
		for key := range *m {
			if !hasKey(kept, key) {
				keys = append(keys, key)
			}
			c.pause()
		}
		for key, row := range kept {
			if row != nil {
				keys = append(keys, key)
			}
			c.pause()
		}
		c.aside(func() { slices.SortFunc(keys, order) })
		c.length(size)
		for i := range keys {
			if i > 0 && keys[i] == keys[i-1] {
				continue // it changed between the two loops
			}
			key(c, &keys[i])
			row, changed := kept[keys[i]]
			delete(kept, keys[i])
			if written = &keys[i]; changed {
				row(c)
			} else {
				v := (*m)[keys[i]]
				value(c, &v)
			}
			c.pause()
		}
	})
}

func hasKey[K comparable, V any](m map[K]V, key K) bool {
	_, has := m[key]
	return has
}
