package compaction

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// sortFanIn is how many piles of one size are merged into a larger one. Each holds a page in memory meanwhile.
	sortFanIn = 32
	// pageSightings makes a page, which is one GET, 192 KiB.
	pageSightings = 8 << 10
	sightingBytes = 24
)

// sighting is a key at an offset.
type sighting struct {
	key    keyDigest
	offset int64
}

func (s sighting) compare(other sighting) int {
	if s.key[0] != other.key[0] {
		return cmp.Compare(s.key[0], other.key[0])
	}
	return cmp.Or(cmp.Compare(s.key[1], other.key[1]), cmp.Compare(s.offset, other.offset))
}

// sorter orders more sightings than fit in memory, through piles in the bucket. A pile is named as a pack, but never
// enters the state, so that the sweep takes those that a crash leaves.
type sorter struct {
	worker *Worker
	// piles go from large to small.
	piles []*pile
}

// pile is sorted sightings, in pages that each end in a checksum, and then an empty directory.
type pile struct {
	name         string
	finish       func()
	count, level int
}

func (p *pile) checksum(page []byte, first int) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(fmt.Append(nil, p.name, first)), crc32.IEEETable, page)
}

// add sorts sightings and puts them away.
func (s *sorter) add(ctx context.Context, some []sighting) error {
	slices.SortFunc(some, sighting.compare)
	err := s.write(ctx, &merger{ctx: ctx, cursors: []cursor{{page: some}}}, 0)
	for n := len(s.piles); err == nil && n >= sortFanIn && s.piles[n-sortFanIn].level == s.piles[n-1].level; n = len(s.piles) {
		merged := s.piles[n-sortFanIn:]
		if err = s.write(ctx, s.merge(ctx, merged), merged[0].level+1); err == nil {
			s.discard(ctx, n-sortFanIn, n)
		}
	}
	return err
}

func (s *sorter) write(ctx context.Context, from *merger, level int) error {
	id, finish, err := s.worker.journal.NewObject(ctx, state.Pack)
	if err != nil {
		return err
	}
	p := &pile{name: extent.PackName(id), finish: finish, level: level}
	s.piles = append(s.piles, p)
	out := objectstore.NewWriter(ctx, s.worker.bucket, p.name)
	defer out.Abort()
	var page []byte
	for from.more() {
		first := p.count
		for page = page[:0]; p.count < first+pageSightings && from.more(); p.count++ {
			next := from.take()
			for _, word := range [...]uint64{next.key[0], next.key[1], uint64(next.offset)} {
				page = binary.BigEndian.AppendUint64(page, word)
			}
		}
		page = binary.BigEndian.AppendUint32(page, p.checksum(page, first))
		if _, err := out.Write(page); err != nil {
			return err
		}
	}
	if _, err := out.Write(segment.AppendDirectory(nil, segment.Directory{WrittenMs: s.worker.nowMs()})); err != nil || from.err != nil {
		return cmp.Or(from.err, err)
	}
	return out.Close()
}

// discard deletes some of the piles. What it cannot is left to the sweep.
func (s *sorter) discard(ctx context.Context, from, to int) {
	var names []string
	for _, p := range s.piles[from:to] {
		names = append(names, p.name)
		defer p.finish()
	}
	if s.piles = slices.Delete(s.piles, from, to); len(names) > 0 {
		_ = s.worker.bucket.Delete(ctx, names...)
	}
}

func (s *sorter) close(ctx context.Context) { s.discard(ctx, 0, len(s.piles)) }

// merger reads piles as one.
type merger struct {
	ctx    context.Context
	bucket objectstore.Bucket
	// cursors is ordered by their next sightings.
	cursors []cursor
	// err ends the sightings early.
	err error
}

// cursor is what is left of a pile: a page that never changes, and all from the sighting numbered next.
type cursor struct {
	pile *pile
	page []sighting
	next int
}

func (s *sorter) merge(ctx context.Context, piles []*pile) *merger {
	m := &merger{ctx: ctx, bucket: s.worker.bucket}
	for _, p := range piles {
		m.cursors = slices.Insert(m.cursors, 0, cursor{pile: p})
		m.settle()
	}
	return m
}

// fork returns a merger that goes on from here without changing m.
func (m *merger) fork() *merger {
	forked := *m
	forked.cursors = slices.Clone(m.cursors)
	return &forked
}

func (m *merger) more() bool { return m.err == nil && len(m.cursors) > 0 && len(m.cursors[0].page) > 0 }

func (m *merger) peek() sighting { return m.cursors[0].page[0] }

func (m *merger) take() sighting {
	next := m.peek()
	m.cursors[0].page = m.cursors[0].page[1:]
	m.settle()
	return next
}

// settle puts the first cursor in its place, or drops it at its end.
func (m *merger) settle() {
	c, others := m.cursors[0], m.cursors[1:]
	if len(c.page) == 0 && c.pile != nil && c.next < c.pile.count && m.err == nil {
		c.page, m.err = m.readPage(c.pile, c.next)
		c.next += len(c.page)
	}
	if len(c.page) == 0 {
		m.cursors = others
		return
	}
	at, _ := slices.BinarySearchFunc(others, c.page[0], func(other cursor, s sighting) int { return other.page[0].compare(s) })
	copy(m.cursors, others[:at])
	m.cursors[at] = c
}

func (m *merger) readPage(p *pile, first int) ([]sighting, error) {
	page := make([]sighting, min(pageSightings, p.count-first))
	size := len(page) * sightingBytes
	data, err := m.bucket.Get(m.ctx, p.name, int64(first*sightingBytes+first/pageSightings*crc32.Size), int64(size+crc32.Size))
	if err != nil {
		return nil, fmt.Errorf("read sorted keys back: %w", err)
	}
	if len(data) != size+crc32.Size || binary.BigEndian.Uint32(data[size:]) != p.checksum(data[:size], first) {
		return nil, fmt.Errorf("the store gave back other bytes of %s than were written", p.name)
	}
	for i := range page {
		word := func(n int) uint64 { return binary.BigEndian.Uint64(data[i*sightingBytes+8*n:]) }
		page[i] = sighting{keyDigest{word(0), word(1)}, int64(word(2))}
	}
	return page, nil
}
