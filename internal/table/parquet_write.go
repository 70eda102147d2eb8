package table

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/thrift"

	"github.com/millrace/millrace/internal/column"
	"github.com/millrace/millrace/objectstore"
)

const (
	// A row group ends at groupBytes before compression, and a file at fileBytes after it.
	groupBytes, fileBytes = 16 << 20, 64 << 20
	// pagesBytes is shared among the columns for the pages that they are filling.
	pagesBytes = 4 << 20
	// heldValues is how many wait before they are handed to their columns.
	heldValues = 16 << 10
	// schemaKey names the footer's copy of the schema, by which a merge reads the file.
	schemaKey = "millrace.schema"
)

var (
	codec = &zstd.Codec{Level: zstd.SpeedFastest}
	// Each column holds at least one of its chunks.
	pagePool = parquet.NewChunkBufferPool(4 << 10)
)

// fileWriter writes one day's rows under one schema.
type fileWriter struct {
	*layout
	file   dataFile
	object *objectstore.Writer
	// out writes to sink, which is the object until the footer is due.
	out  *parquet.GenericWriter[any]
	sink struct{ io.Writer }
	// held and bounds are by leaf.
	held   [][]parquet.Value
	bounds []bounds
	// waiting counts what is held, and grouped the bytes of the row group.
	waiting, grouped int
}

func (d *Draft) newFile(ctx context.Context, day int32) *fileWriter {
	if d.layout == nil {
		d.layout = layOut(d.schema)
	}
	w, folder := &fileWriter{layout: d.layout, file: dataFile{Format: "PARQUET", schemaID: d.schema.ID}}, "undated"
	if day != noDay {
		w.file.Partition.Day, folder = &day, time.UnixMilli(int64(day)*dayMs).UTC().Format(time.DateOnly)
	}
	name := d.newName("data/"+folder, "d.parquet")
	options := []parquet.WriterOption{
		w.parquet, parquet.Compression(codec), parquet.DataPageVersion(1), parquet.DataPageStatistics(false), parquet.WriteBufferSize(0), parquet.ColumnPageBuffers(pagePool),
		parquet.PageBufferSize(min(pagesBytes/len(w.leaves), 128<<10)), parquet.KeyValueMetadata(schemaKey, string(encodeJSON(d.schema))),
	}
	for _, l := range w.leaves {
		if l.Kind == column.String || l.Kind == column.Binary || l.Kind == column.Float || l.Kind == column.Double { // they may be huge, or NaN
			options = append(options, parquet.SkipPageBounds(l.path...))
		}
	}
	w.file.Path, w.object = d.table.Location()+"/"+name, objectstore.NewWriter(ctx, d.table.Bucket, d.table.object(name))
	w.sink.Writer = w.object
	w.out, w.held, w.bounds = parquet.NewGenericWriter[any](&w.sink, options...), make([][]parquet.Value, len(w.leaves)), make([]bounds, len(w.leaves))
	return w
}

// add takes a row that fits the schema. Its memory is in use until the next handOver.
func (w *fileWriter) add(row *column.Value) error {
	w.put(w.root, row, 0, 0, 0)
	if w.file.Rows++; w.waiting >= heldValues {
		return w.handOver()
	}
	return nil
}

