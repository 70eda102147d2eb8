package schema

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// The JSON is Avro's own, but for two things that people need: a union's value stands bare, and a decimal is a number.

// plainLogicalTypes are all but the decimals. They are decoded as the types that they rest on.
var plainLogicalTypes = strings.Fields(`date time-millis time-micros timestamp-millis timestamp-micros timestamp-nanos
	local-timestamp-millis local-timestamp-micros local-timestamp-nanos uuid duration`)

func (s *avroSchema) toJSON(payload []byte) ([]byte, error) {
	var value any = payload
	if !s.bare() {
		value = nil
		if _, err := s.parsed.Decode(payload, &value, avro.TaggedUnions()); err != nil {
			return nil, err
		}
	}
	return s.shape.appendJSON(nil, value), nil
}

func (shape *avroShape) appendJSON(out []byte, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		return shape.appendObject(out, value)
	case []any:
		out = append(out, '[')
		for i, item := range value {
			out = shape.parts[0].appendJSON(comma(out, i), item)
		}
		return append(out, ']')
	case *big.Rat:
		digits, _ := value.FloatPrec()
		return append(out, value.FloatString(digits)...)
	case []byte:
		characters := make([]rune, len(value))
		for i, b := range value {
			characters[i] = rune(b)
		}
		return append(out, encodeJSON(string(characters))...)
	case float32:
		return appendFloat(out, float64(value), value)
	case float64:
		return appendFloat(out, value, value)
	}
	return append(out, encodeJSON(value)...)
}

// appendObject takes a record, a map, or a union's value under the name of its branch.
func (shape *avroShape) appendObject(out []byte, object map[string]any) []byte {
	if branch, value := shape.taggedBranch(object); branch != nil {
		return branch.appendJSON(out, value)
	}
	names := shape.fields
	if shape.kind != avroRecord {
		names = slices.Sorted(maps.Keys(object))
	}
	out = append(out, '{')
	for i, name := range names {
		out = append(append(comma(out, i), encodeJSON(name)...), ':')
		out = shape.parts[min(i, len(shape.parts)-1)].appendJSON(out, object[name])
	}
	return append(out, '}')
}

func (shape *avroShape) taggedBranch(object map[string]any) (*avroShape, any) {
	for i := 0; shape.kind == avroUnion && len(object) == 1 && i < len(shape.parts); i++ {
		if value, ok := object[shape.parts[i].name]; ok {
			return shape.parts[i], value
		}
	}
	return nil, nil
}

func comma(out []byte, index int) []byte {
	if index > 0 {
		return append(out, ',')
	}
	return out
}

func appendFloat(out []byte, wide float64, value any) []byte {
	if math.IsNaN(wide) || math.IsInf(wide, 0) {
		value = strings.NewReplacer("+", "", "Inf", "Infinity").Replace(fmt.Sprint(wide))
	}
	return append(out, encodeJSON(value)...)
}

func (s *avroSchema) fromJSON(text []byte, _ string) ([]byte, error) {
	given, err := decodeJSON(text)
	if err != nil {
		return nil, err
	}
	if s.bare() {
		var payload []byte
		err := s.parsed.DecodeJSON(text, &payload)
		return payload, err
	}
	if err := s.shape.knowsFields(given); err != nil {
		return nil, err
	}
	var value any
	if err := s.parsed.DecodeJSON(text, &value, avro.TaggedUnions()); err != nil {
		if wrong, ok := errors.AsType[*avro.SemanticError](err); ok && wrong.Field != "" && wrong.Err != nil {
			return nil, within(wrong.Field, wrong.Err) // its own words are about Go's types
		}
		return nil, err
	}
	return s.parsed.Encode(value)
}

// knowsFields finds a field in JSON that the type lacks. Encoding would drop it without a word.
func (shape *avroShape) knowsFields(value any) (err error) {
	object, isObject := value.(map[string]any)
	list, isList := value.([]any)
	switch {
	case shape.kind == avroUnion:
		if branch, tagged := shape.taggedBranch(object); branch != nil {
			return branch.knowsFields(tagged)
		}
		for _, branch := range shape.parts {
			if isList && branch.kind == avroArray || isObject && (branch.kind == avroRecord || branch.kind == avroMap) {
				if err = branch.knowsFields(value); err == nil {
					break
				}
			}
		}
	case shape.kind == avroRecord:
		for _, name := range slices.Sorted(maps.Keys(object)) {
			if at := slices.Index(shape.fields, name); at < 0 {
				return within(name, fmt.Errorf("%s has no such field", shape.name))
			} else if err := shape.parts[at].knowsFields(object[name]); err != nil {
				return within(name, err)
			}
		}
	case len(shape.parts) > 0:
		for _, item := range slices.AppendSeq(slices.Clip(list), maps.Values(object)) {
			if err := shape.parts[0].knowsFields(item); err != nil {
				return err
			}
		}
	}
	return err
}
