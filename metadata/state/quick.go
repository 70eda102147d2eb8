package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// A quick flush's bytes, its luggage, go into etcd with its entry. The state lays them end to end in a spool, an
// object that does not exist yet, so extents point at once to where the bytes will lie. The backup closes the
// spool, stores it, and only then copies the entries; until it releases the spool, that is resting.

const (
	// MaxRestingRecords caps the records in resting spools. So a recovery knows how many offsets it may not know of.
	MaxRestingRecords = 1 << 20
	// maxRestingFlushes is about 3 MiB of each agent's memory.
	maxRestingFlushes = 1 << 16
	// A spool closes at either of these, which bounds the memory that storing it takes.
	spoolBytes   = 8 << 20
	spoolFlushes = 8192
)

// LuggageKey names the entry that a flush's luggage came with.
type LuggageKey struct{ Writer, Counter uint64 }

func codeLuggageKey(c *codec, k *LuggageKey) {
	fixed64(c, &k.Writer)
	num(c, &k.Counter)
}

// RestingFlush is a quick flush whose luggage is in etcd.
type RestingFlush struct {
	Key   LuggageKey
	Place uint64
	// The first Length of its Size bytes are chunks, which lie at Position in the spool. Length is zero if it was diverted.
	Position, Length, Size int64
}

// RestingSpool is a spool that has not been released. It has at least one flush.
type RestingSpool struct {
	ID      ObjectID
	Flushes []RestingFlush
	Closed  bool
	// Records and Bytes add up its flushes' records and luggage.
	Records, Bytes int64
}

// Last returns its last flush.
func (r *RestingSpool) Last() RestingFlush { return r.Flushes[len(r.Flushes)-1] }

// ChunkBytes is where its directory begins, if it gets no more flushes.
func (r *RestingSpool) ChunkBytes() int64 { return r.Last().Position + r.Last().Length }

type quickState struct {
	// Resting is oldest first. Only the last may be open.
	Resting []*RestingSpool
	// Quick holds the topics that take quick flushes, with the place from which they do.
	Quick map[uint32]uint64
	// reconfigured is the place of the last change to settings or to a topic's partitions.
	reconfigured uint64
	shortenedState
}

func newQuickState() quickState {
	return quickState{Quick: map[uint32]uint64{}, shortenedState: newShortenedState()}
}

func (s *State) codeQuick(c *codec) {
	table(c, &s.Quick, num, num)
	num(c, &s.reconfigured)
	s.codeShortened(c)
	list(c, &s.Resting, pointed(func(c *codec, r *RestingSpool) {
		codeObjectID(c, &r.ID)
		flag(c, &r.Closed)
		num(c, &r.Records)
		num(c, &r.Bytes)
		list(c, &r.Flushes, func(c *codec, f *RestingFlush) {
			codeLuggageKey(c, &f.Key)
			num(c, &f.Place)
			num(c, &f.Position)
			num(c, &f.Length)
			num(c, &f.Size)
		})
		c.damaged = c.damaged || len(r.Flushes) == 0 || s.Objects[r.ID] == nil
	}))
}

// RestingSpool returns nil for an object that is in the bucket.
func (s *State) RestingSpool(id ObjectID) *RestingSpool {
	if id.Kind == Spool {
		for _, r := range s.Resting {
			if r.ID == id {
				return r
			}
		}
	}
	return nil
}

// RestingFlushOf returns the flush that an extent lies in, or the zero one if it is in the bucket.
func (s *State) RestingFlushOf(e Extent) RestingFlush {
	r := s.RestingSpool(e.Object)
	if r == nil {
		return RestingFlush{}
	}
	at, _ := slices.BinarySearchFunc(r.Flushes, e.Position, func(f RestingFlush, position int64) int { return cmp.Compare(f.Position+f.Length-1, position) })
	return r.Flushes[at]
}

// RestingTotals adds up the resting spools.
func (s *State) RestingTotals() (flushes int, records, bytes int64) {
	for _, r := range s.Resting {
		flushes, records, bytes = flushes+len(r.Flushes), records+r.Records, bytes+r.Bytes
	}
	return flushes, records, bytes
}

// HasRoomToRest reports whether one more flush of that many records would be taken.
func (s *State) HasRoomToRest(records int64) bool {
	flushes, resting, _ := s.RestingTotals()
	return flushes < maxRestingFlushes && resting+records <= MaxRestingRecords
}

// takesQuick waits for the bucket to know that the topic does, since a recovery must.
func (s *State) takesQuick(topic uint32) bool {
	since, allowed := s.Quick[topic]
	return allowed && since <= s.shownThrough
}

