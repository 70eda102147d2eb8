package storage

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

func dumpCommand() *cobra.Command {
	var d dumper
	var options objectstore.Options
	cmd := &cobra.Command{
		Use:   "dump FILE-OR-URL",
		Short: "Print the batches, records or index entries of a stored object",
		Long: "Print what an intake object, a pack, a segment's log or index, an index page or a backup object holds, one thing to a line.\n" +
			"An intake object was written before its offsets were known, so there they count from 0 in each chunk.",
		Example: "  millrace segment dump --records millrace-data/bucket/intake/00000001-0000000000000001-0000000000000001\n" +
			"  millrace segment dump --json 's3://records/prod/packs/00000001-0000000000000001-000000000000002a?region=eu-west-1'",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if d.bucket, d.name, err = openObject(cmd.Context(), args[0], options); err != nil {
				return err
			}
			d.out = bufio.NewWriter(cmd.OutOrStdout())
			if err = d.dump(cmd.Context()); errors.Is(err, objectstore.ErrNotFound) {
				err = fmt.Errorf("%w: check its name; compaction may have replaced it", err)
			}
			return errors.Join(err, d.out.Flush())
		},
	}
	cmd.Flags().BoolVar(&d.records, "records", false, "print each record after its batch")
	cmd.Flags().BoolVar(&d.asJSON, "json", false, "print a JSON object on each line")
	cmd.Flags().StringVar(&options.CAFile, "store-ca", "", "PEM `file` of a CA to trust for the bucket")
	return cmd
}

// openObject opens the folder around an object as a bucket.
func openObject(ctx context.Context, where string, options objectstore.Options) (objectstore.Bucket, string, error) {
	u, err := url.Parse(where)
	if !strings.Contains(where, "://") {
		if info, err := os.Stat(where); err != nil || !info.Mode().IsRegular() {
			return nil, "", cli.Usagef("%q is not a file: name one object of the bucket, by its path or URL", where)
		}
		where, err = filepath.Abs(where)
		u = &url.URL{Scheme: "file", Path: filepath.ToSlash(where)}
	}
	if err != nil || u.Path == "" || strings.HasSuffix(u.Path, "/") {
		return nil, "", cli.Usagef("the URL names no object: write the store's URL with the object's name after its prefix")
	}
	var name string
	u.Path, name = path.Split(u.Path)
	bucket, err := objectstore.Open(ctx, u.String(), options)
	return bucket, name, err
}

type dumper struct {
	lines
	records bool
	bucket  objectstore.Bucket
	name    string
	decoder segment.Decoder
}

func (d *dumper) dump(ctx context.Context) error {
	switch suffix := segment.File(path.Ext(d.name)); {
	case suffix == segment.IndexFile || suffix == segment.TimeIndexFile || suffix == segment.TxnIndexFile:
		return d.index(ctx, suffix)
	case strings.HasSuffix(d.name, string(segment.LogFile)):
		return d.log(ctx)
	case d.name == backup.NameplateName:
		m, err := backup.Nameplate{Bucket: d.bucket, URL: "this folder"}.Require(ctx)
		if err != nil {
			return err
		}
		return d.print("marker", "format", m.Format, "cluster_id", m.ClusterID, "incarnation", m.Incarnation)
	}
	head, err := d.bucket.Get(ctx, d.name, 0, 4)
	if err != nil {
		return err
	}
	if backup.IsBackup(head) {
		return d.backup(ctx)
	}
	if state.IsPage(head) {
		return d.page(ctx)
	}
	return d.pack(ctx)
}

func (d *dumper) page(ctx context.Context) error {
	page, err := d.bucket.Get(ctx, d.name, 0, objectstore.ToEnd)
	if err != nil {
		return err
	}
	_, entries, err := state.DecodePage(page)
	for i := 0; i < len(entries) && err == nil; i++ {
		e := entries[i].Extent
		err = d.print("entry", "base", e.Base, "end", e.End, "bytes", e.Bytes, "max_timestamp", e.MaxTimestamp,
			"segments", entries[i].Segments(), "object", extent.FileNames(e.Object, entries[i].Object.Path)[0])
	}
	return err
}

func (d *dumper) pack(ctx context.Context) error {
	directory, err := segment.ReadDirectory(ctx, d.bucket, d.name)
	if err != nil {
		return err
	}
	err = d.print("directory", "written_ms", directory.WrittenMs, "topics", len(directory.Topics), "chunks", len(directory.Chunks))
	if from, damage := state.DecodeProvenance(directory.Provenance); damage != nil {
		return fmt.Errorf("%s: %w", d.name, damage)
	} else if from != nil {
		err = d.print("provenance", "place", from.Place, "history", fmt.Sprintf("%016x", from.History),
			"carried_after", from.Carried.After, "carried_entries", len(from.Carried.Entries), "doubt", from.Doubt)
	}
	names := map[[16]byte]string{}
	for _, t := range directory.Topics {
		names[t.ID] = t.Name
		err = d.print("topic", "name", t.Name, "id", fmt.Sprintf("%x", t.ID), "partitions", t.Partitions, "configs", t.Configs)
	}
	window := segment.Window{Source: d.bucket}
	for _, c := range directory.Chunks {
		var stored []byte
		if err == nil {
			stored, err = window.Get(ctx, d.name, c.Position, int64(c.Length))
		}
		if err != nil {
			return err
		}
		err = d.chunk(c, names[c.Topic], stored)
	}
	return err
}

