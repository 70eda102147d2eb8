package table

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/column"
)

const (
	// Rows are written a chunk at a time, so that one file has all the columns that the chunk brings.
	chunkBytes, chunkValues = 2 << 20, 64 << 10
	// maxOpenFiles bounds the days that are written side by side. A draft is full at maxDays, or at maxNewFiles.
	maxOpenFiles, maxDays, maxNewFiles = 2, 32, 64
)

// Draft is the next version of a table. After any error it is only good for Abandon.
type Draft struct {
	// Yield, if set, is told of the bytes that have been handled, and may wait.
	Yield func(ctx context.Context, bytes int) error

	table  Table
	ledger *ledger
	totals Totals
	schema *column.Schema
	layout *layout
	// files are those that are in none of the ledger's manifests: the open one's, and the new.
	files []entry
	// replaced names what the last version refers to, and this one will not. operation is empty while nothing has changed.
	replaced  []string
	operation string
	names     int

	arena        column.Arena
	known        map[int32]*knownSchema
	pending      []pendingRow
	pendingBytes int
	days         map[int32]bool
	open         map[int32]*fileWriter
}

// Begin starts the version after one. A table whose bucket has moved gets paths that lead to where it now is.
func (t Table) Begin(ctx context.Context, after Version, nowMs int64) (d *Draft, err error) {
	var random [24]byte
	_, _ = rand.Read(random[:])
	d = &Draft{table: t, known: map[int32]*knownSchema{}, days: map[int32]bool{}, open: map[int32]*fileWriter{}, Yield: func(context.Context, int) error { return nil }}
	if after.Number == 0 {
		id := random[8:]
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		d.operation, d.ledger = "append", &ledger{UUID: fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), Location: t.Location(), Schemas: []*column.Schema{firstSchema()}}
	} else if d.ledger, err = t.ledger(ctx, after); err != nil {
		return nil, err
	} else {
		d.replaced = []string{after.ledgerName(), metadataName(after.Number)}
	}
	l := d.ledger
	l.Version, l.TimeMs = Version{after.Number + 1, int64(binary.BigEndian.Uint64(random[:])>>1) | 1}, max(nowMs, l.TimeMs+1)
	d.totals, d.schema = l.current().Totals, l.schema()
	l.expire()
	if l.Location == t.Location() {
		return d, nil
	}
	l.Location, l.Snapshots, d.operation = t.Location(), l.Snapshots[len(l.Snapshots)-1:], "replace"
	l.Snapshots[0].List, d.replaced = "", append(d.replaced, l.current().List)
	return d, d.reopen(ctx, func(manifest) bool { return true })
}

func (d *Draft) newName(folder, ending string) string {
	d.names++
	return fmt.Sprintf("%s/%s-%d%s", folder, d.ledger.Version, d.names, ending)
}

// reopen moves the files of the manifests that are picked into the draft.
func (d *Draft) reopen(ctx context.Context, picked func(manifest) bool) error {
	for _, m := range d.ledger.Manifests {
		if picked(m) {
			files, err := d.table.readManifest(ctx, m)
			if err != nil {
				return err
			}
			d.files, d.replaced = append(d.files, files...), append(d.replaced, d.table.nameIn(m.Path))
		}
	}
	d.ledger.Manifests = slices.DeleteFunc(d.ledger.Manifests, picked)
	return nil
}

func (d *Draft) evolve(next *column.Schema) {
	if next != d.schema {
		d.schema, d.layout = next, nil
	}
}

// Full reports whether it had better take no more records.
func (d *Draft) Full() bool { return len(d.days) >= maxDays || d.names >= maxNewFiles }

func (d *Draft) writePending(ctx context.Context) error {
	slices.SortStableFunc(d.pending, func(a, b pendingRow) int { return cmp.Compare(a.day, b.day) })
	for i := range d.pending {
		d.operation = "append"
		if err := d.write(ctx, d.pending[i].day, &d.pending[i].Value); err != nil {
			return err
		}
	}
	handled := d.pendingBytes
	err := d.handOver()
	clear(d.pending)
	d.pending, d.pendingBytes = d.pending[:0], 0
	d.arena.Recycle()
	return cmp.Or(err, d.Yield(ctx, handled))
}

