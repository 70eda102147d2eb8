package client

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes bounds a line of input, so that a file without line breaks cannot use up memory.
const maxLineBytes = 64 << 20

// scanLines reads text whose lines end in LF, CRLF or CR. A byte order mark is
// honoured and dropped; without one, the bytes pass unchanged.
func scanLines(input io.Reader) *bufio.Scanner {
	buffered := bufio.NewReader(input)
	input = buffered
	// The decoder waits for three bytes, which would hold up a short first line that is being typed.
	if first, err := buffered.Peek(1); err == nil && first[0] >= 0xef {
		input = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
	}
	scanner := bufio.NewScanner(input)
	scanner.Buffer(make([]byte, 64<<10), maxLineBytes)
	afterCR, searched := false, 0
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && len(data) > 0 && data[0] == '\n' {
			start = 1
		}
		from := max(start, searched) // a long line arrives in many reads, and is searched only once
		if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
			end := from + i
			afterCR, searched = data[end] == '\r', 0
			return end + 1, data[start:end], nil
		}
		if searched = len(data); atEOF && len(data) > start {
			searched = 0
			return len(data), data[start:], nil
		}
		return 0, nil, nil
	})
	return scanner
}
