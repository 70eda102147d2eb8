package schema

import "github.com/millrace/millrace/internal/column"

// tabular is how a language gives a table its rows. A type that holds itself becomes JSON text where it recurs.
type tabular interface {
	row(payload []byte, a *column.Arena) (column.Value, error)
	sample(payload []byte, b *sampling) column.Value
}

// Row decodes a payload for a table. The value shares the payload's memory.
func (s *Schema) Row(payload []byte, a *column.Arena) (column.Value, error) { return s.row(payload, a) }

// Sample returns all the types that the schema declares for a payload which decodes, so that columns exist before they hold anything.
func (s *Schema) Sample(payload []byte) column.Value {
	return s.sample(payload, &sampling{left: column.MaxColumns})
}

// Position returns the bytes by which a payload that decodes names one of a Protobuf schema's messages. Other schemas have none.
func (s *Schema) Position(payload []byte) []byte {
	if parsed, ok := s.language.(*protoSchema); ok {
		message, _, _ := parsed.messageOf(payload)
		return positionOf(message)
	}
	return nil
}

// sampling bounds a sample, since a few named types that use each other can stand for millions of columns.
type sampling struct {
	left int
	// inside lists the types that are being sampled.
	inside []any
}

// nested calls items unless that would go too far.
func (b *sampling) nested(kind column.Kind, of any, items func(add func(column.Value))) column.Value {
	if b.left <= 0 || len(b.inside) >= column.MaxDepth {
		return column.Null
	}
	v := column.Value{Kind: kind}
	b.inside = append(b.inside, of)
	items(func(item column.Value) { v.Items, b.left = append(v.Items, item), b.left-1 })
	b.inside = b.inside[:len(b.inside)-1]
	return v
}
