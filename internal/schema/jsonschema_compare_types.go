package schema

import (
	"cmp"
	"maps"
	"math/big"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// rule is one of the reader's keywords, and the test of whether a part of the writer is as strict.
type rule struct {
	keyword string
	present bool
	implied func(w *jsonschema.Schema) bool
}

func atLeast(keyword string, r *jsonschema.Schema, of func(*jsonschema.Schema) *int) rule {
	return rule{keyword, of(r) != nil && *of(r) > 0, func(w *jsonschema.Schema) bool { return of(w) != nil && *of(w) >= *of(r) }}
}

func atMost(keyword string, r *jsonschema.Schema, of func(*jsonschema.Schema) *int) rule {
	return rule{keyword, of(r) != nil, func(w *jsonschema.Schema) bool { return of(w) != nil && *of(w) <= *of(r) }}
}

// beyond reports whether a bound lies on one side of another, or, unless strictly, at it.
func beyond(bound, other *big.Rat, side int, strictly bool) bool {
	return bound != nil && (bound.Cmp(other) == side || !strictly && bound.Cmp(other) == 0)
}

func (c *jsonComparison) rules(r *jsonschema.Schema, one typeSet) []rule {
	type sub = *jsonschema.Schema
	switch one {
	case integerType, fractionType:
		return []rule{
			{"minimum", r.Minimum != nil, func(w sub) bool {
				return beyond(w.Minimum, r.Minimum, 1, false) || beyond(w.ExclusiveMinimum, r.Minimum, 1, false)
			}},
			{"maximum", r.Maximum != nil, func(w sub) bool {
				return beyond(w.Maximum, r.Maximum, -1, false) || beyond(w.ExclusiveMaximum, r.Maximum, -1, false)
			}},
			{"exclusiveMinimum", r.ExclusiveMinimum != nil, func(w sub) bool {
				return beyond(w.Minimum, r.ExclusiveMinimum, 1, true) || beyond(w.ExclusiveMinimum, r.ExclusiveMinimum, 1, false)
			}},
			{"exclusiveMaximum", r.ExclusiveMaximum != nil, func(w sub) bool {
				return beyond(w.Maximum, r.ExclusiveMaximum, -1, true) || beyond(w.ExclusiveMaximum, r.ExclusiveMaximum, -1, false)
			}},
			{"multipleOf", r.MultipleOf != nil, func(w sub) bool { return w.MultipleOf != nil && new(big.Rat).Quo(w.MultipleOf, r.MultipleOf).IsInt() }},
		}
	case stringType:
		return []rule{
			atLeast("minLength", r, func(s sub) *int { return s.MinLength }),
			atMost("maxLength", r, func(s sub) *int { return s.MaxLength }),
			{"pattern", r.Pattern != nil, func(w sub) bool { return w.Pattern != nil && w.Pattern.String() == r.Pattern.String() }},
		}
	case arrayType:
		least := func(s sub) int { return *cmp.Or(s.MinContains, new(1)) }
		return []rule{
			atLeast("minItems", r, func(s sub) *int { return s.MinItems }),
			atMost("maxItems", r, func(s sub) *int { return s.MaxItems }),
			{"uniqueItems", r.UniqueItems, func(w sub) bool { return w.UniqueItems }},
			{"contains", r.Contains != nil, func(w sub) bool {
				return w.Contains != nil && least(w) >= least(r) && c.holds(r.Contains, w.Contains, anyType)
			}},
			{"maxContains", r.Contains != nil && r.MaxContains != nil, func(w sub) bool {
				return w.Contains != nil && w.MaxContains != nil && *w.MaxContains <= *r.MaxContains && c.holds(w.Contains, r.Contains, anyType)
			}},
		}
	case objectType:
		return append(c.objectRules(r),
			atLeast("minProperties", r, func(s sub) *int { return s.MinProperties }),
			atMost("maxProperties", r, func(s sub) *int { return s.MaxProperties }))
	}
	return nil
}

func (c *jsonComparison) objectRules(r *jsonschema.Schema) []rule {
	type sub = *jsonschema.Schema
	patterns := patternsOf(r)
	// coversUnnamed is about the writer's properties that have no name of their own, but for those that match some patterns.
	coversUnnamed := func(read, w sub, except map[string]sub) bool {
		for text, written := range patternsOf(w) {
			if except[text] == nil && !c.holds(read, written, anyType) {
				return false
			}
		}
		return c.holds(read, otherProperties(w), anyType)
	}
	rules := []rule{
		{"additionalProperties", true, func(w sub) bool { return coversUnnamed(otherProperties(r), w, patterns) }},
		{"propertyNames", r.PropertyNames != nil, func(w sub) bool { return c.holds(r.PropertyNames, orElse(w.PropertyNames, anything), stringType) }},
	}
	for text, read := range patterns {
		rules = append(rules, rule{"patternProperties", true, func(w sub) bool {
			same := patternsOf(w)[text]
			return same != nil && c.holds(read, same, anyType) || coversUnnamed(read, w, nil)
		}})
	}
	names, schemas := dependents(r)
	for name, required := range names {
		rules = append(rules, rule{"dependencies", true, func(w sub) bool {
			written, _ := dependents(w)
			return every(required, func(other string) bool {
				return slices.Contains(written[name], other) || slices.Contains(w.Required, other)
			})
		}})
	}
	for name, read := range schemas {
		rules = append(rules, rule{"dependencies", true, func(w sub) bool {
			_, written := dependents(w)
			return c.holds(read, orElse(written[name], anything), objectType)
		}})
	}
	return rules
}

// ofType compares the keywords that concern one type.
func (c *jsonComparison) ofType(r *jsonschema.Schema, parts []*jsonschema.Schema, one typeSet) (err error) {
	switch one {
	case arrayType:
		err = c.items(r, parts)
	case objectType:
		err = c.properties(r, parts)
	}
	for _, rule := range c.rules(r, one) {
		if err == nil && rule.present && !slices.ContainsFunc(parts, rule.implied) {
			err = objection(r, "%q is stricter than the writer's", rule.keyword)
		}
	}
	return err
}

// coversAny returns nil if one of several schemas, which all hold for the writer, is enough. Otherwise it says why the first is not.
func (c *jsonComparison) coversAny(read *jsonschema.Schema, written []*jsonschema.Schema) (first error) {
	for _, w := range written {
		err := c.covers(read, w, anyType)
		if err == nil {
			return nil
		} else if first == nil && w != anything || len(written) == 1 {
			first = err
		}
	}
	return cmp.Or(first, objection(read, "the writer allows any value here"))
}

func (c *jsonComparison) items(r *jsonschema.Schema, parts []*jsonschema.Schema) error {
	longest := 0
	for _, s := range append(present(r), parts...) {
		first, _ := itemsOf(s)
		longest = max(longest, len(first))
	}
	for index := range longest + 1 {
		var written []*jsonschema.Schema
		for _, w := range parts {
			if w.MaxItems != nil && *w.MaxItems <= index {
				return nil
			}
			written = append(written, itemOf(w, index))
		}
		if err := c.coversAny(itemOf(r, index), written); err != nil && itemOf(r, index) == nothing {
			return objection(r, "the writer allows more than %d items, and the reader does not", index)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c *jsonComparison) properties(r *jsonschema.Schema, parts []*jsonschema.Schema) error {
	named, required := map[string]*jsonschema.Schema{}, map[string]bool{}
	for _, w := range parts {
		maps.Copy(named, w.Properties)
		for _, name := range w.Required {
			required[name] = true
		}
	}
	for _, name := range r.Required {
		if !required[name] {
			return objection(r, "the reader requires %q, and the writer may leave it out", name)
		}
	}
	all := maps.Clone(named)
	maps.Copy(all, r.Properties)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for _, read := range propertyOf(r, name) {
			switch err := c.coversAny(read, propertyIn(parts, name).AllOf); {
			case err == nil:
			case ownTypes(read) == 0:
				return objection(r, "the writer has the property %q, which the reader does not allow", name)
			case named[name] == nil:
				return objection(r, `the reader adds the property %q, under which the writer allowed other values: `+
					`properties can be added only to a schema that has "additionalProperties": false`, name)
			default:
				return err
			}
		}
	}
	return nil
}
