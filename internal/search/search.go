// Package search says whether a record is the one that somebody is looking for, and where its key is likely to lie.
// The console and the command line share it, so that both find the same records. It does no I/O.
package search

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"strings"
)

// Query finds the records that meet all of its parts. The zero value finds every record.
type Query struct {
	// Key, unless it is nil, is the whole key: its bytes, or what they decode to.
	Key     []byte
	Headers []Header
	// Text is somewhere in the key, the value or a header, in the same case.
	Text   string
	Fields []Field
}

// Header is one that a record must have. A nil Value stands for any.
type Header struct {
	Name  string
	Value []byte
}

// ParseHeader reads NAME=VALUE, or NAME alone.
func ParseHeader(text string) (Header, error) {
	name, value, valued := strings.Cut(text, "=")
	if name == "" {
		return Header{}, errors.New("write a header as NAME=VALUE, or as NAME for any value")
	}
	if !valued {
		return Header{Name: name}, nil
	}
	return Header{name, []byte(value)}, nil
}

// Record is what a query looks at. Headers may be nil.
type Record struct {
	Key, Value []byte
	Headers    iter.Seq2[[]byte, []byte]
}

// Decoder returns a key or a value as JSON, or nil if it does not carry a schema that it fits.
type Decoder func(data []byte) []byte

// Empty reports whether the query finds every record.
func (q *Query) Empty() bool {
	return q.Key == nil && len(q.Headers) == 0 && q.Text == "" && len(q.Fields) == 0
}

// Matches reports whether the record is sought. decode may be nil, and is called only where the bytes leave that open.
func (q *Query) Matches(r Record, decode Decoder) bool {
	key, value := part{raw: r.Key, decode: decode}, part{raw: r.Value, decode: decode}
	if q.Key != nil && !key.is(q.Key) {
		return false
	}
	for _, h := range q.Headers {
		if !r.hasHeader(func(name, value []byte) bool {
			return string(name) == h.Name && (h.Value == nil || bytes.Equal(value, h.Value))
		}) {
			return false
		}
	}
	if text := []byte(q.Text); len(text) > 0 && !value.holds(text) && !key.holds(text) &&
		!r.hasHeader(func(name, value []byte) bool { return bytes.Contains(name, text) || bytes.Contains(value, text) }) {
		return false
	}
	for _, f := range q.Fields {
		if decoded := value.decoded(); decoded != nil && !f.in(decoded, true) || decoded == nil && !f.in(r.Value, false) {
			return false
		}
	}
	return true
}

func (r Record) hasHeader(fits func(name, value []byte) bool) bool {
	if r.Headers != nil {
		for name, value := range r.Headers {
			if fits(name, value) {
				return true
			}
		}
	}
	return false
}

// part is a key or a value, which is decoded once at most.
type part struct {
	raw, text []byte
	decode    Decoder
}

func (p *part) decoded() []byte {
	if p.decode != nil {
		p.text, p.decode = p.decode(p.raw), nil
	}
	return p.text
}

func (p *part) holds(text []byte) bool {
	return bytes.Contains(p.raw, text) || bytes.Contains(p.decoded(), text)
}

func (p *part) is(whole []byte) bool {
	if p.raw != nil && bytes.Equal(p.raw, whole) {
		return true
	}
	text, unquoted := p.decoded(), ""
	return len(text) > 0 && (bytes.Equal(text, whole) || text[0] == '"' && json.Unmarshal(text, &unquoted) == nil && unquoted == string(whole))
}
