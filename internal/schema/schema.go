// Package schema parses Avro, Protobuf and JSON Schema, compares versions, and checks, decodes and encodes the
// values that records carry. It does no I/O: all that a schema builds on is handed to Parse.
package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MaxTextBytes caps one schema's text, and MaxTotalBytes that with all that it builds on.
	MaxTextBytes, MaxTotalBytes = 1 << 20, 4 << 20
	// MaxReferences caps the schemas that one builds on, directly or not.
	MaxReferences = 200
	// MaxNesting caps the brackets that are open at once in a schema's text.
	MaxNesting = 128
	// MaxValueNesting caps how deep a value goes.
	MaxValueNesting = 500
	// A schema can make a short value take very long, so a check gets baseSteps, and stepsPerByte of the value.
	baseSteps, stepsPerByte = 10_000, 16
)

var (
	// ErrTooLarge means that a schema passes one of the bounds on its size.
	ErrTooLarge = errors.New("the schema is too large")

	errTooCostly = errors.New("it takes too many steps to check against this schema")
	errTooDeep   = fmt.Errorf("it is nested more than %d deep", MaxValueNesting)
	errCutShort  = errors.New("it is cut short")
	errNotUTF8   = errors.New("text is not UTF-8")
)

// Type is a schema's language. Its numbers are stored.
type Type uint8

// The types.
const (
	Avro Type = iota
	Protobuf
	JSON
)

// TypeNames holds the registry's name for each Type.
var TypeNames = []string{"AVRO", "PROTOBUF", "JSON"}

func (t Type) String() string { return TypeNames[t] }

// TypeNamed returns the type with a name. No name means Avro.
func TypeNamed(name string) (Type, error) {
	at := slices.Index(TypeNames, cmp.Or(strings.ToUpper(name), Avro.String()))
	if at < 0 {
		return 0, fmt.Errorf("%.40q is not a schema type: use one of %s", name, strings.Join(TypeNames, ", "))
	}
	return Type(at), nil
}

// Source is a schema's text, with all that it builds on. Protobuf may also be a FileDescriptorProto in base64.
type Source struct {
	Type Type
	Text string
	// Imports has each schema after those that it builds on itself.
	Imports []Import
}

// Import is a schema that another builds on, under the name of its type, file or URL.
type Import struct{ Name, Text string }

// Size is the length of all its text.
func (s Source) Size() int {
	size := len(s.Text)
	for _, i := range s.Imports {
		size += len(i.Text)
	}
	return size
}

// Schema is a parsed schema. It is safe for many goroutines.
type Schema struct {
	Type Type
	// Flaw is a fault that older tools let through, and that does not keep values from being read.
	Flaw error
	language
}

// language is what differs by type. A payload is a value without its id.
type language interface {
	tabular
	canonical(normalize bool) (string, error)
	// reads says why not all that is written under another schema of the same type can be read under this one.
	reads(writer language) []string
	check(payload []byte) error
	// toJSON is given only what has passed check.
	toJSON(payload []byte) ([]byte, error)
	fromJSON(text []byte, message string) ([]byte, error)
}

// Parse checks a schema.
func Parse(source Source) (s *Schema, err error) {
	source.Text = strings.TrimPrefix(source.Text, "\ufeff")
	switch nesting, _ := measure(source.Text); {
	case len(source.Text) > MaxTextBytes:
		return nil, fmt.Errorf("%w: it has over %d bytes; move parts of it into references", ErrTooLarge, MaxTextBytes)
	case source.Size() > MaxTotalBytes || len(source.Imports) > MaxReferences:
		return nil, fmt.Errorf("%w: with its references it may have %d bytes, in %d schemas", ErrTooLarge, MaxTotalBytes, MaxReferences)
	case strings.TrimSpace(source.Text) == "":
		return nil, errors.New("it is empty")
	case !utf8.ValidString(source.Text):
		return nil, errNotUTF8
	case nesting > MaxNesting:
		return nil, fmt.Errorf("it is nested more than %d deep", MaxNesting)
	}
	s = &Schema{Type: source.Type}
	switch source.Type {
	case Protobuf:
		s.language, err = parseProtobuf(source)
	case JSON:
		s.language, err = parseJSONSchema(source)
	default:
		var parsed *avroSchema
		if parsed, err = parseAvro(source); err == nil {
			s.language, s.Flaw = parsed, parsed.flaw
		}
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// measure returns the most brackets that are open at once in JSON or a .proto file, and about how many things it declares.
func measure(text string) (deepest, declarations int) {
	for i, depth := 0, 0; i < len(text); i++ {
		switch c := text[i]; c {
		case '{', '[', '<':
			depth, declarations = depth+1, declarations+1
			deepest = max(deepest, depth)
		case ';', ',':
			declarations++
		case '}', ']', '>':
			depth--
		case '"', '\'':
			for i++; i < len(text) && text[i] != c; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '/':
			if end, isComment := commentEnds[text[i:min(i+2, len(text))]]; isComment {
				comment, _, _ := strings.Cut(text[i+2:], end)
				i += 1 + len(comment) + len(end)
			}
		}
	}
	return deepest, declarations
}

var commentEnds = map[string]string{"//": "\n", "/*": "*/"}

// Canonical returns the text by which the schema is known, however it was laid out. With normalize, the order of
// whatever has no meaning is fixed too.
func (s *Schema) Canonical(normalize bool) (string, error) { return s.canonical(normalize) }

// Check says why a payload does not decode.
func (s *Schema) Check(payload []byte) error { return s.check(payload) }

// ToJSON decodes a payload into JSON on one line.
func (s *Schema) ToJSON(payload []byte) ([]byte, error) {
	if err := s.check(payload); err != nil {
		return nil, err
	}
	return s.toJSON(payload)
}

// FromJSON is the inverse of ToJSON. message names one of a Protobuf schema's, or is empty for the first.
func (s *Schema) FromJSON(text []byte, message string) ([]byte, error) {
	if message != "" && s.Type != Protobuf {
		return nil, fmt.Errorf("only a Protobuf schema has messages, and this one is %s", s.Type)
	}
	return s.fromJSON(text, message)
}

// within says where in a value an error lies. Of a long path it keeps the inner end.
func within(field string, err error) error {
	const longest = 120
	inner, ok := err.(*fieldError)
	if !ok {
		return &fieldError{field, err}
	}
	if len(inner.path) < longest {
		inner.path = field + "." + inner.path
	}
	return inner
}

type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return "field " + e.path + ": " + e.err.Error() }
func (e *fieldError) Unwrap() error { return e.err }
