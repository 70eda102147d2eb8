package table

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
)

// The statuses of a manifest's entries.
const existing, added = 0, 1

// noDay is that of records without a timestamp.
const noDay = math.MaxInt32

type entry struct {
	Status       int32    `avro:"status"`
	Snapshot     int64    `avro:"snapshot_id"`
	Sequence     int64    `avro:"sequence_number"`
	FileSequence int64    `avro:"file_sequence_number"`
	File         dataFile `avro:"data_file"`
}

type dataFile struct {
	Content   int32  `avro:"content"`
	Path      string `avro:"file_path"`
	Format    string `avro:"file_format"`
	Partition struct {
		Day *int32 `avro:"_kafka_day"`
	} `avro:"partition"`
	Rows   int64            `avro:"record_count"`
	Bytes  int64            `avro:"file_size_in_bytes"`
	Values []figure[int64]  `avro:"value_counts"`
	Nulls  []figure[int64]  `avro:"null_value_counts"`
	NaNs   []figure[int64]  `avro:"nan_value_counts"`
	Lower  []figure[[]byte] `avro:"lower_bounds"`
	Upper  []figure[[]byte] `avro:"upper_bounds"`
	Splits []int64          `avro:"split_offsets"`

	// schemaID is known only for a draft's own.
	schemaID int
}

// figure is one column's.
type figure[T any] struct {
	ID    int32 `avro:"key"`
	Value T     `avro:"value"`
}

func (f *dataFile) day() int32 {
	if f.Partition.Day == nil {
		return noDay
	}
	return *f.Partition.Day
}

func (f *dataFile) nulls(id int32) int64 {
	for _, n := range f.Nulls {
		if n.ID == id {
			return n.Value
		}
	}
	return f.Rows
}

// manifest is a row of a manifest list.
type manifest struct {
	Path          string    `avro:"manifest_path"`
	Length        int64     `avro:"manifest_length"`
	SpecID        int32     `avro:"partition_spec_id" json:"-"`
	Content       int32     `avro:"content" json:"-"`
	Sequence      int64     `avro:"sequence_number"`
	MinSequence   int64     `avro:"min_sequence_number"`
	Snapshot      int64     `avro:"added_snapshot_id"`
	AddedFiles    int32     `avro:"added_files_count"`
	ExistingFiles int32     `avro:"existing_files_count"`
	DeletedFiles  int32     `avro:"deleted_files_count" json:"-"`
	AddedRows     int64     `avro:"added_rows_count"`
	ExistingRows  int64     `avro:"existing_rows_count"`
	DeletedRows   int64     `avro:"deleted_rows_count" json:"-"`
	Days          []daySpan `avro:"partitions"`

	// Open marks the one that each commit writes again.
	Open      bool  `avro:"-"`
	OldestDay int32 `avro:"-"`
}

type daySpan struct {
	HasNull bool    `avro:"contains_null"`
	HasNaN  bool    `avro:"contains_nan"`
	Lower   *[]byte `avro:"lower_bound"`
	Upper   *[]byte `avro:"upper_bound"`
}

// The ids are those of Iceberg's specification.
var entrySchema, manifestSchema = lazily(avroRecord("manifest_entry",
	field(0, "status", `"int"`), optional(1, "snapshot_id", `"long"`), optional(3, "sequence_number", `"long"`), optional(4, "file_sequence_number", `"long"`),
	field(2, "data_file", avroRecord("r2",
		field(134, "content", `"int"`), field(100, "file_path", `"string"`), field(101, "file_format", `"string"`),
		field(102, "partition", avroRecord("r102", optional(partitionField, partitionName, `{"type":"int","logicalType":"date"}`))),
		field(103, "record_count", `"long"`), field(104, "file_size_in_bytes", `"long"`),
		optional(109, "value_counts", byColumn(119, `"long"`)), optional(110, "null_value_counts", byColumn(121, `"long"`)), optional(137, "nan_value_counts", byColumn(138, `"long"`)),
		optional(125, "lower_bounds", byColumn(126, `"bytes"`)), optional(128, "upper_bounds", byColumn(129, `"bytes"`)),
		optional(132, "split_offsets", `{"type":"array","items":"long","element-id":133}`))),
)), lazily(avroRecord("manifest_file",
	field(500, "manifest_path", `"string"`), field(501, "manifest_length", `"long"`), field(502, "partition_spec_id", `"int"`), field(517, "content", `"int"`),
	field(515, "sequence_number", `"long"`), field(516, "min_sequence_number", `"long"`), field(503, "added_snapshot_id", `"long"`),
	field(504, "added_files_count", `"int"`), field(505, "existing_files_count", `"int"`), field(506, "deleted_files_count", `"int"`),
	field(512, "added_rows_count", `"long"`), field(513, "existing_rows_count", `"long"`), field(514, "deleted_rows_count", `"long"`),
	optional(507, "partitions", `{"type":"array","element-id":508,"items":`+avroRecord("r508",
		field(509, "contains_null", `"boolean"`), optional(518, "contains_nan", `"boolean"`), optional(510, "lower_bound", `"bytes"`), optional(511, "upper_bound", `"bytes"`))+`}`),
))