func (d *dumper) chunk(c segment.Chunk, topic string, stored []byte) error {
	run, err := d.decoder.Decode(c.Position, stored, c.Topic, c.Partition)
	if err != nil {
		return fmt.Errorf("%s at byte %d: %w", d.name, c.Position, err)
	}
	err = d.print("chunk", "topic", topic, "partition", c.Partition, "position", c.Position, "length", c.Length, "bytes", c.Bytes, "base_offset", c.Base)
	if err != nil {
		return err
	}
	base := max(c.Base, 0)
	for numbered, err := range segment.Number(run, 0, base, base+c.Span) {
		if err == nil {
			numbered.Batch.SetBaseOffset(numbered.Base)
			err = d.batch(numbered.Batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *dumper) log(ctx context.Context) error {
	r, err := segment.OpenLog(ctx, d.bucket, d.name)
	if err != nil {
		return err
	}
	err = d.print("segment", "topic", r.Topic, "id", fmt.Sprintf("%x", r.TopicID), "partition", r.Partition,
		"base_offset", r.Base, "end_offset", r.End, "bytes", r.Bytes, "length", r.Stored, "max_timestamp", r.MaxTimestamp)
	if err != nil {
		return err
	}
	for b, err := range r.Batches(ctx, 0) {
		if err == nil {
			err = d.batch(b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *dumper) batch(b record.Batch) error {
	if err := b.CheckCRC(); err != nil {
		return fmt.Errorf("%s, offset %d: %w", d.name, b.BaseOffset(), err)
	}
	if b.Control() {
		commit, err := b.Commits()
		if err != nil {
			return err
		}
		return d.print("transaction_end", "offset", b.BaseOffset(), "commit", commit, "producer_id", b.ProducerID(),
			"producer_epoch", b.ProducerEpoch(), "timestamp", b.MaxTimestamp())
	}
	err := d.print("batch", "base_offset", b.BaseOffset(), "last_offset", b.EndOffset()-1, "records", b.Count(), "bytes", len(b),
		"codec", b.Codec().String(), "max_timestamp", b.MaxTimestamp(), "producer_id", b.ProducerID(), "producer_epoch", b.ProducerEpoch(),
		"sequence", b.BaseSequence(), "transactional", b.Transactional())
	if err != nil || !d.records {
		return err
	}
	return b.Walk(func(r record.Record) bool {
		fields := []any{"offset", r.Offset, "timestamp", r.Timestamp, "key", r.Key, "value", r.Value}
		var headers [][]any
		for key, value := range r.Headers() {
			headers = append(headers, []any{"key", key, "value", value})
		}
		if headers != nil {
			fields = append(fields, "headers", headers)
		}
		return d.print("record", fields...) == nil
	})
}

func (d *dumper) index(ctx context.Context, kind segment.File) error {
	base, err := strconv.ParseInt(strings.TrimSuffix(d.name, string(kind)), 10, 64)
	if err != nil && kind != segment.TxnIndexFile {
		return cli.Usagef("an index counts from the base offset in its name, which %q lacks: give it its old name", d.name)
	}
	data, err := d.bucket.Get(ctx, d.name, 0, objectstore.ToEnd)
	if err != nil {
		return err
	}
	switch kind {
	case segment.IndexFile:
		entries, err := segment.ParseOffsetIndex(data, base)
		return printAll(d, entries, err, func(e segment.OffsetEntry) []any { return []any{"offset", e.Offset, "position", e.Position} })
	case segment.TimeIndexFile:
		entries, err := segment.ParseTimeIndex(data, base)
		return printAll(d, entries, err, func(e segment.TimeEntry) []any { return []any{"timestamp", e.Timestamp, "offset", e.Offset} })
	}
	entries, err := segment.ParseTxnIndex(data)
	return printAll(d, entries, err, func(e segment.AbortedTxn) []any {
		return []any{"producer_id", e.ProducerID, "first_offset", e.First, "last_offset", e.Last}
	})
}

func printAll[T any](d *dumper, entries []T, err error, fields func(T) []any) error {
	if err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	for _, e := range entries {
		err = d.print("entry", fields(e)...)
	}
	return err
}

// backup names commands without their fields, which may hold credentials.
func (d *dumper) backup(ctx context.Context) error {
	data, err := d.bucket.Get(ctx, d.name, 0, objectstore.ToEnd)
	if err != nil {
		return err
	}
	b, err := backup.Decode(data)
	if err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	kind := map[backup.Kind]string{backup.Checkpoint: "checkpoint", backup.Entries: "entries", backup.Fence: "fence"}
	err = d.print("backup", "kind", kind[b.Kind], "incarnation", b.Incarnation, "checkpoint", b.Checkpoint, "count", b.Count, "written_ms", b.WrittenMs)
	if s := b.State; s != nil {
		return d.print("state", "topics", len(s.Topics), "partitions", s.PartitionCount(), "objects", len(s.Objects), "garbage", len(s.Garbage))
	}
	for _, e := range b.Entries {
		commands := make([]string, len(e.Commands))
		for i, command := range e.Commands {
			commands[i] = state.NameOf(command)
		}
		err = d.print("entry", "writer", fmt.Sprintf("%x", e.Writer), "counter", e.Counter, "time_ms", e.TimeMs, "commands", commands)
	}
	return err
}
