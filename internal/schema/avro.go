package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/avro"
)

type avroSchema struct {
	text   string
	parsed *avro.Schema
	shape  *avroShape
	flaw   error
}

func parseAvro(source Source) (*avroSchema, error) {
	s := &avroSchema{text: source.Text}
	if _, err := decodeJSON([]byte(source.Text)); err != nil {
		return nil, err
	}
	// Many old schemas have defaults that do not fit their types, and names with a dash. Their records must stay readable.
	if s.parsed, s.flaw = compileAvro(source, func(text string) string { return text }); s.flaw != nil {
		var err error
		if s.parsed, err = compileAvro(source, withoutDefaults, avro.WithLaxNames(nil)); err != nil {
			return nil, s.flaw
		}
	}
	tree, err := decodeJSON(s.parsed.Canonical())
	if err == nil {
		s.shape, err = avroShapes{}.of(tree)
	}
	return s, err
}

func compileAvro(source Source, prepare func(string) string, options ...avro.SchemaOpt) (*avro.Schema, error) {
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
		if _, err := cache.Parse(prepare(i.Text), options...); err != nil {
			return nil, fmt.Errorf("reference %s: %w", i.Name, err)
		}
	}
	return cache.Parse(prepare(source.Text), options...)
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
			strip(slices.Collect(maps.Values(node)))
		}
	}
	tree, _ := decodeJSON([]byte(text))
	strip(tree)
	return string(encodeJSON(tree))
}

func (s *avroSchema) reads(writer language) []string {
	err := avro.CheckCompatibility(writer.(*avroSchema).parsed, s.parsed)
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

