package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

// room bounds what is shown of one record: its key or its value, either of those if it is binary, its headers, and each of their parts.
type room struct{ text, hex, headers, header int }

var (
	inList = room{text: 16 << 10, hex: 1 << 10, headers: 32, header: 256}
	inFull = room{text: 16 << 20, hex: 1 << 20, headers: 10_000, header: 1 << 20}
)

// maxLaidOutNesting bounds the indentation, which would otherwise grow with the square of a value's length.
const maxLaidOutNesting = 64

// shown is bytes as a person can read them.
type shown struct {
	// Kind is null, text, json or hex.
	Kind  string `json:"kind"`
	Text  string `json:"text"`
	Bytes int    `json:"bytes"`
	Cut   bool   `json:"cut"`
	// Schema is the id under which it was decoded. Undecoded says why it was not, if it seems to have one.
	Schema    int32  `json:"schema,omitempty"`
	Undecoded string `json:"undecoded,omitempty"`
}

func show(data []byte, maxText, maxHex int) shown {
	s := shown{Kind: "text", Bytes: len(data), Cut: len(data) > maxText}
	head := data[:min(len(data), maxText)]
	unprintable := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }
	var laidOut bytes.Buffer
	switch {
	case data == nil:
		s.Kind = "null"
	case !utf8.Valid(data) || bytes.ContainsFunc(head, unprintable):
		s.Kind, s.Text, s.Cut = "hex", strings.TrimSuffix(hex.Dump(data[:min(len(data), maxHex)]), "\n"), len(data) > maxHex
	// Laid out here, since a browser would round long numbers.
	case len(data) <= min(maxText, inFull.hex) && isShallowJSON(data) && json.Indent(&laidOut, data, "", "  ") == nil && laidOut.Len() <= 4*maxText:
		s.Kind, s.Text = "json", laidOut.String()
	default:
		s.Text = strings.ToValidUTF8(string(head), "")
	}
	return s
}

func isShallowJSON(data []byte) bool {
	if !bytes.ContainsAny(data, "{[") || !json.Valid(data) {
		return false
	}
	tokens := json.NewDecoder(bytes.NewReader(data))
	tokens.UseNumber()
	for depth := 0; depth <= maxLaidOutNesting; {
		switch token, err := tokens.Token(); {
		case err != nil:
			return true
		case token == json.Delim('{') || token == json.Delim('['):
			depth++
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		}
	}
	return false
}

// decoder turns a key or a value into JSON, if it carries the id of a schema that it fits.
type decoder func([]byte) (text []byte, id int32, err error)

func (decode decoder) show(data []byte, r room) shown {
	text, id, err := decode(data)
	if err != nil {
		s := show(data, r.text, r.hex)
		if id != 0 {
			s.Undecoded = err.Error()
		}
		return s
	}
	s := show(text, r.text, r.hex)
	s.Bytes, s.Schema = len(data), id
	return s
}

type recordRow struct {
	Partition int32      `json:"partition"`
	Offset    int64      `json:"offset"`
	Ms        int64      `json:"ms"`
	Key       shown      `json:"key"`
	Value     shown      `json:"value"`
	Headers   [][2]shown `json:"headers"`
	// MoreHeaders counts those that are left out.
	MoreHeaders int  `json:"moreHeaders"`
	Aborted     bool `json:"aborted"`
}

// row also returns the memory that it takes.
func (decode decoder) row(partition int32, r record.Record, aborted bool, within room) (row recordRow, size int) {
	row = recordRow{partition, r.Offset, r.Timestamp, decode.show(r.Key, within), decode.show(r.Value, within), [][2]shown{}, 0, aborted}
	size = len(row.Key.Text) + len(row.Value.Text)
	for key, value := range r.Headers() {
		if len(row.Headers) == within.headers || size > 4*inFull.text {
			row.MoreHeaders++
			continue
		}
		pair := [2]shown{show(key, within.header, within.header), show(value, within.header, within.header)}
		row.Headers, size = append(row.Headers, pair), size+len(pair[0].Text)+len(pair[1].Text)
	}
	return row, size
}
