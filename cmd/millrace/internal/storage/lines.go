package storage

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

// lines prints things one to a line: as `kind name=value ...`, or as a JSON object.
type lines struct {
	out    *bufio.Writer
	asJSON bool
}

// print takes names and values in turn. Its error is the first that the output has met.
func (l lines) print(kind string, fields ...any) error {
	var line []byte
	if l.asJSON {
		line = appendJSON(nil, append([]any{"type", kind}, fields...))
	} else {
		line = appendText([]byte(kind), fields)
	}
	_, err := l.out.Write(append(line, '\n'))
	return err
}

// A value of type [][]any is a list of things with fields of their own.

func appendText(line []byte, fields []any) []byte {
	for i := 0; i < len(fields); i += 2 {
		line = fmt.Appendf(line, " %s=", fields[i])
		switch value := fields[i+1].(type) {
		case []byte:
			if value == nil {
				line = append(line, "null"...)
			} else {
				line = strconv.AppendQuote(line, string(value))
			}
		case [][]any:
			line = append(line, '[')
			for _, item := range value {
				line = appendText(line, item)
			}
			line = append(line, " ]"...)
		default:
			line = append(line, cli.Printable(fmt.Sprint(value))...)
		}
	}
	return line
}

// appendJSON writes bytes as `consume` does: as text or null, or else as base64 under another name.
func appendJSON(line []byte, fields []any) []byte {
	line = append(line, '{')
	for i := 0; i < len(fields); i += 2 {
		name, value := fields[i].(string), fields[i+1]
		switch typed := value.(type) {
		case []byte:
			if !utf8.Valid(typed) {
				name += "_base64"
			} else if typed != nil {
				value = string(typed)
			}
		case [][]any:
			items := []json.RawMessage{}
			for _, item := range typed {
				items = append(items, appendJSON(nil, item))
			}
			value = items
		}
		if i > 0 {
			line = append(line, ',')
		}
		encoded, _ := json.Marshal(value) // numbers, text and maps of text always marshal
		line = fmt.Appendf(line, "%q:%s", name, encoded)
	}
	return append(line, '}')
}