// reconfigure ends quick flushes for a topic, or for all if that is zero, until an agent asks again.
func (s *State) reconfigure(topic uint32) {
	if s.Format < format.V2 {
		return
	}
	s.reconfigured = s.Count
	maps.DeleteFunc(s.Quick, func(number uint32, _ uint64) bool { return topic == 0 || number == topic })
}

// AllowQuick lets topics take quick flushes, until their settings or partitions or the cluster's defaults next change.
type AllowQuick struct {
	Topics []uint32
	// Seen is a place that the agent had applied when it found them to be quick.
	Seen uint64
}

func (*AllowQuick) kind() commandKind { return kindAllowQuick }

func (a *AllowQuick) code(c *codec) {
	list(c, &a.Topics, num)
	num(c, &a.Seen)
}

func (a *AllowQuick) apply(s *State) Result {
	if s.reconfigured > a.Seen {
		return refuse(Outdated)
	}
	for _, topic := range a.Topics {
		if s.Topics[topic] != nil && s.Quick[topic] == 0 {
			s.Quick[topic] = s.Count
		}
	}
	return Result{}
}

// ProduceQuick is Produce for a flush that is its entry's luggage. An entry holds one at most. Either it is
// taken, or each of its batches is refused as Diverted.
type ProduceQuick struct {
	answers[[]Written]
	// Flush has no Object. The first Length of its Size bytes are chunks.
	Flush  Produce
	Length int64
}

func (*ProduceQuick) kind() commandKind { return kindProduceQuick }

func (q *ProduceQuick) code(c *codec) {
	q.Flush.code(c)
	num(c, &q.Length)
}

func (q *ProduceQuick) apply(s *State) Result {
	p, allowed, batches, records := &q.Flush, true, 0, int64(0)
	for _, run := range p.Runs {
		allowed, batches = allowed && s.takesQuick(run.Partition.Topic), batches+len(run.Batches)
		for _, b := range run.Batches {
			records += int64(b.Records)
		}
	}
	if !allowed || !s.HasRoomToRest(records) {
		s.rest(0, p.Size, 0) // so that its luggage is deleted
		return q.answer(slices.Repeat([]Written{{Refusal: Diverted}}, batches))
	}
	var position int64
	p.Object, position = s.rest(q.Length, p.Size, records)
	parts := make([]Written, 0, batches)
	for _, run := range p.Runs {
		run.Position += position
		parts = p.applyRun(s, &run, parts)
	}
	return q.answer(parts)
}

// rest adds the entry's luggage to the open spool, which is named after the place of its first.
func (s *State) rest(length, size, records int64) (spool ObjectID, position int64) {
	if n := len(s.Resting); n > 0 && !s.Resting[n-1].Closed {
		position = s.Resting[n-1].ChunkBytes()
	} else {
		id := ObjectID{Kind: Spool, Incarnation: s.Incarnation, Session: s.Count}
		s.Resting = append(s.Resting, &RestingSpool{ID: id})
		s.addObject(id, s.newObject(0))
	}
	r := s.Resting[len(s.Resting)-1]
	r.Flushes = append(r.Flushes, RestingFlush{LuggageKey{s.writerID, s.writer.Counter}, s.Count, position, length, size})
	r.Records, r.Bytes = r.Records+records, r.Bytes+size
	r.Closed = r.Bytes >= spoolBytes || len(r.Flushes) >= spoolFlushes
	o := s.resize(r.ID, r.ChunkBytes())
	o.NewestMs = max(o.NewestMs, s.nowMs)
	return r.ID, position
}

// CloseSpool makes later flushes go to another.
type CloseSpool struct{ Spool ObjectID }

func (*CloseSpool) kind() commandKind { return kindCloseSpool }

func (x *CloseSpool) code(c *codec) { codeObjectID(c, &x.Spool) }

func (x *CloseSpool) apply(s *State) Result {
	if r := s.RestingSpool(x.Spool); r != nil {
		r.Closed = true
	}
	return Result{}
}

// ReleaseSpool says that the bucket has a closed spool and its flushes' entries, and that their luggage is deleted.
type ReleaseSpool struct {
	Spool ObjectID
	Size  int64
}

func (*ReleaseSpool) kind() commandKind { return kindReleaseSpool }

func (x *ReleaseSpool) code(c *codec) {
	codeObjectID(c, &x.Spool)
	num(c, &x.Size)
}

func (x *ReleaseSpool) apply(s *State) Result {
	if r := s.RestingSpool(x.Spool); r == nil || !r.Closed {
		return refuse(Outdated)
	}
	s.releaseSpool(x.Spool, x.Size)
	return Result{}
}

func (s *State) releaseSpool(id ObjectID, size int64) {
	s.Resting = slices.DeleteFunc(s.Resting, func(r *RestingSpool) bool { return r.ID == id })
	s.resize(id, size).Place = s.Count
	s.settle(id)
}
