package schema

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// dice makes schemas and values from so few names and numbers that they often meet.
type dice struct{ *rand.Rand }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func some[T any](d dice, least, most int, one func() T) []T {
	items := []T{}
	for range least + d.IntN(most-least+1) {
		items = append(items, one())
	}
	return items
}

type object = map[string]any

func (d dice) name() string { return pick(d, "a", "b", "ab") }

func (d dice) jsonValue(depth int) any {
	switch kind := d.IntN(4); {
	case depth > 0 && kind == 0:
		return some(d, 0, 3, func() any { return d.jsonValue(depth - 1) })
	case depth > 0 && kind < 3:
		o := object{}
		for range d.IntN(4) {
			o[d.name()] = d.jsonValue(depth - 1)
		}
		return o
	}
	return pick[any](d, nil, true, false, -1, 0, 1, 2, 3, 4, 0.5, 1.5, "", "a", "b", "ab", "é\n")
}

func (d dice) jsonSchema(depth int) any {
	if d.IntN(10) == 0 {
		return d.IntN(2) == 0
	}
	s := object{}
	for range 1 + d.IntN(3) {
		d.addKeyword(s, depth)
	}
	return s
}

func (d dice) addKeyword(s object, depth int) {
	sub := func() any { return d.jsonSchema(depth - 1) }
	part := func() any { return pick(d, sub(), sub(), sub(), any(object{"$ref": "#"})) }
	switch d.IntN(8 + 14*min(depth, 1)) {
	case 0, 1, 2:
		types := []string{"null", "boolean", "integer", "number", "string", "array", "object", "object"}
		s["type"] = slices.Compact(some(d, 1, 2, func() string { return pick(d, types...) }))
	case 3:
		s["enum"] = []any{d.jsonValue(1)}
	case 4:
		s[pick(d, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")] = pick(d, 1, 2, 1.5)
	case 5:
		s[pick(d, "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains")] = d.IntN(3)
	case 6:
		maps.Copy(s, pick(d, object{"pattern": "^a"}, object{"pattern": "b"}, object{"uniqueItems": true}, object{"const": d.jsonValue(0)}, object{"enum": []any{"a", "b", nil}}))
	case 7:
		s["required"] = []string{d.name()}
	case 8, 9, 10, 11:
		s["properties"] = object{d.name(): part(), d.name(): sub()}
	case 12, 13:
		s["additionalProperties"] = pick(d, false, part())
	case 14:
		s["patternProperties"] = object{pick(d, "^a", "b"): sub()}
	case 15:
		s[pick(d, "items", "items", "additionalItems", "contains", "propertyNames", "unevaluatedProperties")] = part()
	case 16:
		s[pick(d, "items", "prefixItems")] = some(d, 1, 2, sub)
	case 17, 18, 19:
		s[pick(d, "allOf", "anyOf", "oneOf", "oneOf")] = some(d, 1, 3, sub)
	case 20:
		maps.Copy(s, pick(d, object{"not": sub()}, object{"if": sub(), "then": sub()}, object{"if": sub(), "then": sub(), "else": sub()}))
	case 21:
		s[pick(d, "dependencies", "dependentSchemas", "dependentRequired")] = object{d.name(): pick(d, sub(), any([]string{d.name()}))}
	}
}

// subschemas finds the objects in a schema that are schemas.
func subschemas(node any) (all []object) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			all = append(all, subschemas(item)...)
		}
	case object:
		all = append(all, node)
		for _, keyword := range slices.Sorted(maps.Keys(node)) {
			if named, ok := node[keyword].(object); ok && (keyword == "properties" || keyword == "patternProperties" || keyword == "dependencies" || keyword == "dependentSchemas") {
				for _, name := range slices.Sorted(maps.Keys(named)) {
					all = append(all, subschemas(named[name])...)
				}
			} else if keyword != "enum" && keyword != "dependentRequired" {
				all = append(all, subschemas(node[keyword])...)
			}
		}
	}
	return all
}

func TestJSONThatWasValidStaysValidAfterABackwardChange(t *testing.T) {
	var passed, refused, read, quick int
	for seed := range uint64(2000) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		tree, draft := object{}, pick(d, "http://json-schema.org/draft-07/schema", "https://json-schema.org/draft/2020-12/schema")
		parse := func() (*Schema, string) {
			tree["$schema"] = draft
			s, _ := Parse(Source{Type: JSON, Text: string(encodeJSON(tree))}) // some keywords are of one draft only
			return s, string(encodeJSON(tree))
		}
		for range 1 + d.IntN(3) {
			d.addKeyword(tree, 2)
		}
		older, before := parse()
		for range 1 + d.IntN(2) {
			if s := pick(d, subschemas(tree)...); len(s) > 0 && d.IntN(3) == 0 {
				delete(s, pick(d, slices.Sorted(maps.Keys(s))...))
			} else {
				d.addKeyword(s, 1)
			}
		}
		newer, after := parse()
		if older == nil || newer == nil {
			continue
		}
		if len(Backward.Objections(newer, older, 1)) > 0 {
			refused++
			continue
		}
		passed++
		for range 60 {
			value, written := encodeJSON(d.jsonValue(d.IntN(4))), older.language.(*jsonSchema)
			valid := written.checkInFull(value) == nil
			if written.plan.passes(value) {
				if quick++; !valid {
					t.Fatalf("seed %d: the quick pass takes %s under %s", seed, value, before)
				}
			}
			if !valid {
				continue
			}
			read++
			if err := newer.language.(*jsonSchema).checkInFull(value); err != nil {
				t.Fatalf("seed %d: %s is valid under\n%s and not under\n%s: %v", seed, value, before, after, err)
			}
		}
	}
	if t.Logf("%d changes passed and %d did not; %d values were read, %d of them in the quick pass", passed, refused, read, quick); min(passed, refused, quick) < 500 {
		t.Error("the test has gone soft")
	}
}

func FuzzTheQuickPassTakesOnlyWhatIsValid(f *testing.F) {
	s := parse(f, JSON, `{"required":["a"],"properties":{"a":{"type":"integer","minimum":0,"exclusiveMaximum":10},"b":{"maxLength":2,"minLength":1},
		"c":{"items":{"oneOf":[{"type":"null"},{"$ref":"#"}]}},"d":{"exclusiveMinimum":0.1}}}`).language.(*jsonSchema)
	for _, seed := range []string{`{"a":0,"b":"é","d":1e-1,"e":[true,"\u00e9\n",-0.5E+2]}`, `{"a":10}`, `{"a":1,}`, `[1,]`, `01`, `"\u12"`, "1\x00", `{"\u0061":11,"a":1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if err := s.checkInFull(value); err != nil && s.plan.passes(value) {
			t.Fatalf("%q: %v", value, err)
		}
	})
}

func BenchmarkCheckingJSON(b *testing.B) {
	s := parse(b, JSON, `{"items":{"properties":{"title":{"type":"string"},"count":{"type":"integer","minimum":1}}}}`).language.(*jsonSchema)
	value := encodeJSON(slices.Repeat([]any{object{"title": "smoked jasmine tea in a large tin", "count": 3}}, 18))
	for name, check := range map[string]func([]byte) error{"in one pass": s.check, "in full": s.checkInFull} {
		b.Run(name, func(b *testing.B) {
			for b.SetBytes(int64(len(value))); b.Loop(); {
				if err := check(value); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
