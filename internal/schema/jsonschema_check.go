package schema

import (
	"bytes"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The library validates a value after decoding it, which is some twenty times slower than the rest of a write. So the
// keywords that records mostly use are first tried in one pass over the bytes. That only ever says yes: whatever it does
// not know, or finds wrong, is left to the library.

// jsonPlan is a subschema, as that pass needs it.
type jsonPlan struct {
	// types is empty if the subschema has a keyword that the pass does not know.
	types typeSet
	// branches, unless it is nil, replaces all below: a value must fit one of them.
	branches []*jsonPlan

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

type jsonPlans map[*jsonschema.Schema]*jsonPlan

func (plans jsonPlans) of(s *jsonschema.Schema) *jsonPlan {
	if plans[s] != nil {
		return plans[s]
	}
	p := &jsonPlan{}
	plans[s] = p
	first, rest := itemsOf(s)
	linear, _ := s.Pattern.(*regexp.Regexp)
	if s.Const != nil || s.MultipleOf != nil || s.UniqueItems || s.Contains != nil || len(first) > 0 || s.UnevaluatedItems != nil ||
		s.MinProperties != nil || s.MaxProperties != nil || s.PropertyNames != nil || s.UnevaluatedProperties != nil || len(s.Required) > 64 ||
		len(s.PatternProperties)+len(s.Dependencies)+len(s.DependentRequired) > 0 || s.Pattern != nil && linear == nil {
		return p
	}
	if len(inPlace(s)) > 0 {
		return plans.union(p, s)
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
	if s.Enum != nil {
		p.types, p.choices = p.types&stringType, map[string]bool{}
		for _, value := range s.Enum.Values {
			if text, ok := value.(string); ok {
				p.choices[text] = true
			} else if value == nil {
				p.types |= ownTypes(s) & nullType
			}
		}
	}
	return p
}

// union plans a subschema that is only a $ref, an anyOf, or a oneOf whose branches differ in type.
func (plans jsonPlans) union(p *jsonPlan, s *jsonschema.Schema) *jsonPlan {
	all := inPlace(s)
	var taken typeSet
	apart := every(s.OneOf, func(branch *jsonschema.Schema) bool {
		overlap := taken & typesOf(branch)
		taken |= typesOf(branch)
		return overlap == 0
	})
	_, rest := itemsOf(s)
	alone := len(s.Properties)+len(s.Required) == 0 && s.AdditionalProperties == nil && rest == anything && s.Enum == nil && s.Pattern == nil &&
		!slices.ContainsFunc([]*int{s.MinItems, s.MaxItems, s.MinLength, s.MaxLength}, func(n *int) bool { return n != nil })
	if p.bound(s); alone && !p.bounded && apart && slices.Contains([]int{len(s.AnyOf), len(s.OneOf), len(present(s.Ref))}, len(all)) {
		p.types = ownTypes(s)
		for _, branch := range all {
			p.branches = append(p.branches, plans.of(branch))
		}
	}
	return p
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

// passes reports whether text, which is UTF-8, is surely valid.
func (p *jsonPlan) passes(text []byte) bool {
	w := jsonWalk{text: text, steps: stepsPerByte * len(text)}
	return w.value(p, anyType, 0) && w.next() == 0 && w.at == len(text)
}

type jsonWalk struct {
	text      []byte
	at, steps int
}

// next skips white space and returns the byte after it, or zero at the end.
func (w *jsonWalk) next() byte {
	for ; w.at < len(w.text); w.at++ {
		if c := w.text[w.at]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (w *jsonWalk) eat(c byte) bool {
	if w.next() != c {
		return false
	}
	w.at++
	return true
}

func (w *jsonWalk) word(word string) bool {
	found := bytes.HasPrefix(w.text[w.at:], []byte(word))
	if found {
		w.at += len(word)
	}
	return found
}

func (w *jsonWalk) value(p *jsonPlan, types typeSet, depth int) bool {
	if w.steps--; w.steps < 0 || depth > MaxValueNesting {
		return false
	}
	types &= p.types
	if start := w.at; p.branches != nil {
		for _, branch := range p.branches {
			if w.value(branch, types, depth) {
				return true
			}
			w.steps, w.at = w.steps-(w.at-start), start
		}
		return false
	}
	switch w.next() {
	case '"':
		return types&stringType != 0 && w.stringValue(p)
	case '{':
		return types&objectType != 0 && w.object(p, depth+1)
	case '[':
		return types&arrayType != 0 && w.array(p, depth+1)
	case 't', 'f':
		return types&booleanType != 0 && (w.word("true") || w.word("false"))
	case 'n':
		return types&nullType != 0 && w.word("null")
	}
	return w.number(p, types)
}

func (w *jsonWalk) object(p *jsonPlan, depth int) bool {
	w.at++
	var found uint64
	for more := w.next() != '}'; more; more = w.eat(',') {
		name, escaped, ok := w.quoted()
		if !ok || escaped && len(p.properties) > 0 || !w.eat(':') {
			return false
		}
		property, named := p.properties[string(name)]
		if !named {
			property.jsonPlan = p.other
		}
		if found |= property.bit; !w.value(property.jsonPlan, anyType, depth) {
			return false
		}
	}
	return found == p.required && w.eat('}')
}

func (w *jsonWalk) array(p *jsonPlan, depth int) bool {
	w.at++
	count := 0
	for more := w.next() != ']'; more; more = w.eat(',') {
		if count++; !w.value(p.items, anyType, depth) {
			return false
		}
	}
	return count >= p.minItems && count <= p.maxItems && w.eat(']')
}

// special marks the bytes that a string cannot hold as they are.
var special = func() (is [256]bool) {
	for c := range is {
		is[c] = c < ' ' || c == '"' || c == '\\'
	}
	return is
}()

// quoted returns a string as it is written.
func (w *jsonWalk) quoted() (content []byte, escaped, ok bool) {
	if !w.eat('"') {
		return nil, false, false
	}
	text, start := w.text, w.at
	for i := start; i < len(text); i++ {
		if !special[text[i]] {
			continue
		}
		if w.at = i + 1; text[i] != '\\' || w.at == len(text) {
			return text[start:i], escaped, text[i] == '"'
		}
		i, escaped = i+1, true
		if text[i] == 'u' && i+4 < len(text) {
			if _, err := strconv.ParseUint(string(text[i+1:i+5]), 16, 16); err != nil {
				break
			}
		} else if bytes.IndexByte([]byte(`"\/bfnrt`), text[i]) < 0 {
			break
		}
	}
	return nil, false, false
}

func (w *jsonWalk) stringValue(p *jsonPlan) bool {
	content, escaped, ok := w.quoted()
	if p.minLength == 0 && len(content) <= p.maxLength && p.pattern == nil && p.choices == nil {
		return ok
	}
	length := utf8.RuneCount(content)
	return ok && !escaped && length >= p.minLength && length <= p.maxLength &&
		(p.choices == nil || p.choices[string(content)]) && (p.pattern == nil || p.pattern.Match(content))
}

func (w *jsonWalk) digits() int {
	start := w.at
	for w.at < len(w.text) && w.text[w.at]-'0' < 10 {
		w.at++
	}
	return w.at - start
}

func (w *jsonWalk) number(p *jsonPlan, types typeSet) bool {
	start, needs := w.at, integerType
	if w.word("-"); !w.word("0") && w.digits() == 0 {
		return false
	}
	if w.word(".") {
		if needs = numberType; w.digits() == 0 {
			return false
		}
	}
	if w.word("e") || w.word("E") {
		_ = w.word("+") || w.word("-")
		if count := w.digits(); count == 0 || count > 2 {
			return false
		}
		needs = numberType
	}
	written := w.text[start:w.at]
	if fits := types&needs == needs && len(written) <= maxNumberLength; !fits || !p.bounded {
		return fits
	}
	// Rounding keeps order, so a number that rounds to within the rounded bounds lies within the true ones.
	near, _ := strconv.ParseFloat(string(written), 64)
	return near > p.above && near < p.below || needs == integerType && math.Abs(near) < 1<<53 && int64(near) >= p.least && int64(near) <= p.most
}
