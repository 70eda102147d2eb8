package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/column"
)

type avroKind uint8

const (
	avroFixed avroKind = iota + 1
	avroBoolean
	avroInt
	avroLong
	avroBytes
	avroString
	avroEnum
	avroArray
	avroMap
	avroRecord
	avroUnion
)

var (
	avroKinds = map[string]avroKind{
		"null": avroFixed, "float": avroFixed, "double": avroFixed, "fixed": avroFixed, "boolean": avroBoolean, "int": avroInt, "long": avroLong,
		"bytes": avroBytes, "string": avroString, "enum": avroEnum, "array": avroArray, "map": avroMap, "record": avroRecord, "error": avroRecord,
	}
	avroSizes = map[string]int64{"float": 4, "double": 8}
)

// avroShape is what a type's encoding, and its resolution against another, depend on.
type avroShape struct {
	kind avroKind
	// typeName is such as "int" or "record". name is the same, unless the type has one of its own.
	typeName, name string
	aliases        []string
	// size is the bytes of a fixed type, or the symbols of an enum.
	size       int64
	symbols    []string
	hasDefault bool
	// decimal is the precision and the scale, if it is one.
	decimal string
	// parts holds a record's fields, a union's branches, or the one type of an array's or a map's items.
	parts  []*avroShape
	fields []string
	// fieldNotes has one for each field.
	fieldNotes []fieldNote

	// column is what its values become in a table. A time is multiplied by factor, and a decimal that becomes text has a scale of 0 or more.
	column column.Value
	factor int64
	scale  int
}

type fieldNote struct {
	aliases    []string
	hasDefault bool
}

// avroShapes holds the named types so far.
type avroShapes map[string]*avroShape

func qualified(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func texts(list any) (all []string) {
	items, _ := list.([]any)
	for _, item := range items {
		all = append(all, fmt.Sprint(item))
	}
	return all
}

// of takes a type that the library has found sound, and the namespace that it lies in.
func (named avroShapes) of(node any, namespace string) (*avroShape, error) {
	if branches, isUnion := node.([]any); isUnion {
		return named.withParts(&avroShape{kind: avroUnion, typeName: "union", name: "union"}, branches, namespace)
	}
	object, isObject := node.(map[string]any)
	if isObject {
		node = object["type"]
	}
	name, isName := node.(string)
	if node == nil {
		return nil, errors.New("a type is missing")
	} else if !isName {
		return named.of(node, namespace)
	}
	if kind := avroKinds[name]; kind != 0 && (isObject || kind < avroEnum && name != "fixed") {
		return named.define(&avroShape{kind: kind, typeName: strings.Replace(name, "error", "record", 1), name: name, size: avroSizes[name]}, object, namespace)
	}
	for _, full := range []string{qualified(name, namespace), name} {
		if named[full] != nil {
			return named[full], nil
		}
	}
	return nil, fmt.Errorf("the type %.100q is not defined before it is used", name)
}

func (named avroShapes) define(shape *avroShape, node map[string]any, namespace string) (*avroShape, error) {
	if shape.kind == avroRecord || shape.kind == avroEnum || shape.typeName == "fixed" {
		if own, given := node["namespace"].(string); given {
			namespace = own
		}
		shape.name = qualified(fmt.Sprint(node["name"]), namespace)
		named[shape.name], namespace = shape, shape.name[:max(strings.LastIndexByte(shape.name, '.'), 0)]
		for _, alias := range texts(node["aliases"]) {
			shape.aliases = append(shape.aliases, qualified(alias, namespace))
		}
	}
	whole := func(name string) int64 {
		text, _ := node[name].(json.Number)
		n, _ := text.Int64()
		return n
	}
	if shape.planColumn(node["logicalType"], whole("precision"), whole("scale")); node["logicalType"] == "decimal" {
		shape.decimal = fmt.Sprintf("decimal(%v, %d)", node["precision"], whole("scale"))
	}
	var parts []any
	switch shape.typeName {
	case "fixed":
		shape.size, _ = json.Number(fmt.Sprint(node["size"])).Int64()
	case "enum":
		shape.symbols, shape.hasDefault = texts(node["symbols"]), node["default"] != nil
		shape.size = int64(len(shape.symbols))
	case "array":
		parts = []any{node["items"]}
	case "map":
		parts = []any{node["values"]}
	case "record":
		fields, _ := node["fields"].([]any)
		for _, field := range fields {
			field, _ := field.(map[string]any)
			_, hasDefault := field["default"]
			shape.fields, parts = append(shape.fields, fmt.Sprint(field["name"])), append(parts, field["type"])
			shape.fieldNotes = append(shape.fieldNotes, fieldNote{texts(field["aliases"]), hasDefault})
		}
	}
	return named.withParts(shape, parts, namespace)
}

func (named avroShapes) withParts(shape *avroShape, parts []any, namespace string) (*avroShape, error) {
	for _, part := range parts {
		inner, err := named.of(part, namespace)
		if err != nil {
			return nil, err
		}
		shape.parts = append(shape.parts, inner)
	}
	return shape, nil
}