// put splits a value into its leaves, with Parquet's levels. lists counts those that it lies in.
func (w *fileWriter) put(n *node, v *column.Value, repetition, definition, lists int) {
	if v != nil && !v.Null && !n.Required {
		definition++
	}
	switch {
	case v == nil || v.Null || n.Kind > column.Struct && len(v.Items) == 0:
		for i := n.first; i < n.end; i++ {
			w.held[i], w.bounds[i].nulls = append(w.held[i], parquet.Value{}.Level(repetition, definition, i)), w.bounds[i].nulls+1
		}
		w.waiting, w.grouped = w.waiting+n.end-n.first, w.grouped+n.end-n.first
	case n.Kind == column.Struct:
		clear(n.slots)
		for i := range v.Items {
			if item := &v.Items[i]; item.Column >= 0 {
				n.slots[item.Column] = item
			}
		}
		for i, child := range n.children {
			w.put(child, n.slots[i], repetition, definition, lists)
		}
	case n.Kind.Nested():
		for i := range v.Items {
			if n.Kind == column.Map {
				w.put(n.children[0], &column.Value{Kind: column.String, Bytes: []byte(v.Items[i].Name)}, repetition, definition+1, lists+1)
			}
			w.put(n.children[len(n.children)-1], &v.Items[i], repetition, definition+1, lists+1)
			repetition = lists + 1
		}
	default:
		value := parquetValue(n.Type, v)
		if w.held[n.first] = append(w.held[n.first], value.Level(repetition, definition, n.first)); lists == 0 {
			w.bounds[n.first].note(n.Kind, v, value)
		}
		w.waiting, w.grouped = w.waiting+1, w.grouped+8+len(v.Bytes)
	}
}

func parquetValue(t *column.Type, v *column.Value) parquet.Value {
	switch t.Kind {
	case column.Boolean:
		return parquet.BooleanValue(v.Int != 0)
	case column.Int, column.Date:
		return parquet.Int32Value(int32(v.Int))
	case column.Float:
		return parquet.FloatValue(float32(v.Float()))
	case column.Double:
		return parquet.DoubleValue(v.Float())
	case column.String, column.Binary:
		return parquet.ByteArrayValue(v.Bytes)
	case column.Decimal:
		digits := make([]byte, column.DecimalBytes(t.Precision))
		spare := max(len(digits)-len(v.Bytes), 0)
		for i := 0; i < spare && len(v.Bytes) > 0 && v.Bytes[0] >= 0x80; i++ {
			digits[i] = 0xff
		}
		copy(digits[spare:], v.Bytes[max(len(v.Bytes)-len(digits), 0):])
		return parquet.FixedLenByteArrayValue(digits)
	}
	return parquet.Int64Value(v.Int)
}

func (w *fileWriter) handOver() (err error) {
	for i, out := range w.out.ColumnWriters() {
		if len(w.held[i]) > 0 && err == nil {
			_, err = out.WriteRowValues(w.held[i])
		}
		clear(w.held[i])
		w.held[i] = w.held[i][:0]
	}
	w.waiting = 0
	return err
}

func (w *fileWriter) endGroup() error {
	w.grouped = 0
	return errors.Join(w.handOver(), w.out.Flush())
}

// writeFooter leaves out the library's page indexes, in which a column without bounds has bounds of zero. Readers that trust those would skip its rows.
func (w *fileWriter) writeFooter() error {
	w.sink.Writer = io.Discard
	if err := w.out.Close(); err != nil {
		return err
	}
	metadata := w.out.File().Metadata()
	for _, group := range metadata.RowGroups {
		for i := range group.Columns {
			c := &group.Columns[i]
			c.ColumnIndexOffset, c.ColumnIndexLength, c.OffsetIndexOffset, c.OffsetIndexLength = 0, 0, 0, 0
		}
	}
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), metadata)
	if err == nil {
		_, err = w.object.Write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), "PAR1"...))
	}
	return err
}

func (w *fileWriter) close() (dataFile, error) {
	defer w.object.Abort()
	if err := errors.Join(w.endGroup(), w.writeFooter()); err != nil {
		return w.file, err
	}
	w.file.Bytes = w.object.Size()
	for _, group := range w.out.File().Metadata().RowGroups {
		w.file.Splits = append(w.file.Splits, group.Columns[0].MetaData.DataPageOffset)
	}
	for i, l := range w.leaves {
		if !l.repeated && l.ID <= lastWithFigures {
			w.bounds[i].describe(l.Type, &w.file)
		}
	}
	return w.file, w.object.Close()
}
