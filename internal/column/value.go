// Package column holds a table's types and the values of its rows, and makes the first follow the second. It does no I/O.
package column

import (
	"fmt"
	"math"
	"slices"
)

// Kind is one of Iceberg's types. Its numbers are stored.
type Kind uint8

// The kinds. Dates count days, and times microseconds.
const (
	Unknown Kind = iota
	Boolean
	Int
	Long
	Float
	Double
	Decimal
	Date
	Timestamp
	TimestampTZ
	String
	Binary
	Struct
	List
	Map
)

var kindNames = [...]string{"unknown", "boolean", "int", "long", "float", "double", "decimal", "date", "timestamp", "timestamptz", "string", "binary", "struct", "list", "map"}

func (k Kind) String() string { return kindNames[k] }

// Nested reports whether values of this kind hold others.
func (k Kind) Nested() bool { return k >= Struct }

// Value is a record's value, or a part of one. A null with a Kind is a sample, which only says what a schema declares.
type Value struct {
	Kind             Kind
	Null             bool
	Precision, Scale uint8
	// Column is the index of its field in a struct's type, or -1 while it has none.
	Column int32
	// Name is its field's in a struct, or its key in a map.
	Name string
	// Int also holds the bits of a float64. Bytes also holds a decimal's digits, as a big-endian two's complement.
	Int   int64
	Bytes []byte
	Items []Value
}

// Null is a value of no known type.
var Null = Value{Null: true}

// Sample stands for any value of a kind that is not nested.
func Sample(kind Kind) Value { return Value{Kind: kind, Null: true} }

// OfFloat makes a Float or a Double.
func OfFloat(kind Kind, f float64) Value { return Value{Kind: kind, Int: int64(math.Float64bits(f))} }

// OfBool makes a Boolean.
func OfBool(b bool) Value {
	if b {
		return Value{Kind: Boolean, Int: 1}
	}
	return Value{Kind: Boolean}
}

// Float returns any number but a decimal.
func (v *Value) Float() float64 {
	if v.Kind == Int || v.Kind == Long {
		return float64(v.Int)
	}
	return math.Float64frombits(uint64(v.Int))
}

// Named returns it with a name.
func (v Value) Named(name string) Value {
	v.Name = name
	return v
}

// typed reports whether a column could be made for it. None can for null, {} or [].
func (v *Value) typed() bool {
	if !v.Kind.Nested() {
		return v.Kind != Unknown
	}
	return slices.ContainsFunc(v.Items, func(item Value) bool { return item.typed() })
}

const (
	// MaxValues caps the fields and items of one record, and MaxDepth how deep they lie.
	MaxValues, MaxDepth = 100_000, 24
	slabValues          = 4096
)

// The bounds that a record can pass.
var (
	ErrTooMany = fmt.Errorf("it has over %d values", MaxValues)
	ErrTooDeep = fmt.Errorf("it is nested more than %d deep", MaxDepth)
)

// Arena holds the items of values, without an allocation for each.
type Arena struct {
	stack, slab []Value
	// slabs holds those of the usual size, of which the first used are in use.
	slabs [][]Value
	used  int
	// Count is of all that have been pushed, and began of those before the record.
	Count, began int
}

// Begin starts a record.
func (a *Arena) Begin() { a.stack, a.began = a.stack[:0], a.Count }

// Recycle ends the life of all values that it holds.
func (a *Arena) Recycle() { a.slab, a.used, a.Count, a.began = nil, 0, 0, 0 }

func (a *Arena) newSlab(room int) []Value {
	if room > slabValues {
		return make([]Value, 0, room)
	} else if a.used++; a.used > len(a.slabs) {
		a.slabs = append(a.slabs, make([]Value, 0, slabValues))
	}
	return a.slabs[a.used-1]
}

// Mark is what Pop needs to return all that is pushed from now on.
func (a *Arena) Mark() int { return len(a.stack) }

// Push adds an item to the value that is being made.
func (a *Arena) Push(v Value) error {
	a.stack, a.Count = append(a.stack, v), a.Count+1
	if a.Count-a.began > MaxValues {
		return ErrTooMany
	}
	return nil
}

// Pop ends a nested value.
func (a *Arena) Pop(kind Kind, mark int) Value {
	n := len(a.stack) - mark
	if n > cap(a.slab)-len(a.slab) {
		a.slab = a.newSlab(n)
	}
	a.slab, a.stack = append(a.slab, a.stack[mark:]...), a.stack[:mark]
	return Value{Kind: kind, Items: slices.Clip(a.slab[len(a.slab)-n:])}
}

// Of makes a nested value of items that are at hand.
func (a *Arena) Of(kind Kind, items ...Value) Value {
	mark := a.Mark()
	a.stack, a.Count = append(a.stack, items...), a.Count+len(items)
	return a.Pop(kind, mark)
}
