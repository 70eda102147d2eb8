package schema

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millrace/millrace/internal/column"
)

const (
	timestampMessage, dateMessage = "google.protobuf.Timestamp", "google.type.Date"
	// unsignedDigits hold any uint64.
	unsignedDigits = 20
	// maxProtoRowBytes bounds a message that is decoded, which takes many times its size.
	maxProtoRowBytes = 2 << 20
)

func protoColumn(kind protoreflect.Kind) column.Kind {
	switch kind {
	case protoreflect.BoolKind:
		return column.Boolean
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return column.Int
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return column.Decimal
	case protoreflect.FloatKind:
		return column.Float
	case protoreflect.DoubleKind:
		return column.Double
	case protoreflect.StringKind, protoreflect.EnumKind:
		return column.String
	case protoreflect.BytesKind:
		return column.Binary
	}
	return column.Long
}

// scalarFor returns the kind of a message that is one value, or Unknown. String stands for JSON.
func scalarFor(m protoreflect.MessageDescriptor, inside []any) column.Kind {
	has := func(kind protoreflect.Kind, numbers ...protoreflect.FieldNumber) bool { // a schema may bring its own file of that name
		return !slices.ContainsFunc(numbers, func(n protoreflect.FieldNumber) bool {
			f := m.Fields().ByNumber(n)
			return f == nil || f.Kind() != kind || f.IsList()
		})
	}
	switch name := m.FullName(); {
	case name == timestampMessage && has(protoreflect.Int64Kind, 1) && has(protoreflect.Int32Kind, 2):
		return column.TimestampTZ
	case name == dateMessage && has(protoreflect.Int32Kind, 1, 2, 3):
		return column.Date
	case m.ParentFile().Path() == "google/protobuf/struct.proto" || slices.Contains(inside, any(m)):
		return column.String
	}
	return column.Unknown
}

// wrapped returns the field that one of Google's wrappers is there for.
func wrapped(m protoreflect.MessageDescriptor) protoreflect.FieldDescriptor {
	if f := m.Fields().ByNumber(1); m.ParentFile().Path() == "google/protobuf/wrappers.proto" && f != nil && f.Message() == nil && !f.IsList() {
		return f
	}
	return nil
}

func (s *protoSchema) sample(payload []byte, b *sampling) column.Value {
	message, _, _ := s.messageOf(payload)
	return sampleMessage(message, b)
}

func sampleMessage(m protoreflect.MessageDescriptor, b *sampling) column.Value {
	if kind := scalarFor(m, b.inside); kind != column.Unknown {
		return column.Sample(kind)
	} else if f := wrapped(m); f != nil {
		return sampleOne(f, b)
	}
	return b.nested(column.Struct, m, func(add func(column.Value)) {
		for i := range m.Fields().Len() {
			var item column.Value
			f := m.Fields().Get(i)
			switch {
			case f.IsMap():
				item = b.nested(column.Map, f, func(add func(column.Value)) { add(sampleOne(f.MapValue(), b)) })
			case f.IsList():
				item = b.nested(column.List, f, func(add func(column.Value)) { add(sampleOne(f, b)) })
			default:
				item = sampleOne(f, b)
			}
			add(item.Named(string(f.Name())))
		}
	})
}

func sampleOne(f protoreflect.FieldDescriptor, b *sampling) column.Value {
	if f.Message() != nil {
		return sampleMessage(f.Message(), b)
	}
	sample := column.Sample(protoColumn(f.Kind()))
	if sample.Kind == column.Decimal {
		sample.Precision = unsignedDigits
	}
	return sample
}

func (s *protoSchema) row(payload []byte, a *column.Arena) (column.Value, error) {
	if len(payload) > maxProtoRowBytes {
		return column.Null, column.ErrTooMany
	}
	if err := s.check(payload); err != nil {
		return column.Null, err
	}
	descriptor, body, _ := s.messageOf(payload)
	message, r := dynamicpb.NewMessage(descriptor), protoRows{arena: a, types: linker.ResolverFromFile(s.file)}
	if err := (proto.UnmarshalOptions{Resolver: r.types}).Unmarshal(body, message); err != nil {
		return column.Null, err
	}
	v := r.message(message)
	return v, r.err
}

