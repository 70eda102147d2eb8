package schema

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

// Decoding a value only to check it would cost more than all the rest of a write. So a check walks its bytes, and allocates nothing.

type avroKind uint8

const (
	avroFixed avroKind = iota + 1
	avroBoolean
	avroInt
	avroLong
	avroBytes
	avroString
	avroEnum
	avroArray
	avroMap
	avroRecord
	avroUnion
)

var (
	avroKinds = map[string]avroKind{
		"null": avroFixed, "float": avroFixed, "double": avroFixed, "fixed": avroFixed, "boolean": avroBoolean, "int": avroInt, "long": avroLong,
		"bytes": avroBytes, "string": avroString, "enum": avroEnum, "array": avroArray, "map": avroMap, "record": avroRecord, "error": avroRecord,
	}
	avroSizes = map[string]int64{"float": 4, "double": 8}
)

// avroShape is what a type's encoding depends on.
type avroShape struct {
	kind avroKind
	name string
	// size is the bytes of a fixed type, or the symbols of an enum.
	size int64
	// parts holds a record's fields, a union's branches, or the one type of an array's or a map's items.
	parts  []*avroShape
	fields []string
}

// avroShapes holds the named types so far.
type avroShapes map[string]*avroShape

// of takes a type in Avro's parsing canonical form.
func (named avroShapes) of(node any) (*avroShape, error) {
	var shape avroShape
	var parts []any
	switch node := node.(type) {
	case string:
		if named[node] != nil {
			return named[node], nil
		}
		shape.kind, shape.name, shape.size = avroKinds[node], node, avroSizes[node]
	case []any:
		shape.kind, parts = avroUnion, node
	case map[string]any:
		shape.name, _ = node["type"].(string)
		shape.kind = avroKinds[shape.name]
		if name, ok := node["name"].(string); ok {
			shape.name, named[name] = name, &shape
		}
		switch shape.kind {
		case avroFixed:
			size, _ := node["size"].(json.Number)
			shape.size, _ = size.Int64()
		case avroEnum:
			symbols, _ := node["symbols"].([]any)
			shape.size = int64(len(symbols))
		case avroArray:
			parts = []any{node["items"]}
		case avroMap:
			parts = []any{node["values"]}
		case avroRecord:
			fields, _ := node["fields"].([]any)
			for _, field := range fields {
				field, _ := field.(map[string]any)
				shape.fields, parts = append(shape.fields, fmt.Sprint(field["name"])), append(parts, field["type"])
			}
		}
	}
	if shape.kind == 0 {
		return nil, fmt.Errorf("the type %.100q is not defined", shape.name)
	}
	for _, part := range parts {
		inner, err := named.of(part)
		if err != nil {
			return nil, err
		}
		shape.parts = append(shape.parts, inner)
	}
	return &shape, nil
}

func (s *avroSchema) check(payload []byte) error {
	if s.bare() {
		return nil
	}
	w := avroWalk{rest: payload, steps: baseSteps + stepsPerByte*len(payload)}
	if err := w.pass(s.shape, 0); err != nil {
		return err
	}
	if len(w.rest) > 0 {
		return fmt.Errorf("%d bytes are left over", len(w.rest))
	}
	return nil
}

type avroWalk struct {
	rest  []byte
	steps int
}

var errOutOfRange = errors.New("a number is out of range")

func (w *avroWalk) number(least, most int64) (int64, error) {
	n, size := binary.Varint(w.rest)
	switch {
	case size == 0:
		return 0, errCutShort
	case size < 0 || n < least || n > most:
		return 0, errOutOfRange
	}
	w.rest = w.rest[size:]
	return n, nil
}

func (w *avroWalk) take(n int64) (taken []byte, err error) {
	if n > int64(len(w.rest)) {
		return nil, errCutShort
	}
	taken, w.rest = w.rest[:n], w.rest[n:]
	return taken, nil
}

func (w *avroWalk) sized(text bool) error {
	n, err := w.number(0, math.MaxInt32)
	if err != nil {
		return err
	}
	taken, err := w.take(n)
	if text && !utf8.Valid(taken) {
		return errNotUTF8
	}
	return err
}

func (w *avroWalk) pass(shape *avroShape, depth int) (err error) {
	if w.steps--; w.steps < 0 {
		return errTooCostly
	} else if depth > MaxValueNesting {
		return errTooDeep
	}
	switch shape.kind {
	case avroFixed:
		_, err = w.take(shape.size)
	case avroBoolean:
		var b []byte
		if b, err = w.take(1); err == nil && b[0] > 1 {
			err = errOutOfRange
		}
	case avroInt:
		_, err = w.number(math.MinInt32, math.MaxInt32)
	case avroLong:
		_, err = w.number(math.MinInt64, math.MaxInt64)
	case avroBytes, avroString:
		err = w.sized(shape.kind == avroString)
	case avroEnum:
		_, err = w.number(0, shape.size-1)
	case avroUnion:
		var branch int64
		if branch, err = w.number(0, int64(len(shape.parts))-1); err == nil {
			err = w.pass(shape.parts[branch], depth+1)
		}
	case avroRecord:
		for i, field := range shape.parts {
			if err := w.pass(field, depth+1); err != nil {
				return within(shape.fields[i], err)
			}
		}
	case avroArray, avroMap:
		err = w.blocks(shape, depth+1)
	}
	return err
}

func (w *avroWalk) blocks(shape *avroShape, depth int) error {
	for {
		count, err := w.number(-math.MaxInt32, math.MaxInt32)
		if count == 0 {
			return err
		}
		size := int64(-1)
		if count < 0 { // such a block says how long it is
			count = -count
			size, err = w.number(0, math.MaxInt32)
		}
		before := len(w.rest)
		for ; count > 0 && err == nil; count-- {
			if shape.kind == avroMap {
				err = w.sized(true)
			}
			if err == nil {
				err = w.pass(shape.parts[0], depth)
			}
		}
		if err != nil {
			return err
		}
		if size >= 0 && size != int64(before-len(w.rest)) {
			return errors.New("a block is not as long as it says")
		}
	}
}
