package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// MaxCarriedBytes bounds the entries that one intake object carries, with their luggage, unless its first alone is larger.
const MaxCarriedBytes = 2 << 20

// Stretch is consecutive entries of a journal, as they were written.
type Stretch struct {
	// After is the place before the first.
	After   uint64
	Entries [][]byte
	// Histories holds the History before the first entry, and after each.
	Histories []History
}

// StretchAt returns the empty stretch at which a state stands.
func StretchAt(s *State) Stretch { return Stretch{After: s.Count, Histories: []History{s.History}} }

// End is the place of the last entry.
func (s Stretch) End() uint64 { return s.After + uint64(len(s.Entries)) }

// Add appends an entry that has just been applied to a state.
func (s *Stretch) Add(raw []byte, to *State) {
	s.Entries, s.Histories = append(s.Entries, raw), append(s.Histories, to.History)
}

// From returns the part after a place, and reports false if the stretch begins later. It shares memory with s.
func (s Stretch) From(place uint64) (Stretch, bool) {
	if place < s.After {
		return Stretch{}, false
	}
	skipped := min(place, s.End()) - s.After
	return Stretch{s.After + skipped, s.Entries[skipped:], s.Histories[skipped:]}, true
}

// Through returns the part up to a place, which must not lie before it. It shares memory with s.
func (s Stretch) Through(place uint64) Stretch {
	n := min(place, s.End()) - s.After
	return Stretch{s.After, s.Entries[:n], s.Histories[:n+1]}
}

// Clone returns a copy that does not change with s.
func (s Stretch) Clone() Stretch {
	return Stretch{s.After, slices.Clone(s.Entries), slices.Clone(s.Histories)}
}

// Provenance is what an intake object says, from format 2, of the journal that its writer followed.
type Provenance struct {
	// Birth is the History with which its session began, or zero if that is not remembered.
	Birth History
	// Place is how far the writer had applied, and History is the journal's there.
	Place   uint64
	History History
	// Carried is what it had applied and the bucket may have lacked. Recovery goes on from the backup with it.
	Carried Stretch
	// Luggage is that of the quick flushes among those entries.
	Luggage []Luggage
	// Doubt is set on an object that holds nothing, and is never committed. It says that earlier flushes of its
	// session failed, or had batches withdrawn, so that offsets cannot be worked out from their order alone.
	Doubt bool
}

// Luggage is the bytes of a quick flush.
type Luggage struct {
	Key   LuggageKey
	Bytes []byte
}

// Provenance returns that of an object about to be written, or nil before format 2. recent must end at the
// state's place, and the bucket must hold the journal up to inBucket. The caller must Load the flushes.
func (s *State) Provenance(id ObjectID, recent Stretch, inBucket uint64) (p *Provenance, flushes []RestingFlush) {
	if s.Format < format.V2 {
		return nil, nil
	}
	p = &Provenance{Place: s.Count, History: s.History, Carried: Stretch{Histories: []History{0}}}
	p.Birth, _ = s.birthOf(id.Session)
	lacking, ok := recent.From(inBucket)
	if !ok {
		return p, nil
	}
	for _, r := range s.Resting {
		first, _ := slices.BinarySearchFunc(r.Flushes, lacking.After+1, func(f RestingFlush, place uint64) int { return cmp.Compare(f.Place, place) })
		flushes = append(flushes, r.Flushes[first:]...)
	}
	place, taken, bytes := lacking.After, 0, 0
	for _, entry := range lacking.Entries {
		next := taken
		if bytes += len(entry); next < len(flushes) && flushes[next].Place == place+1 {
			bytes, next = bytes+int(flushes[next].Size), next+1
		}
		if bytes > MaxCarriedBytes && place > lacking.After {
			break
		}
		place, taken = place+1, next
	}
	p.Carried = lacking.Through(place).Clone()
	return p, flushes[:taken]
}

// Load adds the luggage of those flushes. It leaves out the entries from the first on whose luggage is lacking.
func (p *Provenance) Load(flushes []RestingFlush, luggage [][]byte) {
	for i, f := range flushes {
		if i >= len(luggage) || luggage[i] == nil {
			p.Carried = p.Carried.Through(f.Place - 1)
			return
		}
		p.Luggage = append(p.Luggage, Luggage{f.Key, luggage[i]})
	}
}

func (p *Provenance) code(c *codec) {
	codeHistory(c, &p.Birth)
	num(c, &p.Place)
	codeHistory(c, &p.History)
	flag(c, &p.Doubt)
	num(c, &p.Carried.After)
	list(c, &p.Carried.Entries, blob)
	list(c, &p.Carried.Histories, codeHistory)
	list(c, &p.Luggage, func(c *codec, l *Luggage) {
		codeLuggageKey(c, &l.Key)
		blob(c, &l.Bytes)
	})
}

// Encode returns nil for nil.
func (p *Provenance) Encode() []byte {
	var c codec
	if p != nil {
		p.code(&c)
	}
	return c.buf
}

// DecodeProvenance returns nil for no bytes.
func DecodeProvenance(raw []byte) (*Provenance, error) {
	if len(raw) == 0 {
		return nil, nil
	}
	p, c := new(Provenance), &codec{buf: raw, reading: true}
	if p.code(c); c.damaged || len(c.buf) > 0 || len(p.Carried.Histories) != len(p.Carried.Entries)+1 {
		return nil, fmt.Errorf("%w: an intake object's provenance does not parse", ErrDamaged)
	}
	return p, nil
}
