package server

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request of many tiny entries takes far more memory than bytes, and kmsg allocates for whatever a list
// claims. So a request is measured before it is decoded. kmsg does not publish its schemas; a layout is
// learnt from its encoder, by changing each field in turn, and so holds for any request that it knows.

type fieldKind int

const (
	fixedField fieldKind = iota
	textField
	bytesField
	listField
	structField
	nullableStructField
)

// layout is how a value lies on the wire, as far as is needed to pass over it.
type layout struct {
	kind fieldKind
	// size is that of a fixed field.
	size int
	// inner holds a struct's fields, or a list's one entry.
	inner []layout
	// decodesTags is set if some of a struct's tagged fields are decoded, and may hold lists themselves.
	decodesTags bool
}

type keyAndVersion struct{ key, version int16 }

var layouts sync.Map

func layoutOf(key, version int16) *layout {
	known, ok := layouts.Load(keyAndVersion{key, version})
	if !ok {
		request := kmsg.RequestForKey(key)
		request.SetVersion(version)
		known = new(prober{request}.layoutOfStruct(reflect.ValueOf(request).Elem()))
		layouts.Store(keyAndVersion{key, version}, known)
	}
	return known.(*layout)
}

// prober changes parts of a request, and sees what that does to its encoding.
type prober struct{ request kmsg.Request }

func (p prober) encode() []byte { return p.request.AppendTo(nil) }

func (p prober) layoutOfStruct(v reflect.Value) layout {
	l := layout{kind: structField}
	for field, value := range v.Fields() {
		if field.Type == reflect.TypeFor[kmsg.Tags]() || field.Name == "Version" && v.Addr().Interface() == any(p.request) {
			continue
		}
		original := reflect.New(field.Type).Elem()
		original.Set(value)
		switch present, tagged := p.find(value); {
		case tagged:
			l.decodesTags = true
		case present:
			l.inner = append(l.inner, p.layoutOf(value))
		}
		value.Set(original)
	}
	return l
}

// find tells whether this version has a field. One that is tagged is left out at its default, so its
// first change adds more than its second.
func (p prober) find(v reflect.Value) (present, tagged bool) {
	before := p.encode()
	change(v)
	once := p.encode()
	change(v)
	twice := p.encode()
	nullable := v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct
	return !bytes.Equal(before, once), !nullable && len(once)-len(before) > max(len(twice)-len(once), 0)
}

// change gives a value another, which is one longer if it has a length.
func change(v reflect.Value) {
	switch {
	case v.CanInt():
		v.SetInt(v.Int() ^ 1)
	case v.CanUint():
		v.SetUint(v.Uint() ^ 1)
	case v.CanFloat():
		v.SetFloat(v.Float() + 1)
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(!v.Bool())
	case reflect.String:
		v.SetString(v.String() + "x")
	case reflect.Array:
		change(v.Index(0))
	case reflect.Slice:
		v.Set(reflect.Append(v, blank(v.Type().Elem()).Elem()))
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(blank(v.Type().Elem()))
		}
		change(v.Elem())
	case reflect.Struct:
		change(v.Field(0))
	}
}

// blank returns a pointer to a value at its default.
func blank(t reflect.Type) reflect.Value {
	v := reflect.New(t)
	if defaults, ok := v.Interface().(interface{ Default() }); ok {
		defaults.Default()
	}
	return v
}

// layoutOf describes a value that has been changed, so that no list in it is empty and no pointer nil.
func (p prober) layoutOf(v reflect.Value) layout {
	switch v.Kind() {
	case reflect.String:
		return layout{kind: textField}
	case reflect.Struct:
		return p.layoutOfStruct(v)
	case reflect.Pointer:
		l := p.layoutOf(v.Elem())
		if l.kind == structField {
			l.kind = nullableStructField
		}
		return l
	case reflect.Slice:
		if v.Type().Elem() == reflect.TypeFor[byte]() {
			return layout{kind: bytesField}
		}
		return layout{kind: listField, inner: []layout{p.layoutOf(v.Index(0))}}
	}
	return layout{kind: fixedField, size: int(v.Type().Size())}
}

// contents is what a request decodes to. Fields of bytes are not copied, so they do not count.
type contents struct {
	// entries counts those of all lists, and the tagged fields.
	entries   int64
	textBytes int64
}

var errCutShort = errors.New("it is cut short")

// measureRequest passes over the body of a request, which need not have been decoded.
func measureRequest(request kmsg.Request, body []byte, maxEntries int64) (contents, error) {
	m := measurer{Reader: kbin.Reader{Src: body}, flexible: request.IsFlexible(), maxEntries: maxEntries}
	switch m.pass(layoutOf(request.Key(), request.GetVersion())); {
	case m.entries > maxEntries:
		return contents{}, fmt.Errorf("its lists have more than %d entries in all: split it", maxEntries)
	case !m.Ok():
		return contents{}, errCutShort
	}
	return m.contents, nil
}

type measurer struct {
	kbin.Reader
	contents
	flexible   bool
	maxEntries int64
}

func (m *measurer) going() bool { return m.Ok() && m.entries <= m.maxEntries }

// length reads that of a field, or 0 for null.
func (m *measurer) length(kind fieldKind) int {
	switch {
	case m.flexible:
		return max(int(m.Uvarint())-1, 0)
	case kind == textField:
		return max(int(m.Int16()), 0)
	}
	return max(int(m.Int32()), 0)
}

func (m *measurer) pass(l *layout) {
	switch l.kind {
	case fixedField:
		m.Span(l.size)
	case textField:
		m.textBytes += int64(len(m.Span(m.length(l.kind))))
	case bytesField:
		m.Span(m.length(l.kind))
	case listField:
		n := m.length(l.kind)
		for m.entries += int64(n); n > 0 && m.going(); n-- {
			m.pass(&l.inner[0])
		}
	case structField, nullableStructField:
		if l.kind == nullableStructField && m.Int8() == -1 {
			return
		}
		for i := range l.inner {
			m.pass(&l.inner[i])
		}
		if m.flexible {
			m.passTags(l.decodesTags)
		}
	}
}

func (m *measurer) passTags(decoded bool) {
	n := m.Uvarint()
	for m.entries += int64(n); n > 0 && m.going(); n-- {
		m.Uvarint()
		if value := m.Span(int(m.Uvarint())); decoded {
			m.entries += int64(len(value)) // no entry takes less than a byte
		}
	}
}
