//go:build clients

package clients

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/test/rig"
)

// avroMaker draws a schema from a seed. Each draw depends only on its place, and one in so many goes astray, so two
// makers with one seed give schemas that are akin.
type avroMaker struct {
	seed    uint64
	strays  *rand.Rand
	defined []string
}

func (m *avroMaker) choose(place string, among int) int {
	if m.strays != nil && m.strays.IntN(12) == 0 {
		return m.strays.IntN(among)
	}
	var key [32]byte
	for i, c := range fmt.Appendf(nil, "%d %s", m.seed, place) {
		key[i%len(key)] = key[i%len(key)]*31 + c
	}
	return rand.New(rand.NewChaCha8(key)).IntN(among)
}

// draw returns a type, a default for it if it has an easy one, and what must differ between a union's branches.
func (m *avroMaker) draw(place string, depth int, inUnion bool) (node, byDefault any, branch string) {
	primitives := []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
	kind := m.choose(place, len(primitives)+3+8*min(depth, 1))
	if place == "" {
		kind = len(primitives) + 3
	}
	if kind < len(primitives) {
		return primitives[kind], []any{json.RawMessage("null"), true, 1, 1, 1.5, 1.5, "", ""}[kind], primitives[kind]
	}
	name := []string{"a.T", "a.T", "a.T", "b.T", "a.U"}[m.choose(place+"name", 5)] + place
	named := map[string]any{"name": name}
	if m.choose(place+"alias", 3) == 0 && name != "a.T"+place {
		named["aliases"] = []string{"a.T" + place}
	}
	switch kind -= len(primitives); {
	case kind == 0:
		m.defined, named["type"], named["size"] = append(m.defined, name), "fixed", 1+m.choose(place+"size", 2)
		return named, nil, name
	case kind == 1:
		m.defined, named["type"], named["symbols"] = append(m.defined, name), "enum", []string{"A", "B", "C"}[:1+m.choose(place+"symbols", 3)]
		if m.choose(place+"default", 2) == 0 {
			named["default"] = "A"
		}
		return named, "A", name
	case kind == 2:
		name = m.defined[m.choose(place+"again", len(m.defined))]
		return name, nil, name
	case kind == 5 || kind == 6:
		items, _, _ := m.draw(place+"i", depth-1, false)
		if kind == 5 {
			return map[string]any{"type": "array", "items": items}, []any{}, "array"
		}
		return map[string]any{"type": "map", "values": items}, map[string]any{}, "map"
	case kind > 6 && !inUnion:
		var branches []any
		var taken []string
		for i := range 1 + m.choose(place+"branches", 3) {
			before := len(m.defined)
			if node, first, branch := m.draw(fmt.Sprint(place, "b", i), depth-1, true); slices.Contains(taken, branch) {
				m.defined = m.defined[:before]
			} else if branches, taken = append(branches, node), append(taken, branch); i == 0 {
				byDefault = first
			}
		}
		return branches, byDefault, ""
	}
	m.defined = append(m.defined, name)
	fields := []any{}
	for i := range 3 {
		at := fmt.Sprint(place, "f", i)
		if m.choose(at+"absent", 4) == 0 {
			continue
		}
		field := map[string]any{"name": fmt.Sprint([]string{"f", "f", "g"}[m.choose(at+"called", 3)], i), "aliases": [][]string{{}, {fmt.Sprint("f", i)}}[m.choose(at+"was", 2)]}
		if field["name"] == fmt.Sprint("f", i) {
			delete(field, "aliases")
		}
		if field["type"], byDefault, _ = m.draw(at, depth-1, false); byDefault != nil && m.choose(at+"optional", 2) == 0 {
			field["default"] = byDefault
		}
		fields = append(fields, field)
	}
	named["type"], named["fields"] = "record", fields
	return named, nil, name
}

func TestAvroVerdictsAreThoseOfApacheAvro(t *testing.T) {
	t.Parallel()
	var pairs [][2]string
	var input strings.Builder
	for seed := range uint64(2500) {
		var pair [2]string
		for i, strays := range []*rand.Rand{nil, rand.New(rand.NewPCG(seed, 1))} {
			node, _, _ := (&avroMaker{seed: seed, strays: strays}).draw("", 3, false)
			text, err := json.Marshal(node)
			rig.Must(t, err)
			pair[i] = string(text)
		}
		pairs = append(pairs, pair, [2]string{pair[1], pair[0]})
		fmt.Fprintf(&input, "%s\t%s\n%[2]s\t%[1]s\n", pair[0], pair[1])
	}
	java := rig.Command(t, "java", "-XX:TieredStopAtLevel=1", "-cp", filepath.Join(rig.ToolsDir(), "avro", "*"), "avro/Verdicts.java")
	java.Stdin = strings.NewReader(input.String())
	answers := strings.Split(strings.TrimSpace(rig.Run(t, java)), "\n")
	rig.Same(t, len(pairs), len(answers))

	parse := func(text string) (*schema.Schema, string) {
		s, err := schema.Parse(schema.Source{Text: text})
		if err != nil || s.Flaw != nil {
			t.Fatalf("%s: %v, %+v", text, err, s)
		}
		text, err = s.Canonical(false)
		rig.Must(t, err)
		return s, text
	}
	counts := map[string]int{}
	for i, pair := range pairs {
		verdict, printed, _ := strings.Cut(answers[i], "\t")
		reader, text := parse(pair[0])
		writer, _ := parse(pair[1])
		counts[verdict]++
		if reasons := schema.Backward.Objections(reader, writer, 1); (len(reasons) == 0) != (verdict == "COMPATIBLE") {
			t.Fatalf("pair %d is %s to Avro, and here %q.\nreader: %s\nwriter: %s", i, verdict, reasons, pair[0], pair[1])
		}
		// A Java client must find the id of a schema that was registered from its file.
		if _, again := parse(printed); again != text {
			t.Fatalf("pair %d: as Avro prints it, it is\n%s and not\n%s", i, again, text)
		}
	}
	if t.Log(counts); min(counts["COMPATIBLE"], counts["INCOMPATIBLE"]) < 1000 {
		t.Error("the test has gone soft")
	}
}
