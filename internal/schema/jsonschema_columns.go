package schema

import (
	"cmp"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/millrace/millrace/internal/column"
)

var jsonColumns = map[string]column.Kind{
	"boolean": column.Boolean, "integer": column.Long, "number": column.Double, "string": column.String, "date": column.Date, "date-time": column.TimestampTZ,
}

// row does not hold a value to its schema. What that leaves open is inferred.
func (*jsonSchema) row(payload []byte, a *column.Arena) (column.Value, error) {
	return column.ParseJSON(payload, a)
}

func (s *jsonSchema) sample(_ []byte, b *sampling) column.Value {
	v := s.validator()
	defer s.validators.Put(v)
	return sampleJSON(v.root, b)
}

// sampleJSON declares only what has one type besides null.
func sampleJSON(s *jsonschema.Schema, b *sampling) column.Value {
	typesOf := func(s *jsonschema.Schema) []string {
		if s.Types == nil {
			return nil
		}
		return s.Types.ToStrings()
	}
	for range maxIndirection {
		branches := slices.DeleteFunc(slices.Concat(s.OneOf, s.AnyOf, s.AllOf), func(b *jsonschema.Schema) bool { return slices.Equal(typesOf(b), []string{"null"}) })
		if s.Ref != nil {
			s = s.Ref
		} else if len(branches) == 1 && s.Types == nil {
			s = branches[0]
		}
	}
	types := slices.DeleteFunc(typesOf(s), func(name string) bool { return name == "null" })
	items, _ := s.Items.(*jsonschema.Schema)
	switch items = cmp.Or(items, s.Items2020); {
	case len(types) != 1 || slices.Contains(b.inside, any(s)):
		return column.Null
	case types[0] == "object":
		return b.nested(column.Struct, s, func(add func(column.Value)) {
			for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
				add(sampleJSON(s.Properties[name], b).Named(name))
			}
		})
	case types[0] == "array" && items != nil:
		return b.nested(column.List, s, func(add func(column.Value)) { add(sampleJSON(items, b)) })
	case types[0] == "string" && s.Format != nil && (s.Format.Name == "date" || s.Format.Name == "date-time"):
		return column.Sample(jsonColumns[s.Format.Name])
	}
	return column.Sample(jsonColumns[types[0]])
}
