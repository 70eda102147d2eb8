package table

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/column"
)

const (
	// Files under smallBytes are merged, by the day: mergeFanIn at a time, or all once the day has been quiet for keptMs.
	smallBytes, mergeFanIn = 16 << 20, 8
	// mergedAtOnce bounds the bytes that one Tidy reads, and mergesAtOnce the files that it writes.
	mergedAtOnce, mergesAtOnce = 4 * fileBytes, 32
	// The open manifest has up to openFiles. Then half of them go to closed ones, of up to closedFiles.
	openFiles, closedFiles = 128, 1024
)

func isOpen(m manifest) bool { return m.Open }

// Tidy drops the days that ended at or before a time, and merges small files. It is for a draft that takes no records.
func (d *Draft) Tidy(ctx context.Context, dropThroughMs int64) error {
	old := func(day int32) bool { return day != noDay && int64(day+1)*dayMs <= dropThroughMs }
	open := slices.IndexFunc(d.ledger.Manifests, isOpen)
	if slices.ContainsFunc(d.ledger.Manifests, func(m manifest) bool { return old(m.OldestDay) }) {
		if err := d.reopen(ctx, func(m manifest) bool { return m.Open || old(m.OldestDay) }); err != nil {
			return err
		}
		d.operation = "delete"
		d.remove(func(e entry) bool { return old(e.File.day()) })
		return nil
	} else if open < 0 {
		return nil
	}
	files, err := d.table.readManifest(ctx, d.ledger.Manifests[open])
	merges := d.planMerges(files)
	if err != nil || len(merges) == 0 {
		return err
	}
	err = d.reopen(ctx, isOpen)
	d.operation = "replace"
	for read, i := int64(0), 0; err == nil && i < min(len(merges), mergesAtOnce) && read < mergedAtOnce; i++ {
		read += bytesOf(merges[i])
		err = d.merge(ctx, merges[i])
	}
	return err
}

func bytesOf(files []entry) (bytes int64) {
	for _, e := range files {
		bytes += e.File.Bytes
	}
	return bytes
}

func (d *Draft) remove(picked func(entry) bool) {
	d.files = slices.DeleteFunc(d.files, func(e entry) bool {
		if !picked(e) {
			return false
		}
		d.totals.add(&e.File, -1)
		d.replaced = append(d.replaced, d.table.nameIn(e.File.Path))
		return true
	})
}

func (d *Draft) dueMerges() [][]entry { return d.planMerges(d.files) }

// planMerges takes a file into a merge only with others that are three times its size together, so a row is written a few times at most.
func (d *Draft) planMerges(files []entry) (merges [][]entry) {
	small, busy := map[int32][]entry{}, map[int32]bool{}
	for _, e := range files {
		day := e.File.day()
		if busy[day] = busy[day] || e.Sequence > d.ledger.Aged; e.File.Bytes < smallBytes {
			small[day] = append(small[day], e)
		}
	}
	for _, day := range slices.Sorted(maps.Keys(small)) {
		files := small[day]
		slices.SortStableFunc(files, func(a, b entry) int { return cmp.Compare(a.File.Bytes, b.File.Bytes) })
		n, sum := 0, int64(0)
		for i, e := range files {
			if sum += e.File.Bytes; sum-e.File.Bytes >= fileBytes {
				break
			}
			if !busy[day] && i > 0 || i+1 >= mergeFanIn && 4*e.File.Bytes <= sum {
				n = i + 1
			}
		}
		if n > 0 {
			merges = append(merges, files[:n])
		}
	}
	return merges
}

// merge writes one day's files again as one, under the draft's schema.
func (d *Draft) merge(ctx context.Context, files []entry) error {
	files = slices.SortedStableFunc(slices.Values(files), func(a, b entry) int { return cmp.Compare(a.Sequence, b.Sequence) })
	for _, e := range files {
		encoded, err := d.table.get(ctx, d.table.nameIn(e.File.Path))
		if err != nil {
			return err
		}
		rows := int64(0)
		err = readRows(encoded, func(batch []column.Value) error {
			for i := range batch {
				if err := d.write(ctx, e.File.day(), &batch[i]); err != nil {
					return err
				}
			}
			rows += int64(len(batch))
			return cmp.Or(d.handOver(), d.Yield(ctx, int(4*e.File.Bytes*int64(len(batch))/e.File.Rows)))
		})
		if err == nil && rows != e.File.Rows {
			err = fmt.Errorf("it has %d rows of %d", rows, e.File.Rows)
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", e.File.Path, err)
		}
		d.remove(func(other entry) bool { return other.File.Path == e.File.Path })
	}
	return d.closeFiles()
}

// rewriteUnreadable writes again all that was written before a column of integers became one of doubles.
func (d *Draft) rewriteUnreadable(ctx context.Context) error {
	if err := d.reopen(ctx, func(manifest) bool { return true }); err != nil {
		return err
	}
	byDay := map[int32][]entry{}
	for _, e := range d.files {
		if e.Status == existing || e.File.schemaID < d.schema.Readable {
			byDay[e.File.day()], d.operation = append(byDay[e.File.day()], e), "overwrite"
		}
	}
	for _, files := range byDay {
		if err := d.merge(ctx, files); err != nil {
			return err
		}
	}
	return nil
}

// writeManifests keeps in the open one the files that may yet be merged: the small ones of the latest days.
func (d *Draft) writeManifests(ctx context.Context) error {
	if err := d.reopen(ctx, isOpen); err != nil {
		return err
	}
	l, settled := d.ledger, []entry{}
	if len(d.files) > openFiles {
		slices.SortStableFunc(d.files, func(a, b entry) int {
			return cmp.Or(cmp.Compare(min(a.File.Bytes/smallBytes, 1), min(b.File.Bytes/smallBytes, 1)), cmp.Compare(b.Sequence, a.Sequence))
		})
		kept := slices.Clone(d.files[:openFiles/2])
		d.files = d.files[openFiles/2:]
		if err := d.reopen(ctx, func(m manifest) bool { return m.AddedFiles+m.ExistingFiles <= closedFiles-openFiles }); err != nil {
			return err
		}
		settled, d.files = d.files, kept
		slices.SortStableFunc(settled, func(a, b entry) int { return cmp.Compare(a.File.day(), b.File.day()) })
	}
	write := func(files []entry, open bool) error {
		m, err := d.writeManifest(ctx, files, open)
		l.Manifests = append(l.Manifests, m)
		return err
	}
	for some := range slices.Chunk(settled, closedFiles) {
		if err := write(some, false); err != nil {
			return err
		}
	}
	if len(d.files) == 0 {
		return nil
	}
	return write(d.files, true)
}
