package state

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// MaxCarriedBytes bounds the entries that one intake object carries, unless its first alone is larger.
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
	// Doubt is set on an object that holds nothing, and is never committed. It says that earlier flushes of its
	// session failed, or had batches withdrawn, so that offsets cannot be worked out from their order alone.
	Doubt bool
}

// Provenance returns that of an object about to be written, or nil before format 2. recent must end at the
// state's place, and the bucket must hold the journal up to inBucket.
func (s *State) Provenance(id ObjectID, recent Stretch, inBucket uint64) *Provenance {
	if s.Format < format.V2 {
		return nil
	}
	p := &Provenance{Place: s.Count, History: s.History, Carried: Stretch{Histories: []History{0}}}
	p.Birth, _ = s.birthOf(id.Session)
	if lacking, ok := recent.From(inBucket); ok {
		n := 0
		for bytes := 0; n < len(lacking.Entries) && (n == 0 || bytes+len(lacking.Entries[n]) <= MaxCarriedBytes); n++ {
			bytes += len(lacking.Entries[n])
		}
		p.Carried = Stretch{lacking.After, lacking.Entries[:n], lacking.Histories[:n+1]}.Clone()
	}
	return p
}

func (p *Provenance) code(c *codec) {
	codeHistory(c, &p.Birth)
	num(c, &p.Place)
	codeHistory(c, &p.History)
	flag(c, &p.Doubt)
	num(c, &p.Carried.After)
	list(c, &p.Carried.Entries, blob)
	list(c, &p.Carried.Histories, codeHistory)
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
