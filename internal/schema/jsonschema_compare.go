package schema

import (
	"fmt"
	"slices"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// One schema reads another if every value that is valid under the writer's is valid under the reader's. That cannot
// always be decided, so a change passes only where these rules prove it. They go through the reader's keywords, and look
// for one of the writer's that is at least as strict. To overlook one of the writer's is always safe.

// compareTimeout bounds the validation of listed values, of which the steps differ widely in cost.
const compareTimeout = 10 * time.Second

// claim says that the reader takes all values of some types that the writer allows.
type claim struct {
	reader, writer *jsonschema.Schema
	types          typeSet
}

type jsonComparison struct {
	reader, writer *validator
	effort
	assumptions[claim]
}

func (s *jsonSchema) reads(writer language) []string {
	other := writer.(*jsonSchema)
	if s.source.Text == other.source.Text && slices.Equal(s.source.Imports, other.source.Imports) {
		return nil
	}
	c := &jsonComparison{reader: s.validator(), writer: other.validator()}
	defer s.validators.Put(c.reader)
	defer other.validators.Put(c.writer)
	for _, v := range []*validator{c.reader, c.writer} {
		v.steps, v.deadline = maxComparisons, time.Now().Add(compareTimeout)
	}
	return c.within(func() []string {
		if err := c.covers(c.reader.root, c.writer.root, anyType); err != nil {
			return []string{err.Error()}
		}
		return nil
	})
}

// parts is conjuncts, at the cost of a step each.
func (c *jsonComparison) parts(s *jsonschema.Schema) []*jsonschema.Schema {
	parts := conjuncts(s)
	c.writer.spend(len(parts))
	return parts
}

func objection(reader *jsonschema.Schema, format string, args ...any) error {
	return fmt.Errorf("%s: %s", where(reader), fmt.Sprintf(format, args...))
}

func (c *jsonComparison) covers(reader, writer *jsonschema.Schema, types typeSet) (err error) {
	defer c.descend(0)()
	parts, this := c.parts(writer), claim{reader, writer, types & typesOf(writer)}
	if this.types != 0 && (reader.Bool == nil || !*reader.Bool) {
		c.assume(this, func() bool {
			err = c.prove(this, parts)
			return err == nil
		})
	}
	return err
}

func (c *jsonComparison) holds(reader, writer *jsonschema.Schema, types typeSet) bool {
	return c.covers(reader, writer, types) == nil
}

func (c *jsonComparison) prove(this claim, parts []*jsonschema.Schema) error {
	if values, finite := valuesOf(parts, this.types); finite {
		for _, value := range values {
			if this.writer.Validate(value) == nil && this.reader.Validate(value) != nil {
				return objection(this.reader, "the reader does not allow %.100s", encodeJSON(value))
			}
		}
		return nil
	}
	err := c.keywords(this, parts)
	for _, part := range parts {
		for _, union := range [][]*jsonschema.Schema{part.AnyOf, part.OneOf} {
			if err != nil && len(union) > 0 && every(union, func(branch *jsonschema.Schema) bool { return c.holds(this.reader, branch, this.types) }) {
				return nil
			}
		}
	}
	return err
}

// valuesOf returns at least all the values that a schema allows, if they can be listed.
func valuesOf(parts []*jsonschema.Schema, types typeSet) (values []any, finite bool) {
	switch types {
	case nullType:
		return []any{nil}, true
	case booleanType:
		return []any{true, false}, true
	}
	for _, part := range parts {
		if part.Const != nil {
			return []any{*part.Const}, true
		} else if part.Enum != nil {
			return part.Enum.Values, true
		}
	}
	return nil, false
}

func every[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}

func (c *jsonComparison) keywords(this claim, parts []*jsonschema.Schema) error {
	r := this.reader
	switch lacking := this.types &^ ownTypes(r); {
	case ownTypes(r) == 0:
		return objection(r, "the reader allows nothing here")
	case lacking != 0:
		return objection(r, "the writer allows %s, and the reader does not", lacking)
	case r.Const != nil || r.Enum != nil:
		return objection(r, "the reader allows only certain values, and the writer others too")
	case r.UnevaluatedItems != nil, r.UnevaluatedProperties != nil && len(inPlace(r)) > 0:
		return objection(r, "this use of the unevaluated keywords cannot be compared: use the level NONE for this change")
	case r.Not != nil && !c.disjoint(r.Not, this.writer, this.types, 0) &&
		!slices.ContainsFunc(parts, func(w *jsonschema.Schema) bool { return w.Not != nil && c.holds(w.Not, r.Not, this.types) }):
		return objection(r, `"not" rules out more than it does for the writer`)
	case r.If != nil && !c.conditional(this, parts):
		return objection(r, `"if" asks for more than it does of the writer`)
	}
	for _, included := range append(present(r.Ref), r.AllOf...) {
		if err := c.covers(included, this.writer, this.types); err != nil {
			return err
		}
	}
	for one := typeSet(1); one < anyType; one <<= 1 {
		if this.types&one == 0 {
			continue
		}
		if len(r.AnyOf) > 0 && !c.union(r.AnyOf, false, this.writer, one) {
			return objection(r, `the writer allows a value of type %s that may fit nothing in "anyOf"`, one)
		}
		if len(r.OneOf) > 0 && !c.union(r.OneOf, true, this.writer, one) {
			return objection(r, `the writer allows a value of type %s that may not fit exactly one in "oneOf"`, one)
		}
		if err := c.ofType(r, parts, one); err != nil {
			return err
		}
	}
	return nil
}

func (c *jsonComparison) conditional(this claim, parts []*jsonschema.Schema) bool {
	r := this.reader
	follows := func(read, written *jsonschema.Schema) bool {
		return read == nil || c.holds(read, this.writer, this.types) || written != nil && c.holds(read, written, this.types)
	}
	return follows(r.Then, nil) && follows(r.Else, nil) || slices.ContainsFunc(parts, func(w *jsonschema.Schema) bool {
		return w.If != nil && c.holds(r.If, w.If, this.types) && c.holds(w.If, r.If, this.types) && follows(r.Then, w.Then) && follows(r.Else, w.Else)
	})
}

// union reports whether the writer's values of one type each fit a branch, and if it is exclusive no other.
func (c *jsonComparison) union(branches []*jsonschema.Schema, exclusive bool, writer *jsonschema.Schema, one typeSet) bool {
	// No value of written fits one of its rivals.
	fits := func(written *jsonschema.Schema, rivals []*jsonschema.Schema) bool {
		at := slices.IndexFunc(branches, func(b *jsonschema.Schema) bool { return c.holds(b, written, one) })
		return at >= 0 && (!exclusive || every(branches, func(other *jsonschema.Schema) bool {
			return other == branches[at] || c.disjoint(other, written, one, 0) ||
				slices.ContainsFunc(rivals, func(rival *jsonschema.Schema) bool { return rival != written && c.holds(rival, other, one) })
		}))
	}
	return fits(writer, nil) || slices.ContainsFunc(c.parts(writer), func(w *jsonschema.Schema) bool {
		return len(w.AnyOf) > 0 && every(w.AnyOf, func(b *jsonschema.Schema) bool { return fits(b, nil) }) ||
			len(w.OneOf) > 0 && every(w.OneOf, func(b *jsonschema.Schema) bool { return fits(b, w.OneOf) })
	})
}

// disjoint reports whether it is sure that no value of some types fits both schemas.
func (c *jsonComparison) disjoint(a, b *jsonschema.Schema, types typeSet, depth int) bool {
	const deepest = 3
	parts := append(c.parts(a), c.parts(b)...)
	if types &= typesOf(a) & typesOf(b); types == 0 {
		return true
	}
	if values, finite := valuesOf(parts, types); finite {
		return every(values, func(value any) bool { return a.Validate(value) != nil || b.Validate(value) != nil })
	}
	// Objects are told apart by a property that must be there.
	return types == objectType && depth < deepest && slices.ContainsFunc(parts, func(part *jsonschema.Schema) bool {
		return slices.ContainsFunc(part.Required, func(name string) bool {
			return c.disjoint(propertyIn(c.parts(a), name), propertyIn(c.parts(b), name), anyType, depth+1)
		})
	})
}

func propertyIn(parts []*jsonschema.Schema, name string) *jsonschema.Schema {
	var all jsonschema.Schema
	for _, part := range parts {
		all.AllOf = append(all.AllOf, propertyOf(part, name)...)
	}
	return &all
}
