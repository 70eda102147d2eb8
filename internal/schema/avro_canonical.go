package schema

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// canonical keeps all that the schema says, documentation included, and spells names and orders attributes in one way.
// Client libraries each print a schema in their own, and must all find the same id. That leaves normalize nothing to do.
func (s *avroSchema) canonical(bool) (string, error) {
	tree, _ := decodeJSON([]byte(s.source.Text))
	text := string(encodeJSON(respell(tree, "")))
	// It is what will be stored, so it must surely be the same schema.
	again, err := Parse(Source{Avro, text, s.source.Imports})
	if err == nil && !bytes.Equal(again.language.(*avroSchema).parsed.Canonical(), s.parsed.Canonical()) {
		err = errors.New("its names are ambiguous: give each type its full name")
	}
	return text, err
}

// attributes is a JSON object that begins with the attributes in first.
type attributes struct {
	first  []string
	values map[string]any
}

var (
	typeOrder  = []string{"type", "name", "namespace", "doc", "fields", "symbols", "items", "values", "size"}
	fieldOrder = []string{"name", "type", "doc", "default"}
)

func (a attributes) MarshalJSON() ([]byte, error) {
	rest := slices.DeleteFunc(slices.Sorted(maps.Keys(a.values)), func(name string) bool { return slices.Contains(a.first, name) })
	var pairs []string
	for _, name := range slices.Concat(a.first, rest) {
		if value, has := a.values[name]; has {
			pairs = append(pairs, string(encodeJSON(name))+":"+string(encodeJSON(value)))
		}
	}
	return []byte("{" + strings.Join(pairs, ",") + "}"), nil
}

// respell takes a type that lies within a namespace.
func respell(node any, namespace string) any {
	switch node := node.(type) {
	case string:
		if short, ok := strings.CutPrefix(node, namespace+"."); ok && !strings.Contains(short, ".") && avroKinds[short] == 0 {
			return short
		}
	case []any:
		for i := range node {
			node[i] = respell(node[i], namespace)
		}
	case map[string]any:
		switch node["type"] {
		case "record", "error", "enum", "fixed":
			respellNamed(node, namespace)
		case "array":
			node["items"] = respell(node["items"], namespace)
		case "map":
			node["values"] = respell(node["values"], namespace)
		default:
			if node["type"] = respell(node["type"], namespace); len(node) == 1 {
				return node["type"]
			}
		}
		return attributes{typeOrder, node}
	}
	return node
}

func respellNamed(node map[string]any, outer string) {
	name, _ := node["name"].(string)
	namespace, given := node["namespace"].(string)
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		namespace, node["name"] = name[:dot], name[dot+1:]
	} else if !given {
		namespace = outer
	}
	if node["namespace"] = namespace; namespace == outer {
		delete(node, "namespace")
	}
	respellAliases(node, namespace)
	fields, _ := node["fields"].([]any)
	for i := range fields {
		if field, ok := fields[i].(map[string]any); ok {
			field["type"] = respell(field["type"], namespace)
			if respellAliases(field, ""); field["order"] == "ascending" {
				delete(field, "order")
			}
			fields[i] = attributes{fieldOrder, field}
		}
	}
}

func respellAliases(node map[string]any, namespace string) {
	given, _ := node["aliases"].([]any)
	var aliases []string
	for _, alias := range given {
		aliases = append(aliases, fmt.Sprint(respell(alias, namespace)))
	}
	slices.Sort(aliases)
	if node["aliases"] = slices.Compact(aliases); len(aliases) == 0 {
		delete(node, "aliases")
	}
}
