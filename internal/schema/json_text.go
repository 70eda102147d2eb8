package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxNumberLength and maxExponent bound a JSON number, which is compared as an exact fraction.
const maxNumberLength, maxExponent = 400, 400

// decodeJSON reads one value, and keeps its numbers as they are written.
func decodeJSON(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("it is not JSON: %w, in line %d", err, 1+bytes.Count(text[:min(int(syntax.Offset), len(text))], []byte("\n")))
		}
		return nil, fmt.Errorf("it is not JSON: %w", errCutShort)
	}
	if _, err := decoder.Token(); err != io.EOF {
		return nil, errors.New("it is not JSON: more follows the first value")
	}
	return value, checkBounds(value, 0)
}

func checkBounds(value any, depth int) error {
	if depth > MaxValueNesting {
		return errTooDeep
	}
	switch value := value.(type) {
	case json.Number:
		_, digits, _ := strings.Cut(strings.ToLower(string(value)), "e")
		if exponent, _ := strconv.Atoi(digits); len(value) > maxNumberLength || exponent > maxExponent || exponent < -maxExponent {
			return fmt.Errorf("the number %.20s has more than %d digits", value, maxNumberLength)
		}
	case []any:
		for _, item := range value {
			if err := checkBounds(item, depth+1); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, item := range value {
			if err := checkBounds(item, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// encodeJSON writes what decodeJSON gave, on one line and with its keys in order.
func encodeJSON(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

func compactJSON(text []byte) ([]byte, error) {
	var out bytes.Buffer
	err := json.Compact(&out, text)
	return out.Bytes(), err
}

// LaidOut returns a schema's text in lines, for people. What is not JSON has them already.
func LaidOut(text string) string {
	var out bytes.Buffer
	if json.Indent(&out, []byte(text), "", "  ") != nil || out.Len() > MaxTotalBytes {
		return text
	}
	return out.String()
}