// protoRows keeps its first error.
type protoRows struct {
	arena  *column.Arena
	types  linker.Resolver
	inside []any
	err    error
}

func (r *protoRows) nested(kind column.Kind, of any, items func(push func(column.Value))) column.Value {
	if len(r.inside) == column.MaxDepth {
		r.err = column.ErrTooDeep
	}
	if r.err != nil {
		return column.Null
	}
	mark := r.arena.Mark()
	r.inside = append(r.inside, of)
	items(func(item column.Value) {
		if r.err == nil {
			r.err = r.arena.Push(item)
		}
	})
	r.inside = r.inside[:len(r.inside)-1]
	return r.arena.Pop(kind, mark)
}

func (r *protoRows) message(m protoreflect.Message) column.Value {
	d := m.Descriptor()
	number := func(n protoreflect.FieldNumber) int64 { return m.Get(d.Fields().ByNumber(n)).Int() }
	switch kind := scalarFor(d, r.inside); kind {
	case column.TimestampTZ:
		if seconds := number(1); seconds > math.MaxInt64/2_000_000 || seconds < math.MinInt64/2_000_000 {
			r.err = errOutOfRange
		}
		return column.Value{Kind: kind, Int: number(1)*1e6 + number(2)/1000}
	case column.Date:
		day := time.Date(int(number(1)), time.Month(number(2)), int(number(3)), 0, 0, 0, 0, time.UTC)
		if day.Year() < 1 || day.Year() > 9999 || int64(day.Day()) != number(3) || int64(day.Month()) != number(2) {
			r.err = errOutOfRange
		}
		return column.Value{Kind: kind, Int: day.Unix() / (24 * 3600)}
	case column.String:
		text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true, Resolver: r.types}.Marshal(m.Interface())
		if r.err = cmp.Or(r.err, err); err == nil {
			text, _ = compactJSON(text)
		}
		return column.Value{Kind: kind, Bytes: text}
	}
	if f := wrapped(d); f != nil {
		return r.one(f, m.Get(f))
	}
	return r.nested(column.Struct, d, func(push func(column.Value)) {
		for i := range d.Fields().Len() {
			if f := d.Fields().Get(i); !f.HasPresence() || m.Has(f) {
				push(r.field(f, m.Get(f)).Named(string(f.Name())))
			}
		}
	})
}

func (r *protoRows) field(f protoreflect.FieldDescriptor, v protoreflect.Value) column.Value {
	switch {
	case f.IsMap():
		entries := r.nested(column.Map, f, func(push func(column.Value)) {
			v.Map().Range(func(key protoreflect.MapKey, item protoreflect.Value) bool {
				push(r.one(f.MapValue(), item).Named(key.String()))
				return r.err == nil
			})
		})
		slices.SortFunc(entries.Items, func(a, b column.Value) int { return strings.Compare(a.Name, b.Name) })
		return entries
	case f.IsList():
		return r.nested(column.List, f, func(push func(column.Value)) {
			for i := 0; i < v.List().Len() && r.err == nil; i++ {
				push(r.one(f, v.List().Get(i)))
			}
		})
	}
	return r.one(f, v)
}

func (r *protoRows) one(f protoreflect.FieldDescriptor, v protoreflect.Value) column.Value {
	kind := protoColumn(f.Kind())
	switch value := v.Interface().(type) {
	case protoreflect.Message:
		return r.message(value)
	case protoreflect.EnumNumber:
		if symbol := f.Enum().Values().ByNumber(value); symbol != nil {
			return column.Value{Kind: kind, Bytes: []byte(symbol.Name())}
		}
		return column.Value{Kind: kind, Bytes: strconv.AppendInt(nil, int64(value), 10)}
	case bool:
		return column.OfBool(value)
	case uint32:
		return column.Value{Kind: kind, Int: int64(value)}
	case uint64:
		return column.OfDigits(new(big.Int).SetUint64(value), unsignedDigits, 0)
	case float32, float64:
		return column.OfFloat(kind, v.Float())
	case string:
		return column.Value{Kind: kind, Bytes: []byte(value)}
	case []byte:
		return column.Value{Kind: kind, Bytes: value}
	}
	return column.Value{Kind: kind, Int: v.Int()}
}
