package search

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// exactDigits is how long a number may be for float64 to tell it from its neighbours.
const exactDigits = 15

// Field is a value somewhere in JSON. Path has the names that lead to it, with dots between. An array on the way
// stands for each of its items.
type Field struct{ Path, Value string }

// ParseField reads PATH=VALUE. A string is written without its quotes.
func ParseField(text string) (Field, error) {
	path, value, valued := strings.Cut(text, "=")
	if path == "" || !valued {
		return Field{}, errors.New("write a field as PATH=VALUE, such as customer.id=42")
	}
	return Field{path, value}, nil
}

// in looks for the field in a text. With unions, an object of one member also stands for that member, as in Avro's JSON.
func (f Field) in(text []byte, unions bool) bool {
	// Most records are ruled out without being parsed. Only an escape or a number can be spelt another way.
	if _, err := strconv.ParseFloat(f.Value, 64); err != nil && !bytes.Contains(text, []byte(f.Value)) && bytes.IndexByte(text, '\\') < 0 {
		return false
	}
	if !json.Valid(text) { // which also bounds its depth
		return false
	}
	w := walk{Decoder: json.NewDecoder(bytes.NewReader(text)), sought: f.Value, unions: unions}
	w.UseNumber()
	return w.value([]string{f.Path})
}

// walk reads valid JSON once, and keeps none of it.
type walk struct {
	*json.Decoder
	sought string
	unions bool
}

// value reads one value, and reports whether any of the paths leads from there to what is sought.
func (w walk) value(paths []string) (found bool) {
	if len(paths) == 0 {
		_ = w.Decode(new(json.RawMessage))
		return false
	}
	switch token, _ := w.Token(); token {
	case json.Delim('['):
		for w.More() {
			found = w.value(paths) || found
		}
	case json.Delim('{'):
		found = w.members(paths)
	default:
		for _, path := range paths {
			found = found || path == "" && w.is(token)
		}
		return found
	}
	_, _ = w.Token()
	return found
}

func (w walk) members(paths []string) (found bool) {
	for first := true; w.More(); first = false {
		token, _ := w.Token()
		name, _ := token.(string)
		var below []string
		for _, path := range paths {
			if path != "" && path == name {
				below = append(below, "")
			} else if rest, ok := strings.CutPrefix(path, name+"."); ok {
				below = append(below, rest)
			}
		}
		if first && len(below) == 0 && w.unions {
			found = w.value(paths) && !w.More()
		} else {
			found = w.value(below) || found
		}
	}
	return found
}

func (w walk) is(token json.Token) bool {
	switch token := token.(type) {
	case string:
		return token == w.sought
	case bool:
		return strconv.FormatBool(token) == w.sought
	case json.Number:
		has, hasErr := token.Float64()
		wants, wantsErr := strconv.ParseFloat(w.sought, 64)
		return string(token) == w.sought || hasErr == nil && wantsErr == nil && has == wants && max(len(token), len(w.sought)) <= exactDigits
	}
	return w.sought == "null"
}
