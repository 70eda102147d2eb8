package column

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// exactInDouble is the integer up to which a double holds every one.
const exactInDouble = 1 << 53

var errEvolves = errors.New("the schema must change")

// Fit readies a row, which is a struct, to be written. It returns the schema that has room for it, which is most often the same.
// Iceberg cannot read integers as doubles, so a column goes from the first to the second only with mayRewrite, and raises Readable.
func (s *Schema) Fit(row *Value, mayRewrite bool) (*Schema, error) {
	return s.fit(row, fitting{mayRewrite: mayRewrite})
}

// Declare returns the schema with as much of a sample's types as go with it.
func (s *Schema) Declare(sample Value, mayRewrite bool) *Schema {
	next, _ := s.fit(&sample, fitting{mayRewrite: mayRewrite, lenient: true})
	return next
}

func (s *Schema) fit(row *Value, f fitting) (*Schema, error) {
	_, err := f.into(s.Root, row, 0)
	if !errors.Is(err, errEvolves) {
		return s, err
	}
	f.next = s.next() // so a row that fails further on changes nothing
	if _, err := f.into(f.next.Root, row, 0); err != nil || !f.changed {
		return s, err
	}
	return f.next, nil
}

type fitting struct {
	// next is nil while nothing may change.
	next                         *Schema
	mayRewrite, lenient, changed bool
}

func (f *fitting) change() error {
	if f.next == nil {
		return errEvolves
	}
	f.changed = true
	return nil
}

func (f *fitting) newType(name string, kind Kind) (*Type, error) {
	if f.next == nil {
		return nil, errEvolves
	} else if f.next.Count >= MaxColumns {
		return nil, fmt.Errorf("the table has its %d columns", MaxColumns)
	}
	f.next.LastID, f.next.Count = f.next.LastID+1, f.next.Count+1
	return &Type{ID: f.next.LastID, Name: name, Kind: kind}, nil
}

// into fits a value to a type. If there is none yet, it returns a new one, or nil if the value says too little.
func (f *fitting) into(t *Type, v *Value, depth int) (_ *Type, err error) {
	if v.Kind == Unknown || t == nil && !v.typed() {
		return t, nil
	}
	if t == nil {
		if t, err = f.newType("", v.Kind); err != nil {
			return nil, err
		}
		t.Precision, t.Scale = v.Precision, v.Scale
	}
	switch {
	case !t.Kind.Nested() && !v.Kind.Nested():
		err = f.scalar(t, v)
	case t.Kind != v.Kind:
		err = misfit(t, v)
	case t.Kind == Struct:
		err = f.fields(t, v, depth)
	default:
		err = f.items(t, v, depth)
	}
	if err == nil && depth > 0 && t.Kind == Struct && len(t.Fields) == 0 {
		err = errors.New("none of its fields can be a column")
	}
	return t, err
}

func misfit(t *Type, v *Value) error { return fmt.Errorf("it is %s, and its column is %s", v.Kind, t) }

func (f *fitting) fields(t *Type, v *Value, depth int) error {
	defer func() {
		for i := range v.Items {
			if at := v.Items[i].Column; at >= 0 && int(at) < len(t.Fields) {
				t.Fields[at].seenIn = nil
			}
		}
	}()
	for i, expected := 0, int32(0); i < len(v.Items); i++ {
		item := &v.Items[i]
		item.Column = t.field(item.Name, expected)
		switch err := f.field(t, v, item, depth); {
		case err == nil:
			expected = item.Column + 1
		case errors.Is(err, errEvolves):
			return err
		case !f.lenient:
			return fmt.Errorf("field %.100s: %w", item.Name, err)
		}
	}
	return nil
}