func (d *Draft) write(ctx context.Context, day int32, row *column.Value) error {
	w := d.open[day]
	if w != nil && w.layout == d.layout {
		return w.add(row)
	}
	if w != nil || len(d.open) == maxOpenFiles {
		if w == nil {
			day := slices.Min(slices.Collect(maps.Keys(d.open)))
			w = d.open[day]
		}
		if err := d.closeFile(w); err != nil {
			return err
		}
	}
	d.open[day] = d.newFile(ctx, day)
	return d.open[day].add(row)
}

// handOver frees the rows' memory, and ends the row groups and files that are large enough.
func (d *Draft) handOver() (err error) {
	for _, w := range d.open {
		if err = w.handOver(); err == nil && w.grouped >= groupBytes/len(d.open) {
			err = w.endGroup()
		}
		if err == nil && w.object.Size() >= fileBytes {
			err = d.closeFile(w)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) closeFile(w *fileWriter) error {
	delete(d.open, w.file.day())
	file, err := w.close()
	v := d.ledger.Version
	d.totals.add(&file, 1)
	d.files = append(d.files, entry{added, v.Nonce, v.Number, v.Number, file})
	return err
}

func (d *Draft) closeFiles() error {
	for _, w := range d.open {
		if err := d.closeFile(w); err != nil {
			return err
		}
	}
	return nil
}

// Abandon frees what a draft holds that was not finished. What it has written is left to Sweep.
func (d *Draft) Abandon() {
	for _, w := range d.open {
		w.object.Abort()
	}
}

// Outcome is a finished draft.
type Outcome struct {
	Version Version
	Totals
	// TidyAtMs is when Tidy will next have something to do, retention aside, and OldestMs the end of the oldest day. Either may be MaxInt64.
	TidyAtMs, OldestMs int64
}

// Finish writes all that the version needs, short of what would show it to readers.
func (d *Draft) Finish(ctx context.Context) (o Outcome, err error) {
	l := d.ledger
	if err := cmp.Or(d.writePending(ctx), d.closeFiles()); err != nil {
		return o, err
	}
	if d.schema.Readable != l.schema().Readable {
		if err := d.rewriteUnreadable(ctx); err != nil {
			return o, err
		}
	}
	if d.operation != "" {
		if err := d.addSnapshot(ctx); err != nil {
			return o, err
		}
	}
	l.Garbage = append(l.Garbage, garbage{l.Version.Number, l.TimeMs, d.replaced})
	l.dropUnusedSchemas()
	o = Outcome{l.Version, d.totals, math.MaxInt64, math.MaxInt64}
	for _, m := range l.Manifests {
		if m.OldestDay != noDay {
			o.OldestMs = min(o.OldestMs, int64(m.OldestDay+1)*dayMs)
		}
	}
	if len(d.dueMerges()) > 0 {
		o.TidyAtMs = l.TimeMs
	} else if len(l.Snapshots) > 1 {
		o.TidyAtMs = l.current().TimeMs + keptMs
	}
	return o, d.table.Bucket.Put(ctx, d.table.object(l.Version.ledgerName()), encodeJSON(l))
}

func (d *Draft) addSnapshot(ctx context.Context) error {
	l := d.ledger
	if err := d.writeManifests(ctx); err != nil {
		return err
	}
	last := l.current()
	s := snapshot{l.Version, last.Version.Nonce, l.TimeMs, d.schema.ID, d.operation, d.newName("metadata", "l.avro"), d.totals}
	if last.List == "" { // there is none, or its paths lead to where the bucket was
		l.Snapshots = nil
	} else {
		d.replaced = append(d.replaced, last.List)
	}
	if l.Snapshots = append(l.Snapshots, s); d.schema.ID != l.schema().ID {
		l.Schemas = append(l.Schemas, d.schema)
	}
	return d.writeList(ctx, s)
}
