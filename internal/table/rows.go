package table

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/column"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/internal/topicconfig"
)

const (
	dayMs = 24 * 3_600_000
	// lastMs ends the year 9999. A later timestamp is taken for none, since readers cannot show it.
	lastMs = 253_402_300_799_999
	// maxErrorBytes cuts a reason short.
	maxErrorBytes = 500
	// maxHeaders bounds those of one row. The rest are left out, and the row says so.
	maxHeaders = 10_000
	// rewritableBytes is the size of table up to which a column of integers is written again as one of doubles.
	rewritableBytes = 256 << 20

	timestampID, errorID = 4, 11
)

func firstSchema() *column.Schema {
	of := func(id int, name string, kind column.Kind, required bool, fields ...*column.Type) *column.Type {
		return &column.Type{ID: id, Name: name, Kind: kind, Required: required, Fields: fields}
	}
	return &column.Schema{LastID: 12, Root: of(0, "", column.Struct, true, of(1, column.Reserved, column.Struct, true,
		of(2, "partition", column.Int, true), of(3, "offset", column.Long, true), of(timestampID, "timestamp", column.TimestampTZ, false), of(5, "key", column.Binary, false),
		of(6, "headers", column.List, true, of(7, "element", column.Struct, true, of(8, "key", column.String, true), of(9, "value", column.Binary, false))),
		of(10, "value", column.Binary, false), of(errorID, "error", column.String, false), of(12, "tombstone", column.Boolean, true),
	))}
}

// ErrNoSchema is what Source.Schema wraps for an id that will never have one. Any other error stops the draft.
var ErrNoSchema = errors.New("the registry cannot give it")

// Source says how records are read.
type Source struct {
	// Mode is a value of the setting topicconfig.Table.
	Mode   string
	Schema func(ctx context.Context, id int32) (*schema.Schema, error)
}

// pendingRow waits until its chunk's schema is known.
type pendingRow struct {
	day int32
	column.Value
}

// Add makes a row of a record, whatever that holds.
func (d *Draft) Add(ctx context.Context, from Source, partition int32, r record.Record) error {
	d.arena.Begin()
	raw := bytes.Clone(r.Value)
	row, misfit, err := d.decode(ctx, from, raw)
	if err != nil {
		return err
	}
	if misfit == nil && from.Mode != topicconfig.TableRaw {
		raw = nil
	} else {
		row = column.Value{Kind: column.Struct}
	}
	d.arena.Begin()
	headers, cut := d.headersOf(r)
	stamp, day, reason := column.Null, int32(noDay), column.Null
	if r.Timestamp >= 0 && r.Timestamp <= lastMs {
		stamp, day = column.Value{Kind: column.TimestampTZ, Int: r.Timestamp * 1000}, int32(r.Timestamp/dayMs)
	}
	if misfit = cmp.Or(misfit, cut); misfit != nil {
		text := misfit.Error()
		reason = column.Value{Kind: column.String, Bytes: []byte(strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], ""))}
	}
	about := d.structOf(column.Value{Kind: column.Int, Int: int64(partition)}, column.Value{Kind: column.Long, Int: r.Offset}, stamp,
		d.binary(bytes.Clone(r.Key)), headers, d.binary(raw), reason, column.OfBool(r.Value == nil))
	mark := d.arena.Mark()
	for _, item := range row.Items {
		_ = d.arena.Push(item) // they have been counted once
	}
	_ = d.arena.Push(about)
	d.pending, d.pendingBytes = append(d.pending, pendingRow{day, d.arena.Pop(column.Struct, mark)}), d.pendingBytes+len(r.Value)
	if d.days[day] = true; d.pendingBytes < chunkBytes && d.arena.Count < chunkValues {
		return nil
	}
	return d.writePending(ctx)
}

func (d *Draft) binary(data []byte) column.Value {
	d.pendingBytes += len(data)
	return column.Value{Kind: column.Binary, Null: data == nil, Bytes: data}
}

// structOf takes a value for each field, in order.
func (d *Draft) structOf(fields ...column.Value) column.Value {
	for i := range fields {
		fields[i].Column = int32(i)
	}
	return d.arena.Of(column.Struct, fields...)
}

func (d *Draft) headersOf(r record.Record) (headers column.Value, cut error) {
	mark := d.arena.Mark()
	for key, value := range r.Headers() {
		if d.arena.Mark()-mark == maxHeaders {
			cut = fmt.Errorf("its headers after the first %d are left out", maxHeaders)
			break
		}
		name := d.binary(append([]byte{}, bytes.ToValidUTF8(key, []byte("\ufffd"))...))
		_ = d.arena.Push(d.structOf(name, d.binary(bytes.Clone(value))))
	}
	return d.arena.Pop(column.List, mark), cut
}

// decode returns a struct that fits the draft's schema, or why there is none.
func (d *Draft) decode(ctx context.Context, from Source, value []byte) (row column.Value, misfit, err error) {
	mayRewrite := d.totals.Bytes < rewritableBytes
	switch id, payload, hasID := schema.Split(value); {
	case value == nil || from.Mode == topicconfig.TableRaw:
		return column.Value{Kind: column.Struct}, nil, nil
	case from.Mode == topicconfig.TableJSON:
		if row, misfit = column.ParseJSON(bytes.TrimPrefix(value, []byte("\ufeff")), &d.arena); misfit == nil && row.Kind != column.Struct {
			misfit = errors.New("it is not a JSON object")
		}
	case !hasID:
		misfit = errors.New("it has no schema's id")
	default:
		known, err := d.schemaWith(ctx, from, id)
		if err != nil || known.Schema == nil {
			return row, fmt.Errorf("schema %d: %w", id, ErrNoSchema), err
		}
		if row, misfit = known.Row(payload, &d.arena); misfit != nil {
			return row, fmt.Errorf("under schema %d, %w", id, misfit), nil
		}
		if position := known.Position(payload); !slices.Contains(known.declared, string(position)) {
			known.declared = append(known.declared, string(position))
			d.evolve(d.schema.Declare(asRow(known.Sample(payload)), mayRewrite))
		}
		row = asRow(row)
	}
	if misfit != nil {
		return row, misfit, nil
	}
	next, misfit := d.schema.Fit(&row, mayRewrite)
	d.evolve(next)
	return row, misfit, nil
}

// asRow gives a value that is no record a column of its own.
func asRow(v column.Value) column.Value {
	if v.Kind == column.Struct {
		return v
	}
	return column.Value{Kind: column.Struct, Items: []column.Value{v.Named("value")}}
}

// knownSchema is nil for an id without one. declared lists the messages whose columns have been made.
type knownSchema struct {
	*schema.Schema
	declared []string
}

// maxKnownSchemas bounds a draft's memory of ids, since any bytes may look like one.
const maxKnownSchemas = 100

func (d *Draft) schemaWith(ctx context.Context, from Source, id int32) (*knownSchema, error) {
	if known := d.known[id]; known != nil {
		return known, nil
	}
	parsed, err := from.Schema(ctx, id)
	if err != nil && !errors.Is(err, ErrNoSchema) {
		return nil, err
	}
	if len(d.known) >= maxKnownSchemas {
		clear(d.known)
	}
	d.known[id] = &knownSchema{Schema: parsed}
	return d.known[id], nil
}