func (f *fitting) field(t *Type, of, v *Value, depth int) error {
	if depth == 0 && len(v.Name) >= len(Reserved) && strings.EqualFold(v.Name[:len(Reserved)], Reserved) {
		return errors.New("the name is reserved")
	}
	if v.Column >= 0 {
		field := t.Fields[v.Column]
		if field.seenIn == of {
			return errors.New("it is there twice")
		}
		field.seenIn = of
		_, err := f.into(field, v, depth+1)
		return err
	}
	switch name := nameFor(v.Name); {
	case !v.typed():
		return nil
	case name == "" || len(name) > MaxNameBytes:
		return fmt.Errorf("a column's name has 1 to %d bytes", MaxNameBytes)
	case slices.ContainsFunc(t.Fields, func(other *Type) bool { return strings.EqualFold(other.Name, name) }):
		return errors.New("a column has that name in another case, which SQL cannot tell apart")
	default:
		field, err := f.into(nil, v, depth+1)
		if err == nil {
			field.Name, field.seenIn, v.Column = strings.Clone(name), of, int32(len(t.Fields))
			t.Fields, f.changed = append(t.Fields, field), true
		}
		return err
	}
}

func (f *fitting) items(t *Type, v *Value, depth int) error {
	if len(t.Fields) == 0 {
		name := "element"
		if t.Kind == Map {
			key, err := f.newType("key", String)
			if err != nil {
				return err
			}
			key.Required, t.Fields, name = true, []*Type{key}, "value"
		}
		first, err := f.into(nil, &v.Items[slices.IndexFunc(v.Items, func(item Value) bool { return item.typed() })], depth+1)
		if err != nil {
			return err
		}
		first.Name, t.Fields = name, append(t.Fields, first)
	}
	for i := range v.Items {
		if _, err := f.into(t.Fields[len(t.Fields)-1], &v.Items[i], depth+1); err != nil {
			return err
		}
	}
	return nil
}

func isInteger(k Kind) bool  { return k == Int || k == Long }
func isFraction(k Kind) bool { return k == Float || k == Double }

func (f *fitting) scalar(t *Type, v *Value) (err error) {
	big := isInteger(v.Kind) && (v.Int > exactInDouble || v.Int < -exactInDouble)
	widen := func(to Kind) {
		if err = f.change(); err == nil {
			t.Kind = to
		}
	}
	switch {
	case isInteger(t.Kind) && isInteger(v.Kind):
		if t.Kind < v.Kind || big && !t.Big {
			widen(Long)
			t.Big = t.Big || big && err == nil
		}
	case isFraction(t.Kind) && (isFraction(v.Kind) || isInteger(v.Kind) && !big):
		if t.Kind == Float && v.Kind != Float {
			widen(Double)
		}
	case isInteger(t.Kind) && isFraction(v.Kind) && f.mayRewrite && !t.Big:
		if widen(Double); err == nil {
			f.next.LastID++
			t.ID, f.next.Readable = f.next.LastID, f.next.ID
		}
	case isInteger(t.Kind) && isFraction(v.Kind) && !v.Null && v.Float() == math.Trunc(v.Float()) && math.Abs(v.Float()) <= exactInDouble:
		v.Kind, v.Int = Long, int64(v.Float())
		return f.scalar(t, v)
	case t.Kind == Decimal && (v.Kind == Decimal || isInteger(v.Kind)):
		if v.Kind == Decimal && v.Scale == t.Scale && v.Precision > t.Precision {
			if err = f.change(); err != nil {
				return err
			}
			t.Precision = v.Precision
		}
		if !v.Null {
			err = v.rescale(t.Precision, t.Scale)
		}
	case t.Kind == v.Kind, t.Kind == Binary && v.Kind == String, t.Kind == String && v.Kind == Binary && utf8.Valid(v.Bytes):
	case v.Kind == String && !v.Null && (t.Kind == Date || t.Kind == TimestampTZ):
		err = v.parseTime(t.Kind)
	default:
		err = misfit(t, v)
	}
	return err
}

// parseTime is for text that a JSON Schema has declared to be a date or a time.
func (v *Value) parseTime(kind Kind) error {
	layout := map[Kind]string{Date: time.DateOnly, TimestampTZ: time.RFC3339}[kind]
	moment, err := time.Parse(layout, strings.ToUpper(string(v.Bytes)))
	if err != nil {
		return fmt.Errorf("its column is %s, and it is not written like %s", kind, layout)
	}
	if v.Kind, v.Int = kind, moment.UnixMicro(); kind == Date {
		v.Int = moment.Unix() / (24 * 3600)
	}
	return nil
}
