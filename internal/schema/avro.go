package schema

import (
	"slices"

	"github.com/twmb/avro"
)

type avroSchema struct {
	source Source
	parsed *avro.Schema
	shape  *avroShape
	flaw   error
}

func parseAvro(source Source) (s *avroSchema, err error) {
	var texts []string
	for _, i := range source.Imports {
		if !slices.Contains(texts, i.Text) { // one schema may be referred to by the names of several of its types
			texts = append(texts, i.Text)
		}
	}
	texts = append(texts, source.Text)
	trees := make([]any, len(texts))
	for i, text := range texts {
		if trees[i], err = decodeJSON([]byte(text)); err != nil {
			return nil, err
		}
	}
	s = &avroSchema{source: source}
	// Many old schemas have defaults that do not fit their types, and names with a dash. Their records must stay readable.
	if s.parsed, s.flaw = compileAvro(texts); s.flaw != nil {
		for i, text := range texts {
			texts[i] = withoutDefaults(text)
		}
		if s.parsed, err = compileAvro(texts, avro.WithLaxNames(nil)); err != nil {
			return nil, s.flaw
		}
	}
	named := avroShapes{}
	for _, tree := range trees {
		if s.shape, err = named.of(tree, ""); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// compileAvro returns the last of some schemas, each of which may use the types of those before it.
func compileAvro(texts []string, options ...avro.SchemaOpt) (last *avro.Schema, err error) {
	var cache avro.SchemaCache
	for _, name := range plainLogicalTypes {
		options = append(options, avro.CustomType{LogicalType: name})
	}
	for i := 0; i < len(texts) && err == nil; i++ {
		last, err = cache.Parse(texts[i], options...)
	}
	return last, err
}

func withoutDefaults(text string) string {
	var strip func(any)
	strip = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, item := range node {
				strip(item)
			}
		case map[string]any:
			delete(node, "default")
			strip([]any{node["type"], node["fields"], node["items"], node["values"]})
		}
	}
	tree, _ := decodeJSON([]byte(text))
	strip(tree)
	return string(encodeJSON(tree))
}

// bare reports whether the schema is just "bytes", which serializers write without a length.
func (s *avroSchema) bare() bool { return s.shape.kind == avroBytes }
