package schema

import (
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// These read a compiled subschema in one way, whichever draft it is of.

var anything, nothing = &jsonschema.Schema{Bool: new(true)}, &jsonschema.Schema{Bool: new(false)}

// typeSet is a set of JSON's types, in which numbers are whole or not.
type typeSet uint8

const (
	nullType typeSet = 1 << iota
	booleanType
	integerType
	fractionType
	stringType
	arrayType
	objectType

	numberType = integerType | fractionType
	anyType    = objectType<<1 - 1
)

var typesByName = map[string]typeSet{
	"null": nullType, "boolean": booleanType, "integer": integerType, "number": numberType, "string": stringType, "array": arrayType, "object": objectType,
}

func (t typeSet) String() string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(typesByName)), func(name string) bool {
		return t&typesByName[name] == 0 || name == "number" && t&fractionType == 0
	})
	return strings.Join(names, ", ")
}

// ownTypes is what the keyword "type" allows.
func ownTypes(s *jsonschema.Schema) (types typeSet) {
	switch {
	case s.Bool != nil && !*s.Bool:
		return 0
	case s.Types == nil:
		return anyType
	}
	for _, name := range s.Types.ToStrings() {
		types |= typesByName[name]
	}
	return types
}

// orElse takes a keyword that is absent, a boolean or a schema.
func orElse(keyword any, absent *jsonschema.Schema) *jsonschema.Schema {
	switch keyword := keyword.(type) {
	case bool:
		return map[bool]*jsonschema.Schema{true: anything, false: nothing}[keyword]
	case *jsonschema.Schema:
		if keyword != nil {
			return keyword
		}
	}
	return absent
}

// otherProperties is the schema of those that no name or pattern matches.
func otherProperties(s *jsonschema.Schema) *jsonschema.Schema {
	if len(inPlace(s)) > 0 {
		return orElse(s.AdditionalProperties, anything)
	}
	return orElse(s.AdditionalProperties, orElse(s.UnevaluatedProperties, anything))
}

// propertyOf returns the schemas that hold for a property.
func propertyOf(s *jsonschema.Schema, name string) (all []*jsonschema.Schema) {
	if named := s.Properties[name]; named != nil {
		all = append(all, named)
	}
	for pattern, matched := range s.PatternProperties {
		if pattern.MatchString(name) {
			all = append(all, matched)
		}
	}
	if len(all) == 0 {
		return append(all, otherProperties(s))
	}
	return all
}

func patternsOf(s *jsonschema.Schema) map[string]*jsonschema.Schema {
	byText := map[string]*jsonschema.Schema{}
	for pattern, matched := range s.PatternProperties {
		byText[pattern.String()] = matched
	}
	return byText
}

// itemsOf returns the schemas of an array's first items, and that of the rest.
func itemsOf(s *jsonschema.Schema) (first []*jsonschema.Schema, rest *jsonschema.Schema) {
	if tuple, ok := s.Items.([]*jsonschema.Schema); ok {
		return tuple, orElse(s.AdditionalItems, anything)
	}
	return s.PrefixItems, orElse(s.Items, orElse(s.Items2020, anything))
}

func itemOf(s *jsonschema.Schema, index int) *jsonschema.Schema {
	first, rest := itemsOf(s)
	if index < len(first) {
		return first[index]
	}
	return rest
}

// dependents returns what the presence of a property calls for: other properties, or a schema.
func dependents(s *jsonschema.Schema) (names map[string][]string, schemas map[string]*jsonschema.Schema) {
	names, schemas = map[string][]string{}, map[string]*jsonschema.Schema{}
	for name, dependent := range s.Dependencies {
		if required, ok := dependent.([]string); ok {
			names[name] = required
		} else {
			schemas[name] = orElse(dependent, anything)
		}
	}
	for name, required := range s.DependentRequired {
		names[name] = slices.Concat(names[name], required)
	}
	for name, dependent := range s.DependentSchemas {
		schemas[name] = &jsonschema.Schema{Location: dependent.Location, AllOf: present(dependent, schemas[name])}
	}
	return names, schemas
}

func present(schemas ...*jsonschema.Schema) []*jsonschema.Schema {
	return slices.DeleteFunc(schemas, func(s *jsonschema.Schema) bool { return s == nil })
}

// inPlace lists the subschemas that apply to the same value.
func inPlace(s *jsonschema.Schema) []*jsonschema.Schema {
	all := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, []*jsonschema.Schema{s.Ref, s.Not, s.If, s.Then, s.Else})
	for _, dependent := range s.Dependencies {
		all = append(all, orElse(dependent, nil))
	}
	return present(slices.AppendSeq(all, maps.Values(s.DependentSchemas))...)
}

// inside lists the subschemas that apply to a value's parts.
func inside(s *jsonschema.Schema) []*jsonschema.Schema {
	first, rest := itemsOf(s)
	all := slices.Concat(first, []*jsonschema.Schema{rest, orElse(s.AdditionalProperties, nil), s.UnevaluatedProperties, s.UnevaluatedItems, s.PropertyNames, s.Contains})
	all = slices.AppendSeq(slices.AppendSeq(all, maps.Values(s.Properties)), maps.Values(s.PatternProperties))
	return slices.DeleteFunc(all, func(s *jsonschema.Schema) bool { return s == nil || s.Bool != nil })
}

// conjuncts lists a schema with all that it includes outright.
func conjuncts(s *jsonschema.Schema) []*jsonschema.Schema {
	all, seen := []*jsonschema.Schema{s}, map[*jsonschema.Schema]bool{}
	for i := 0; i < len(all); i++ {
		for _, part := range append(present(all[i].Ref), all[i].AllOf...) {
			if !seen[part] {
				all, seen[part] = append(all, part), true
			}
		}
	}
	return all
}

// typesOf holds at least the types that a schema allows.
func typesOf(s *jsonschema.Schema) typeSet {
	types := anyType
	for _, part := range conjuncts(s) {
		types &= ownTypes(part)
	}
	return types
}

func where(s *jsonschema.Schema) string { return strings.TrimPrefix(s.Location, rootURL) }