func lazily(text string) func() *avro.Schema {
	return sync.OnceValue(func() *avro.Schema { return avro.MustParse(text) })
}

func avroRecord(name string, fields ...string) string {
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(fields, ","))
}

func field(id int, name, of string) string {
	return fmt.Sprintf(`{"name":%q,"field-id":%d,"type":%s}`, name, id, of)
}

func optional(id int, name, of string) string {
	return field(id, name, `["null",`+of+`],"default":null`)
}

func byColumn(keyID int, of string) string {
	return `{"type":"array","logicalType":"map","items":` + avroRecord(fmt.Sprintf("k%d_v%d", keyID, keyID+1), field(keyID, "key", `"int"`), field(keyID+1, "value", of)) + `}`
}

func encodeAvro[Row any](schema *avro.Schema, header map[string][]byte, rows []Row) ([]byte, error) {
	var out bytes.Buffer
	header["format-version"] = []byte("2")
	w, err := ocf.NewWriter(&out, schema, ocf.WithMetadata(header), ocf.WithCodec(ocf.DeflateCodec(flate.BestSpeed))) // pyiceberg needs an extra package for snappy
	if err != nil {
		return nil, err
	}
	for i := range rows {
		err = errors.Join(err, w.Encode(&rows[i]))
	}
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func (t Table) readManifest(ctx context.Context, m manifest) (entries []entry, err error) {
	encoded, err := t.get(ctx, t.nameIn(m.Path))
	if err != nil {
		return nil, err
	}
	r, err := ocf.NewReader(bytes.NewReader(encoded))
	for err == nil {
		var e entry
		if err = r.Decode(&e); err == nil {
			e.Status, e.File.Path = existing, t.Location()+"/"+t.nameIn(e.File.Path)
			entries = append(entries, e)
		}
	}
	if !errors.Is(err, io.EOF) || len(entries) != int(m.AddedFiles+m.ExistingFiles) {
		return nil, fmt.Errorf("%s is damaged: %w", m.Path, err)
	}
	return entries, nil
}

func (d *Draft) writeManifest(ctx context.Context, entries []entry, open bool) (m manifest, err error) {
	v, schema, name := d.ledger.Version, d.schema, d.newName("metadata", "m.avro")
	encoded, err := encodeAvro(entrySchema(), map[string][]byte{
		"schema": encodeJSON(icebergSchema(schema)), "schema-id": strconv.AppendInt(nil, int64(schema.ID), 10),
		"partition-spec": encodeJSON(partitionSpec), "partition-spec-id": []byte("0"), "content": []byte("data"),
	}, entries)
	if err != nil {
		return m, err
	}
	m = manifest{Path: d.table.Location() + "/" + name, Length: int64(len(encoded)), Sequence: v.Number, MinSequence: v.Number, Snapshot: v.Nonce, Open: open, OldestDay: noDay}
	span, newest := daySpan{}, int32(math.MinInt32)
	for _, e := range entries {
		if m.MinSequence = min(m.MinSequence, e.Sequence); e.Status == added {
			m.AddedFiles, m.AddedRows = m.AddedFiles+1, m.AddedRows+e.File.Rows
		} else {
			m.ExistingFiles, m.ExistingRows = m.ExistingFiles+1, m.ExistingRows+e.File.Rows
		}
		if day := e.File.day(); day == noDay {
			span.HasNull = true
		} else {
			m.OldestDay, newest = min(m.OldestDay, day), max(newest, day)
			span.Lower, span.Upper = new(binary.LittleEndian.AppendUint32(nil, uint32(m.OldestDay))), new(binary.LittleEndian.AppendUint32(nil, uint32(newest)))
		}
	}
	m.Days = []daySpan{span}
	return m, d.table.Bucket.Put(ctx, d.table.object(name), encoded)
}

func (d *Draft) writeList(ctx context.Context, s snapshot) error {
	header := map[string][]byte{"snapshot-id": strconv.AppendInt(nil, s.Version.Nonce, 10), "sequence-number": strconv.AppendInt(nil, s.Version.Number, 10), "parent-snapshot-id": []byte("null")}
	if s.Parent != 0 {
		header["parent-snapshot-id"] = strconv.AppendInt(nil, s.Parent, 10)
	}
	encoded, err := encodeAvro(manifestSchema(), header, d.ledger.Manifests)
	if err != nil {
		return err
	}
	return d.table.Bucket.Put(ctx, d.table.object(s.List), encoded)
}
