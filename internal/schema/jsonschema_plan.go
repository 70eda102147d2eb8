package schema

import (
	"math"
	"math/big"
	"regexp"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The library validates a value after decoding it, which is many times slower than the rest of a write. So the
// keywords that records mostly use are first tried in one pass over the bytes. That only ever says yes: whatever it does
// not know, or finds wrong, is left to the library.

// jsonPlan is a subschema, as that pass needs it.
type jsonPlan struct {
	// types is empty if the subschema has a keyword that the pass does not know.
	types typeSet
	// Either of these, unless it is nil, replaces all below: a value must fit all the parts, or one of the branches.
	parts, branches []*jsonPlan

	properties map[string]plannedProperty
	// required has a bit for each property that is.
	required     uint64
	other, items *jsonPlan
	// Lengths are in characters. Numbers must lie strictly between above and below, or be small whole ones from least to most.
	minItems, maxItems, minLength, maxLength int
	bounded                                  bool
	above, below                             float64
	least, most                              int64
	pattern                                  *regexp.Regexp
	choices                                  map[string]bool
}

type plannedProperty struct {
	*jsonPlan
	bit uint64
}

// planningSteps bounds the work of telling a schema's oneOf branches apart.
const planningSteps = 200_000

type jsonPlans struct {
	made map[*jsonschema.Schema]*jsonPlan
	*jsonComparison
}

func planOf(v *validator) *jsonPlan {
	v.steps = planningSteps
	return jsonPlans{map[*jsonschema.Schema]*jsonPlan{}, &jsonComparison{reader: v, writer: v}}.of(v.root)
}

func (plans jsonPlans) of(s *jsonschema.Schema) *jsonPlan {
	if plans.made[s] != nil {
		return plans.made[s]
	}
	p := &jsonPlan{}
	plans.made[s] = p
	first, rest := itemsOf(s)
	linear, _ := s.Pattern.(*regexp.Regexp)
	if s.Not != nil || s.If != nil || len(s.DependentSchemas) > 0 || s.Const != nil && s.Enum != nil || s.MultipleOf != nil ||
		s.UniqueItems || s.Contains != nil || len(first) > 0 || s.UnevaluatedItems != nil ||
		s.MinProperties != nil || s.MaxProperties != nil || s.PropertyNames != nil || s.UnevaluatedProperties != nil || len(s.Required) > 64 ||
		len(s.PatternProperties)+len(s.Dependencies)+len(s.DependentRequired) > 0 || s.Pattern != nil && linear == nil {
		return p
	}
	if len(inPlace(s)) > 0 {
		return plans.combination(p, s)
	}
	count := func(n *int, absent int) int {
		if n == nil {
			return absent
		}
		return *n
	}
	*p = jsonPlan{
		types: ownTypes(s), properties: map[string]plannedProperty{}, other: plans.of(otherProperties(s)), items: plans.of(rest), pattern: linear,
		minItems: count(s.MinItems, 0), maxItems: count(s.MaxItems, math.MaxInt), minLength: count(s.MinLength, 0), maxLength: count(s.MaxLength, math.MaxInt),
	}
	for name, property := range s.Properties {
		p.properties[name] = plannedProperty{jsonPlan: plans.of(property)}
	}
	for i, name := range s.Required {
		p.properties[name], p.required = plannedProperty{plans.of(propertyOf(s, name)[0]), 1 << i}, p.required|1<<i
	}
	p.bound(s)
	if values, listed := valuesOf([]*jsonschema.Schema{s}, anyType); listed {
		p.types, p.choices = p.types&stringType, map[string]bool{}
		for _, value := range values {
			if text, ok := value.(string); ok {
				p.choices[text] = true
			} else if value == nil {
				p.types |= ownTypes(s) & nullType
			}
		}
	}
	return p
}

// combination plans a subschema with a $ref, an allOf, an anyOf, or a oneOf of which no value fits two branches.
func (plans jsonPlans) combination(p *jsonPlan, s *jsonschema.Schema) *jsonPlan {
	if plans.overlap(s.OneOf) != nil {
		return p
	}
	own := *s
	own.Ref, own.AllOf, own.AnyOf, own.OneOf, own.Then, own.Else = nil, nil, nil, nil, nil, nil
	if rest := plans.of(&own); !rest.asksOnlyForTypes(&own) {
		p.parts = append(p.parts, rest)
	}
	for _, part := range append(present(s.Ref), s.AllOf...) {
		p.parts = append(p.parts, plans.of(part))
	}
	for _, branches := range [][]*jsonschema.Schema{s.AnyOf, s.OneOf} {
		union := &jsonPlan{types: anyType}
		for _, branch := range branches {
			union.branches = append(union.branches, plans.of(branch))
		}
		if len(branches) > 0 {
			p.parts = append(p.parts, union)
		}
	}
	if len(p.parts) > 0 {
		p.types = ownTypes(s)
	}
	return p
}

// overlap returns an error unless the branches are surely disjoint.
func (plans jsonPlans) overlap(branches []*jsonschema.Schema) (err error) {
	defer giveUp(&err)
	for i, a := range branches {
		if !every(branches[:i], func(b *jsonschema.Schema) bool { return plans.disjoint(a, b, anyType, 0) }) {
			return errTooIntricate
		}
	}
	return nil
}

func (p *jsonPlan) asksOnlyForTypes(s *jsonschema.Schema) bool {
	_, rest := itemsOf(s)
	return len(p.properties) == 0 && otherProperties(s) == anything && rest == anything && !p.bounded && p.choices == nil && p.pattern == nil &&
		max(p.minItems, p.minLength) == 0 && min(p.maxItems, p.maxLength) == math.MaxInt
}

func (p *jsonPlan) bound(s *jsonschema.Schema) {
	p.above, p.below, p.least, p.most = math.Inf(-1), math.Inf(1), math.MinInt64, math.MaxInt64
	for i, limit := range []*big.Rat{s.Minimum, s.ExclusiveMinimum, s.Maximum, s.ExclusiveMaximum} {
		if limit == nil {
			continue
		}
		p.bounded = true
		near, _ := limit.Float64()
		whole, exclusive := limit.IsInt() && math.Abs(near) < 1<<53, int64(i%2)
		switch lower := i < 2; {
		case lower && whole:
			p.above, p.least = max(p.above, near), max(p.least, int64(near)+exclusive)
		case lower:
			p.above, p.least = max(p.above, near), math.MaxInt64
		case whole:
			p.below, p.most = min(p.below, near), min(p.most, int64(near)-exclusive)
		default:
			p.below, p.most = min(p.below, near), math.MinInt64
		}
	}
}
