package column

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxColumns caps a table's fields at all depths, and MaxNameBytes the name of each.
	MaxColumns, MaxNameBytes = 1000, 255
	// Reserved begins the names that no top-level field of a value may have.
	Reserved = "_kafka"
)

// Type is a column, or a part of one.
type Type struct {
	ID        int    `json:"id"`
	Name      string `json:"name"`
	Kind      Kind   `json:"kind"`
	Precision uint8  `json:"precision,omitempty"`
	Scale     uint8  `json:"scale,omitempty"`
	Required  bool   `json:"required,omitempty"`
	// Big is set once it holds an integer that a double cannot.
	Big bool `json:"big,omitempty"`
	// Fields holds a struct's, which are only ever added to; or a list's element; or a map's key and value.
	Fields []*Type `json:"fields,omitempty"`

	// byName is of a struct's fields, and seenIn the last value of its struct that had this one.
	byName map[string]int32
	seenIn *Value
}

// String is Iceberg's name for it, if it is not nested.
func (t *Type) String() string {
	if t.Kind == Decimal {
		return fmt.Sprintf("decimal(%d, %d)", t.Precision, t.Scale)
	}
	return t.Kind.String()
}

func (t *Type) clone() *Type {
	c := *t
	c.Fields, c.byName, c.seenIn = slices.Clone(t.Fields), nil, nil
	for i, field := range c.Fields {
		c.Fields[i] = field.clone()
	}
	return &c
}

// field returns the index of one of a struct's, or -1. Most often it is the one that is expected.
func (t *Type) field(name string, expected int32) int32 {
	if int(expected) < len(t.Fields) && t.Fields[expected].Name == name {
		return expected
	}
	if len(t.byName) != len(t.Fields) {
		t.byName = make(map[string]int32, len(t.Fields))
		for i, field := range t.Fields {
			t.byName[field.Name] = int32(i)
		}
	}
	if i, ok := t.byName[nameFor(name)]; ok {
		return i
	}
	return -1
}

// nameFor has no dots, by which readers tell a path.
func nameFor(field string) string { return strings.ReplaceAll(field, ".", "_") }

// Schema is all of a table's columns. One that has been used for a file is never changed: Fit returns another.
// It serves one goroutine at a time.
type Schema struct {
	// ID rises with each change.
	ID   int   `json:"id"`
	Root *Type `json:"root"`
	// LastID is the highest that a type has had, and Count how many there are.
	LastID int `json:"last_id"`
	Count  int `json:"count"`
	// Readable is the ID of the oldest schema whose files can be read under this one.
	Readable int `json:"readable"`
}

func (s *Schema) next() *Schema {
	next := *s
	next.ID, next.Root = s.ID+1, s.Root.clone()
	return &next
}
