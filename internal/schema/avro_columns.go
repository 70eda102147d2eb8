package schema

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/column"
)

// maxDecimalBytes bounds the work of writing out a decimal's digits.
const maxDecimalBytes = 1000

// avroLogical is what a logical type makes of the number that it rests on. Those of nanoseconds stay numbers, and so keep their digits.
type avroLogical struct {
	on     avroKind
	kind   column.Kind
	factor int64
}

// A time of day is text, since Spark cannot open a table that has Iceberg's type for it.
var avroLogicals = map[string]avroLogical{
	"date": {avroInt, column.Date, 1}, "time-millis": {avroInt, column.String, 1000}, "time-micros": {avroLong, column.String, 1},
	"timestamp-millis": {avroLong, column.TimestampTZ, 1000}, "timestamp-micros": {avroLong, column.TimestampTZ, 1},
	"local-timestamp-millis": {avroLong, column.Timestamp, 1000}, "local-timestamp-micros": {avroLong, column.Timestamp, 1},
}

var avroColumns = map[string]column.Kind{
	"boolean": column.Boolean, "int": column.Int, "long": column.Long, "float": column.Float, "double": column.Double,
	"bytes": column.Binary, "fixed": column.Binary, "string": column.String, "enum": column.String, "record": column.Struct, "array": column.List, "map": column.Map,
}

// planColumn works out once what a type's values become.
func (shape *avroShape) planColumn(logicalType any, precision, scale int64) {
	name, _ := logicalType.(string)
	shape.column, shape.scale = column.Value{Kind: avroColumns[shape.typeName]}, -1
	switch logical, known := avroLogicals[name]; {
	case known && logical.on == shape.kind:
		shape.column.Kind, shape.factor = logical.kind, logical.factor
	case name != "decimal" || shape.column.Kind != column.Binary || precision < 1 || scale < 0 || scale > precision || scale > maxDecimalBytes:
	case precision > column.MaxPrecision:
		shape.column.Kind, shape.scale = column.String, int(scale)
	default:
		shape.column = column.Value{Kind: column.Decimal, Precision: uint8(precision), Scale: uint8(scale)}
	}
}

// single returns the one branch of a union that is not null, if it has only one.
func (shape *avroShape) single() *avroShape {
	switch {
	case len(shape.parts) == 1 || len(shape.parts) == 2 && shape.parts[1].typeName == "null":
		return shape.parts[0]
	case len(shape.parts) == 2 && shape.parts[0].typeName == "null":
		return shape.parts[1]
	}
	return nil
}

// branchName is that of the struct's field which a branch of a larger union becomes.
func (shape *avroShape) branchName(branch *avroShape) string {
	short := func(s *avroShape) string { return s.name[strings.LastIndexByte(s.name, '.')+1:] }
	if slices.ContainsFunc(shape.parts, func(other *avroShape) bool { return other != branch && strings.EqualFold(short(other), short(branch)) }) {
		return branch.name
	}
	return short(branch)
}

func (s *avroSchema) sample(_ []byte, b *sampling) column.Value { return s.shape.sample(b) }

func (shape *avroShape) sample(b *sampling) column.Value {
	kind := shape.column.Kind
	switch {
	case shape.kind == avroUnion && shape.single() != nil:
		return shape.single().sample(b)
	case shape.kind == avroRecord && slices.Contains(b.inside, any(shape)):
		return column.Sample(column.String)
	case shape.kind == avroUnion:
		kind = column.Struct
	case !kind.Nested():
		sample := shape.column
		sample.Null = true
		return sample
	}
	return b.nested(kind, shape, func(add func(column.Value)) {
		for i, part := range shape.parts {
			item := part.sample(b)
			switch shape.kind {
			case avroRecord:
				item.Name = shape.fields[i]
			case avroUnion:
				item.Name = shape.branchName(part)
			}
			add(item)
		}
	})
}

func (s *avroSchema) row(payload []byte, a *column.Arena) (column.Value, error) {
	if s.bare() && s.shape.column.Kind == column.Binary {
		return column.Value{Kind: column.Binary, Bytes: payload}, nil
	} else if s.bare() {
		return s.shape.ofBytes(payload)
	}
	if err := s.check(payload); err != nil {
		return column.Null, err
	}
	r := avroRows{rest: payload, arena: a}
	r.inside = r.room[:0]
	return r.value(s.shape)
}

// avroRows reads a payload that has passed check.
type avroRows struct {
	rest   []byte
	arena  *column.Arena
	inside []*avroShape
	room   [column.MaxDepth]*avroShape
}

func (r *avroRows) number() int64 {
	n, size := binary.Varint(r.rest)
	r.rest = r.rest[size:]
	return n
}

