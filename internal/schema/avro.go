package schema

import (
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/avro"
)

type avroSchema struct {
	source Source
	parsed *avro.Schema
	shape  *avroShape
	flaw   error
	// asReader is parsed as it is compared.
	asReader func() (*avro.Schema, error)
}

func parseAvro(source Source) (*avroSchema, error) {
	s := &avroSchema{source: source}
	if _, err := decodeJSON([]byte(source.Text)); err != nil {
		return nil, err
	}
	// Many old schemas have defaults that do not fit their types, and names with a dash. Their records must stay readable.
	var edits []func(map[string]any)
	var options []avro.SchemaOpt
	if s.parsed, s.flaw = compileAvro(source, nil, nil); s.flaw != nil {
		var err error
		edits, options = append(edits, func(node map[string]any) { delete(node, "default") }), append(options, avro.WithLaxNames(nil))
		if s.parsed, err = compileAvro(source, edits, options); err != nil {
			return nil, s.flaw
		}
	}
	s.asReader = sync.OnceValues(func() (*avro.Schema, error) { return compileAvro(source, append(edits, putNullLast), options) })
	tree, err := decodeJSON(s.parsed.Canonical())
	if err == nil {
		s.shape, err = avroShapes{}.of(tree)
	}
	return s, err
}

func compileAvro(source Source, edits []func(map[string]any), options []avro.SchemaOpt) (*avro.Schema, error) {
	var cache avro.SchemaCache
	for _, name := range plainLogicalTypes {
		options = append(options, avro.CustomType{LogicalType: name})
	}
	seen := map[string]bool{}
	for _, i := range source.Imports {
		if seen[i.Text] {
			continue
		}
		seen[i.Text] = true
		if _, err := cache.Parse(edited(i.Text, edits), options...); err != nil {
			return nil, fmt.Errorf("reference %s: %w", i.Name, err)
		}
	}
	return cache.Parse(edited(source.Text, edits), options...)
}

// edited applies edits to every object in a schema, its defaults aside.
func edited(text string, edits []func(map[string]any)) string {
	if len(edits) == 0 {
		return text
	}
	var visit func(any)
	visit = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, item := range node {
				visit(item)
			}
		case map[string]any:
			for _, edit := range edits {
				edit(node)
			}
			visit([]any{node["type"], node["fields"], node["items"], node["values"]})
		}
	}
	tree, _ := decodeJSON([]byte(text))
	visit(tree)
	return string(encodeJSON(tree))
}

// putNullLast keeps the library from giving null as a default to a field whose union begins with it. Other readers give it none.
func putNullLast(field map[string]any) {
	branches, _ := field["type"].([]any)
	if _, has := field["default"]; has || len(branches) == 0 {
		return
	}
	if wrapped, _ := branches[0].(map[string]any); branches[0] == "null" || wrapped["type"] == "null" {
		if field["type"] = append(branches[1:], "null"); len(branches) == 1 {
			field["type"] = "null"
		}
	}
}

func (s *avroSchema) reads(writer language) []string {
	reader, err := s.asReader()
	if err == nil {
		err = avro.CheckCompatibility(writer.(*avroSchema).parsed, reader)
	}
	if why, ok := errors.AsType[*avro.CompatibilityError](err); ok && why.WriterType == "" {
		return []string{fmt.Sprintf("%s: %s", why.Path, why.Detail)}
	} else if ok {
		return []string{fmt.Sprintf("%s: %s (written as %s, read as %s)", why.Path, why.Detail, why.WriterType, why.ReaderType)}
	} else if err != nil {
		return []string{err.Error()}
	}
	return nil
}

// bare reports whether the schema is just "bytes", which serializers write without a length.
func (s *avroSchema) bare() bool { return s.shape.kind == avroBytes }
