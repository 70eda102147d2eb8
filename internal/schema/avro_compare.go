package schema

import (
	"fmt"
	"slices"
	"strings"
)

// The library has a comparison too. But it gives a default to nullable fields that other readers do not, names one
// reason only, and has no bound on its depth.

// promotions holds the types that each can be read as, besides itself.
var promotions = map[string][]string{
	"int": {"long", "float", "double"}, "long": {"float", "double"}, "float": {"double"}, "string": {"bytes"}, "bytes": {"string"},
}

type avroComparison struct {
	effort
	assumptions[[2]*avroShape]
	// failed holds the reasons of each pair that has any.
	failed map[[2]*avroShape][]string
}

func (s *avroSchema) reads(writer language) []string {
	c := avroComparison{failed: map[[2]*avroShape][]string{}}
	return c.within(func() []string { return c.compare(s.shape, writer.(*avroSchema).shape) })
}

func (c *avroComparison) compare(reader, writer *avroShape) []string {
	defer c.descend(len(reader.aliases) + len(reader.parts) + len(reader.symbols) + len(writer.parts) + len(writer.symbols))()
	pair := [2]*avroShape{reader, writer}
	if c.failed[pair] == nil {
		c.assume(pair, func() bool {
			reasons := c.resolve(reader, writer)
			if len(reasons) > 0 {
				c.failed[pair] = reasons[:min(len(reasons), maxReasons)]
			}
			return len(reasons) == 0
		})
	}
	return c.failed[pair]
}

func (c *avroComparison) resolve(reader, writer *avroShape) (reasons []string) {
	switch {
	case writer.kind == avroUnion:
		for _, branch := range writer.parts {
			reasons = append(reasons, c.compare(reader, branch)...)
		}
		return reasons
	case reader.kind == avroUnion:
		reasons = []string{fmt.Sprintf("the reader's union lacks %s", writer.name)}
		for _, branch := range reader.parts {
			if c.spend(1 + len(branch.aliases)); branch.typeName == writer.typeName && !branch.goesBy(writer.name) {
				continue
			}
			if own := c.compare(branch, writer); own == nil {
				return nil
			} else if branch.typeName == writer.typeName {
				reasons = own
			}
		}
		return reasons
	case slices.Contains(promotions[writer.typeName], reader.typeName):
		return nil
	case reader.typeName != writer.typeName || !reader.goesBy(writer.name):
		return []string{fmt.Sprintf("it is written as %s, and read as %s", writer.name, reader.name)}
	case reader.decimal != writer.decimal && reader.decimal != "" && writer.decimal != "":
		return []string{fmt.Sprintf("it is written as %s, and read as %s", writer.decimal, reader.decimal)}
	case reader.kind == avroRecord:
		return c.fields(reader, writer)
	case reader.kind == avroEnum:
		return missingSymbols(reader, writer)
	case reader.size != writer.size:
		return []string{fmt.Sprintf("%s is written with %d bytes, and read with %d", reader.name, writer.size, reader.size)}
	case len(reader.parts) > 0:
		return c.compare(reader.parts[0], writer.parts[0])
	}
	return nil
}

// goesBy leaves namespaces aside, but for those of aliases.
func (shape *avroShape) goesBy(name string) bool {
	short := func(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }
	return short(shape.name) == short(name) || slices.Contains(shape.aliases, name)
}

func indexOf(names []string) map[string]int {
	index := make(map[string]int, len(names))
	for i, name := range names {
		index[name] = i
	}
	return index
}

func missingSymbols(reader, writer *avroShape) []string {
	known := indexOf(reader.symbols)
	for _, symbol := range writer.symbols {
		if _, has := known[symbol]; !has && !reader.hasDefault {
			return []string{fmt.Sprintf("the reader's %s lacks the symbol %s, and has no default", reader.name, symbol)}
		}
	}
	return nil
}

func (c *avroComparison) fields(reader, writer *avroShape) (reasons []string) {
	written := indexOf(writer.fields)
	for i, name := range reader.fields {
		var sources []int
		for _, known := range append([]string{name}, reader.fieldNotes[i].aliases...) {
			c.spend(1)
			if at, has := written[known]; has && !slices.Contains(sources, at) && len(sources) < 2 {
				sources = append(sources, at)
			}
		}
		var own []string
		switch {
		case len(sources) == 1:
			own = c.compare(reader.parts[i], writer.parts[sources[0]])
		case len(sources) > 1:
			own = []string{"with its aliases it matches two fields of the writer"}
		case !reader.fieldNotes[i].hasDefault:
			own = []string{"the writer lacks this field, and the reader has no default for it"}
		}
		for _, reason := range own {
			if len(reasons) < maxReasons {
				reasons = append(reasons, fmt.Sprintf("%.100s: %.400s", name, reason))
			}
		}
	}
	return reasons
}