func (r *avroRows) take(n int64) (taken []byte) {
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *avroRows) value(shape *avroShape) (column.Value, error) {
	switch shape.kind {
	case avroBoolean:
		return column.OfBool(r.take(1)[0] == 1), nil
	case avroInt, avroLong:
		return shape.ofNumber(r.number())
	case avroEnum:
		return column.Value{Kind: column.String, Bytes: []byte(shape.symbols[r.number()])}, nil
	case avroBytes, avroString:
		return shape.ofBytes(r.take(r.number()))
	case avroFixed:
		return shape.ofBytes(r.take(shape.size))
	case avroUnion:
		branch := shape.parts[r.number()]
		if shape.single() != nil || branch.typeName == "null" {
			return r.value(branch)
		}
		return r.nested(column.Struct, shape, func(push func(string, *avroShape) error) error { return push(shape.branchName(branch), branch) })
	case avroRecord:
		if slices.Contains(r.inside, shape) {
			text, err := r.appendJSON(nil, shape)
			return column.Value{Kind: column.String, Bytes: text}, err
		}
		return r.nested(column.Struct, shape, func(push func(string, *avroShape) error) (err error) {
			for i := 0; i < len(shape.parts) && err == nil; i++ {
				err = push(shape.fields[i], shape.parts[i])
			}
			return err
		})
	}
	return r.nested(shape.column.Kind, shape, func(push func(string, *avroShape) error) error {
		return r.eachItem(shape, func(key string) error { return push(key, shape.parts[0]) })
	})
}

func (r *avroRows) nested(kind column.Kind, shape *avroShape, items func(push func(string, *avroShape) error) error) (column.Value, error) {
	if len(r.inside) == column.MaxDepth {
		return column.Null, column.ErrTooDeep
	}
	mark := r.arena.Mark()
	r.inside = append(r.inside, shape)
	err := items(func(name string, part *avroShape) error {
		item, err := r.value(part)
		if err != nil {
			return within(name, err)
		}
		item.Name = name
		return r.arena.Push(item)
	})
	r.inside = r.inside[:len(r.inside)-1]
	return r.arena.Pop(kind, mark), err
}

// eachItem calls read for each item of an array or a map, once that is next.
func (r *avroRows) eachItem(shape *avroShape, read func(key string) error) (err error) {
	for count := r.number(); count != 0; count = r.number() {
		if count < 0 {
			count = -count
			r.number()
		}
		for ; count > 0; count-- {
			var key string
			if shape.kind == avroMap {
				key = string(r.take(r.number()))
			}
			if err = read(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// appendJSON writes what recurs, as ToJSON would.
func (r *avroRows) appendJSON(out []byte, shape *avroShape) (_ []byte, err error) {
	n := 0
	item := func(name string, part *avroShape) error {
		if out, n = comma(out, n), n+1; shape.kind != avroArray {
			out = append(append(out, encodeJSON(name)...), ':')
		}
		if len(out) > MaxTotalBytes {
			return column.ErrTooMany
		}
		out, err = r.appendJSON(out, part)
		return err
	}
	switch shape.kind {
	case avroUnion:
		return r.appendJSON(out, shape.parts[r.number()])
	case avroInt, avroLong:
		return fmt.Append(out, r.number()), nil
	case avroRecord:
		out = append(out, '{')
		for i := 0; i < len(shape.parts) && err == nil; i++ {
			err = item(shape.fields[i], shape.parts[i])
		}
		return append(out, '}'), err
	case avroArray, avroMap:
		brackets := map[avroKind]string{avroArray: "[]", avroMap: "{}"}[shape.kind]
		out = append(out, brackets[0])
		err = r.eachItem(shape, func(key string) error { return item(key, shape.parts[0]) })
		return append(out, brackets[1]), err
	}
	switch v, err := r.value(shape); v.Kind {
	case column.Unknown:
		return append(out, "null"...), err
	case column.Boolean:
		return fmt.Append(out, v.Int == 1), err
	case column.Decimal:
		return append(out, column.DecimalText(v.Bytes, int(v.Scale))...), err
	case column.Float:
		return shape.appendJSON(out, float32(v.Float())), err
	case column.Double:
		return shape.appendJSON(out, v.Float()), err
	case column.String:
		return shape.appendJSON(out, string(v.Bytes)), err
	default:
		return shape.appendJSON(out, v.Bytes), err
	}
}

func (shape *avroShape) ofNumber(n int64) (column.Value, error) {
	v, factor := shape.column, max(shape.factor, 1)
	if v.Int = n * factor; v.Int/factor != n || v.Kind == column.String && (v.Int < 0 || v.Int >= (24*time.Hour).Microseconds()) {
		return column.Null, errOutOfRange
	}
	if v.Kind == column.String {
		v.Bytes = time.UnixMicro(v.Int).UTC().AppendFormat(nil, "15:04:05.000000")
	}
	return v, nil
}

func (shape *avroShape) ofBytes(data []byte) (column.Value, error) {
	v := shape.column
	switch v.Bytes = data; {
	case v.Kind == column.Unknown:
		return column.Null, nil
	case v.Kind == column.Float:
		return column.OfFloat(column.Float, float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))), nil
	case v.Kind == column.Double:
		return column.OfFloat(column.Double, math.Float64frombits(binary.LittleEndian.Uint64(data))), nil
	case (v.Kind == column.Decimal || shape.scale >= 0) && len(data) > maxDecimalBytes:
		return column.Null, errOutOfRange
	case shape.scale >= 0:
		v.Bytes = column.DecimalText(data, shape.scale)
	}
	return v, nil
}
