package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/offsetspec"
	"github.com/millrace/millrace/sdk"
)

type (
	rawMessage = sdk.Message[[]byte, []byte]
	rawRecord  = sdk.Record[[]byte, []byte]
)

// printedPair is a key and a value as consume prints them: text, null, or base64 under another name.
type printedPair struct {
	Key         **string `json:"key,omitempty"`
	KeyBase64   []byte   `json:"key_base64,omitempty"`
	Value       **string `json:"value,omitempty"`
	ValueBase64 []byte   `json:"value_base64,omitempty"`
}

type printedPlace struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp int64  `json:"timestamp"`
}

func placeOf(r rawRecord) printedPlace {
	return printedPlace{r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli()}
}

type printedRecord struct {
	printedPlace
	printedPair
	Headers []printedPair `json:"headers,omitempty"`
}

// printBytes returns nil text for a field to leave out, and a pointer to nil for null.
func printBytes(data []byte) (text **string, binary []byte) {
	switch {
	case data == nil:
		return new(*string), nil
	case utf8.Valid(data):
		return new(new(string(data))), nil
	}
	return nil, data
}

func printPair(key, value []byte) (pair printedPair) {
	pair.Key, pair.KeyBase64 = printBytes(key)
	pair.Value, pair.ValueBase64 = printBytes(value)
	return pair
}

func printRecord(r rawRecord) printedRecord {
	printed := printedRecord{placeOf(r), printPair(r.Key, r.Value), nil}
	for _, header := range r.Headers {
		printed.Headers = append(printed.Headers, printPair([]byte(header.Key), header.Value))
	}
	return printed
}

// base64Pair is printedPair with the same fields for every record.
type base64Pair struct {
	Key   []byte `json:"key_base64"`
	Value []byte `json:"value_base64"`
}

func printBase64(r rawRecord) any {
	headers := []base64Pair{}
	for _, header := range r.Headers {
		headers = append(headers, base64Pair{[]byte(header.Key), header.Value})
	}
	return struct {
		printedPlace
		base64Pair
		Headers []base64Pair `json:"headers"`
	}{placeOf(r), base64Pair{r.Key, r.Value}, headers}
}

// givenPair is printedPair as produce reads it, where any JSON may stand for text.
type givenPair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 givenBase64     `json:"value_base64"`
}

// givenBase64 tells null from a field that is absent.
type givenBase64 struct {
	data  []byte
	given bool
}

func (g *givenBase64) UnmarshalJSON(text []byte) error {
	g.given = true
	return json.Unmarshal(text, &g.data)
}

type givenRecord struct {
	givenPair
	Headers   json.RawMessage `json:"headers"`
	Timestamp json.RawMessage `json:"timestamp"`
	Partition *int32          `json:"partition"`
	// What consume adds, and produce cannot choose.
	Topic   string `json:"topic"`
	Offset  int64  `json:"offset"`
	KeyID   int32  `json:"key_schema_id"`
	ValueID int32  `json:"value_schema_id"`
}

func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "it"), wrong.Value)
		}
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("more follows the object")
	}
	return nil
}

func parseRecordJSON(line []byte, schemas *encoders) (message rawMessage, err error) {
	if !utf8.Valid(line) {
		return message, errors.New("it is not UTF-8: convert the file, or use value_base64 for binary data")
	}
	var given givenRecord
	if err := decodeStrictly(line, &given); err != nil {
		return message, fmt.Errorf(`%w; want one {"key": …, "value": …} per line, or leave out --format to send lines as they are`, err)
	}
	if given.Value == nil && !given.ValueBase64.given {
		return message, errors.New(`it has no "value"; use null for a tombstone`)
	}
	message.Partition = given.Partition
	if message.Key, message.Value, err = given.bytes(); err != nil {
		return message, err
	}
	if err := cmp.Or(schemas.key.given("--key-schema", given.Key, given.KeyID, &message.Key), schemas.value.given("--schema", given.Value, given.ValueID, &message.Value)); err != nil {
		return message, err
	}
	if message.Headers, err = parseHeaders(given.Headers); err != nil {
		return message, fmt.Errorf("headers: %w", err)
	}
	message.Timestamp, err = parseTimestamp(given.Timestamp)
	return message, err
}

func (p givenPair) bytes() (key, value []byte, err error) {
	if p.Key != nil && p.KeyBase64 != nil || p.Value != nil && p.ValueBase64.data != nil {
		return nil, nil, errors.New("a field is given both as text and as base64")
	}
	key, value = p.KeyBase64, p.ValueBase64.data
	if p.Key != nil {
		key = jsonBytes(p.Key)
	}
	if p.Value != nil {
		value = jsonBytes(p.Value)
	}
	return key, value, nil
}

func isNull(raw json.RawMessage) bool { return raw == nil || string(raw) == "null" }

// jsonBytes takes valid JSON: a string stands for its text, null for nil, and anything else for itself.
func jsonBytes(raw json.RawMessage) []byte {
	if isNull(raw) {
		return nil
	}
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return []byte(text)
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, raw)
	return compact.Bytes()
}

func parseHeaders(raw json.RawMessage) (headers []sdk.Header, err error) {
	if isNull(raw) {
		return nil, nil
	}
	var byName map[string]json.RawMessage
	if json.Unmarshal(raw, &byName) == nil {
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			headers = append(headers, sdk.Header{Key: name, Value: jsonBytes(byName[name])})
		}
		return headers, nil
	}
	var pairs []givenPair
	if err := decodeStrictly(raw, &pairs); err != nil {
		return nil, err
	}
	for _, pair := range pairs {
		key, value, err := pair.bytes()
		if err != nil || key == nil {
			return nil, cmp.Or(err, errors.New("one has no key"))
		}
		headers = append(headers, sdk.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

func parseTimestamp(raw json.RawMessage) (time.Time, error) {
	if isNull(raw) {
		return time.Time{}, nil
	}
	text := string(jsonBytes(raw))
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil && millis >= -1 && millis <= maxTimestamp { // -1 is Kafka's "none"
		return time.UnixMilli(millis), nil
	}
	if moment, err := offsetspec.ParseTime(text); err == nil && moment.UnixMilli() >= 0 && moment.UnixMilli() <= maxTimestamp {
		return moment, nil
	}
	return time.Time{}, errors.New(`timestamp must be milliseconds since 1970, or like "2026-01-31T09:00:00Z"`)
}

// maxTimestamp, in the year 2262, is the last millisecond that franz-go can carry. It also catches microseconds given by mistake.
const maxTimestamp = math.MaxInt64 / int64(time.Millisecond)

// looksLikeSeconds reports whether a timestamp falls in early 1970, and as seconds would fall between 2001 and 2286.
func looksLikeSeconds(t time.Time) bool { return t.UnixMilli() >= 1e9 && t.UnixMilli() < 1e10 }
