package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/column"
	"github.com/millrace/millrace/test/rig"
)

func parse(t testing.TB, kind Type, text string, imports ...Import) *Schema {
	t.Helper()
	s, err := Parse(Source{kind, text, imports})
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return s
}

func canonical(t testing.TB, s *Schema, normalize bool) string {
	t.Helper()
	text, err := s.Canonical(normalize)
	rig.Must(t, err)
	return text
}

func fails(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func avroOf(fields string) string { return `{"type":"record","name":"R","fields":[` + fields + `]}` }

func proto3(body string) string { return `syntax = "proto3"; package p; ` + body }

var samples = []struct {
	source         Source
	message, value string
}{
	{Source{Avro, `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":"long"},{"name":"price","type":"Money"},
		{"name":"tags","type":{"type":"map","values":{"type":"array","items":"string"}}},{"name":"next","type":["null","Order"],"default":null},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["NEW","PAID"]}},{"name":"ok","type":"boolean"},{"name":"weight","type":"double"},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}}]}`,
		[]Import{{"shop.Money", `{"type":"record","name":"shop.Money","fields":[{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}`}}},
		"", `{"id":9007199254740993,"price":{"amount":3.51},"tags":{"a":["é"]},"next":null,"state":"PAID","ok":true,"weight":0.5,"at":1800000000000}`},
	{Source{Avro, `{"type":"array","items":["null","float",{"type":"fixed","name":"n.F","size":2},{"type":"map","values":{"type":"int","logicalType":"date"}},
		{"type":"array","items":{"type":"fixed","name":"D","size":4,"logicalType":"decimal","precision":6,"scale":3}}]}`, nil}, "", `[null,0.1,{"a":20000,"b":1},[-1.005,2]]`},
	{Source{Avro, avroOf(`{"name":"a","type":{"type":"fixed","name":"F","size":2}},{"name":"b","type":"double"},{"name":"c","type":["null",{"type":"long","logicalType":"time-micros"}]}`), nil},
		"", `{"a":"\u0000ÿ","b":"-Infinity","c":5}`},
	{Source{Avro, `"bytes"`, nil}, "", `"raw"`},
	{Source{Protobuf, proto3(`import "money.proto"; import "google/protobuf/timestamp.proto"; import "google/type/date.proto"; import "confluent/meta.proto";
		message First {} message Order { message Line { repeated sint32 counts = 1; Money price = 2 [(confluent.field_meta).tags = "PII"]; map<string, bool> tags = 3;
		google.protobuf.Timestamp at = 4; google.type.Date day = 5; string note = 6; } }`), []Import{{"money.proto", proto3(`message Money { int64 cents = 1; }`)}}},
		"Order.Line", `{"counts":[1,-2],"price":{"cents":"350"},"tags":{"a":true},"at":"2027-01-15T08:00:00Z","day":{"year":2027,"month":1,"day":15},"note":""}`},
	{Source{JSON, `{"$id":"https://example.com/order.json","type":"object","properties":{"price":{"$ref":"money.json"},"code":{"pattern":"^(?!x)\\w+$"}},"required":["price"]}`,
		[]Import{{"money.json", `{"type":"integer","minimum":0}`}}}, "", `{"price":350,"code":"tea"}`},
}

func TestValuesGoThereAndBack(t *testing.T) {
	for _, sample := range samples {
		given := parse(t, sample.source.Type, sample.source.Text, sample.source.Imports...)
		payload, err := given.FromJSON([]byte(sample.value), sample.message)
		rig.Must(t, err)
		for _, normalize := range []bool{false, true} {
			text := canonical(t, given, normalize)
			stored := parse(t, given.Type, text, sample.source.Imports...)
			rig.Same(t, text, canonical(t, stored, normalize))
			back, err := stored.ToJSON(payload)
			rig.Must(t, err)
			rig.Same(t, sample.value, string(back))
		}
		if len(sample.source.Imports) > 0 && (given.Check(payload[:len(payload)-1]) == nil || given.Check(append(payload, 0)) == nil) {
			t.Errorf("a %s value passes with a byte less or more", given.Type)
		}
	}
}

func TestOneSchemaHasOneText(t *testing.T) {
	file := proto3("// An order.\r\nmessage Order { option deprecated = true; string item_name = 2; oneof by { int32 card = 3; int32 cash = 1; } enum E { Z = 0; A = -1; } optional E e = 4; }")
	descriptor, err := parse(t, Protobuf, file).Serialized()
	rig.Must(t, err)
	for _, pair := range []struct {
		kind      Type
		a, b      string
		normalize bool
	}{
		{Avro, `{"type":"string"}`, "\ufeff \"string\"\r\n", false},
		{Avro, `{"fields":[{"type":{"type":"fixed","size":1,"name":"n.F"},"name":"a"},{"name":"b","type":"n.F"}],"name":"n.R","type":"record"}`,
			`{"type":"record","name":"R","namespace":"n","fields":[{"name":"a","type":{"type":"fixed","name":"F","size":1}},{"name":"b","type":{"type":"F"}}]}`, false},
		{Protobuf, file, descriptor, false},
		{Protobuf, proto3(`message M { int32 b = 2; M a = 1; }`), proto3(`message M { .p.M a = 1; int32 b = 2; }`), true},
		{JSON, `{"type": "object",  "title": "<"}`, `{"type":"object","title":"<"}`, false},
		{JSON, `{"type":"object","title":"t"}`, `{"title":"t","type":"object"}`, true},
	} {
		a, b := parse(t, pair.kind, pair.a), parse(t, pair.kind, pair.b)
		rig.Same(t, canonical(t, a, pair.normalize), canonical(t, b, pair.normalize))
		rig.Same(t, pair.normalize, canonical(t, a, false) != canonical(t, b, false))
	}
}

func TestMessagesKeepTheirPositions(t *testing.T) {
	for _, body := range []string{`message Z { message B {} map<int32, B> m = 1; message A {} } message Y {}`,
		`message Z { message B {} message A {} map<int32, B> m = 1; }`, `message Z { map<int32, B> m = 1; message B {} message A {} }`} {
		given := parse(t, Protobuf, proto3(body))
		stored := parse(t, Protobuf, canonical(t, given, true))
		for _, message := range []string{"Z", "Z.A", "Z.B"} {
			want, err := given.FromJSON([]byte("{}"), message)
			rig.Must(t, err)
			got, _ := stored.FromJSON([]byte("{}"), message)
			rig.Same(t, want, got)
		}
	}
}

func TestBadSchemasSayWhy(t *testing.T) {
	for _, bad := range []struct {
		kind      Type
		text, why string
	}{
		{Avro, " ", "empty"},
		{Avro, "{\n\"type\":,}", "line 2"},
		{Avro, avroOf(`{"name":"a","type":"Missing"}`), "Missing"},
		{Avro, strings.Repeat("[", MaxNesting+1), "nested"},
		{Avro, `"` + strings.Repeat("a", MaxTextBytes) + `"`, "too large"},
		{Protobuf, proto3("\nmessage M { Missing a = 1; }"), "line 2"},
		{Protobuf, proto3(`import "schema_test.go";`), "not among the references"},
		{Protobuf, proto3(`import "google/rpc/status.proto";`), "not among the references"},
		{Protobuf, proto3(`/* }}} */ option (a) = ` + strings.Repeat(`{b:"}" a:`, MaxNesting+1)), "nested"},
		{Protobuf, proto3(strings.Repeat("message M {}", MaxDeclarations+1)), "too large"},
		{JSON, `{"pattern":"` + strings.Repeat("a{1000}", 300) + `"}`, "patterns are too large"},
		{JSON, `{"$schema":"https://json-schema.org/draft/2020-12/schema","items":{"$dynamicRef":"#"}}`, "not supported"},
		{JSON, `{"type":"record"}`, "/type"},
		{JSON, `{"$ref":"file:///no/such/schema.json"}`, "nothing is fetched"},
		{JSON, `{"$ref":"https://schemas.invalid/a.json"}`, "nothing is fetched"},
		{JSON, `{"$schema":"https://schemas.invalid/meta"}`, "nothing is fetched"},
		{JSON, `{"anyOf":[{"$ref":"#"}]}`, "without end"},
		{JSON, `{"minimum":1e999999999}`, "digits"},
		{JSON, `{"anyOf":[` + strings.Repeat("{},", MaxJSONObjects) + `{}]}`, "too large"},
	} {
		_, err := Parse(Source{Type: bad.kind, Text: bad.text})
		fails(t, err, bad.why)
	}
}

func TestAnOldAvroSchemaWithABadDefaultStillReads(t *testing.T) {
	s := parse(t, Avro, avroOf(`{"name":"a-b","type":"string","default":null}`))
	text, err := s.ToJSON([]byte("\x02x"))
	rig.Must(t, err)
	rig.Same(t, `{"a-b":"x"} true`, fmt.Sprint(string(text), " ", s.Flaw != nil))
}

func TestBadValuesSayWhere(t *testing.T) {
	nested := parse(t, Avro, avroOf(`{"name":"a","type":["null",{"type":"record","name":"Inner","fields":[{"name":"b","type":"string","default":""}]}]}`))
	fails(t, nested.Check([]byte("\x02\x02\xff")), "field a.b: text is not UTF-8")
	fails(t, nested.Check([]byte("\x04")), "field a: a number is out of range")
	for _, misspelt := range []string{`{"a":{"c":"x"}}`, `{"a":{"Inner":{"c":"x"}}}`} {
		_, err := nested.FromJSON([]byte(misspelt), "")
		fails(t, err, "field a.c: Inner has no such field")
	}
	_, err := parse(t, Avro, avroOf(`{"name":"a","type":"string"}`)).FromJSON([]byte(`{"a":3}`), "")
	fails(t, err, "field a: avro json: expected string")
	required := parse(t, Protobuf, `syntax = "proto2"; message M { required int32 a = 1; optional M m = 2; }`)
	fails(t, required.Check([]byte("\x00\x08\x01\x12\x00")), "field m.a: it is required")
	fails(t, required.Check([]byte("\x00\x0a\x00")), "field a: it has wire type 2")
	fails(t, required.Check([]byte("\x02\x02\x08\x01")), "position")
	fails(t, parse(t, JSON, `{"properties":{"a":{"type":"string"}}}`).Check([]byte(`{"a":1}`)), "/a")
}

func TestNoValueTakesForEver(t *testing.T) {
	doubling, alternatives := `{"type":"record","name":"R0","fields":[]}`, `"d0":{"type":"null"}`
	for i := 1; i < 40; i++ {
		doubling = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":"R%d"}]}`, i, doubling, i-1)
		alternatives += fmt.Sprintf(`,"d%d":{"anyOf":[%sfalse]}`, i, strings.Repeat(fmt.Sprintf(`{"$ref":"#/definitions/d%d"},`, i-1), 8))
	}
	fails(t, parse(t, Avro, doubling).Check(nil), "too many steps")
	fails(t, parse(t, Avro, `{"type":"array","items":"null"}`).Check([]byte("\xfe\xff\xff\xff\x0f\x00")), "too many steps")
	fails(t, parse(t, Avro, avroOf(`{"name":"a","type":["null","R"]}`)).Check([]byte(strings.Repeat("\x02", 10_000))), "nested")
	branching := parse(t, JSON, `{"definitions":{`+alternatives+`},"allOf":[{"$ref":"#/definitions/d14"}]}`)
	_, err := Parse(Source{Type: JSON, Text: `{"definitions":{` + alternatives + `},"allOf":[{"$ref":"#/definitions/d39"}]}`})
	fails(t, err, "leads through more than")
	fails(t, branching.Check([]byte("1")), "too many steps")
	fails(t, parse(t, JSON, `{"pattern":"^(?=a)(a+)+$"}`).Check([]byte(`"`+strings.Repeat("a", 80)+`!"`)), "too many steps")
	fails(t, parse(t, JSON, `{"minimum":0}`).Check([]byte("1e999999999")), "digits")
	rig.Same(t, true, strings.Contains(fmt.Sprint(Backward.Objections(branching, parse(t, JSON, `{"const":1}`), 1)), "too intricate"))
}

// Two rings of types, whose lengths have no common factor, pair every type of one with every type of the other.
func TestRingsOfTypesAreGivenUpOn(t *testing.T) {
	for kind, ring := range map[Type]func(int) string{
		Avro: func(length int) (text string) {
			for i := range length {
				text = fmt.Sprintf(`{"type":"record","name":"n%d.R","fields":[{"name":"next","type":["null",%s]}]}`, i, cmp.Or(text, fmt.Sprintf(`"n%d.R"`, length-1)))
			}
			return text
		},
		Protobuf: func(length int) (text string) {
			for i := range length {
				text += fmt.Sprintf("message M%d { M%d next = 1; }", i, (i+1)%length)
			}
			return proto3(text)
		},
		JSON: func(length int) string {
			return strings.Repeat(`{"type":"array","items":`, length) + `{"$ref":"#"}` + strings.Repeat("}", length)
		},
	} {
		length := map[Type]int{Avro: 30, Protobuf: 40, JSON: 40}[kind]
		reasons := Backward.Objections(parse(t, kind, ring(length+1)), parse(t, kind, ring(length)), 1)
		if !strings.Contains(fmt.Sprint(reasons), "too intricate") {
			t.Errorf("%s: %q", kind, reasons)
		}
	}
}

func TestUsualChanges(t *testing.T) {
	closed := func(properties, more string) string {
		return `{"type":"object","additionalProperties":false,"properties":{` + properties + `}` + more + `}`
	}
	event := func(kind, more string) string {
		return closed(`"kind":{"const":"`+kind+`"}`+more, `,"required":["kind"]`)
	}
	const a, b = `{"name":"a","type":"int"}`, `{"name":"b","type":"int"}`
	for _, change := range []struct {
		kind              Type
		older, newer      string
		backward, forward bool
	}{
		{Avro, avroOf(a), avroOf(a + "," + b), false, true},
		{Avro, avroOf(a), avroOf(a + `,{"name":"b","type":"int","default":0}`), true, true},
		{Avro, avroOf(a), avroOf(a + `,{"name":"b","type":["null","int"]}`), false, true},
		{Avro, `{"type":"bytes","logicalType":"decimal","precision":5}`, `{"type":"bytes","logicalType":"decimal","precision":5,"scale":2}`, false, false},
		{Avro, `"int"`, `"long"`, true, false},
		{Protobuf, proto3(`message M { int32 a = 1; }`), proto3(`message M { int64 renamed = 1; map<string, M> b = 2; }`), true, true},
		{Protobuf, proto3(`message M { int32 a = 1; }`), proto3(`message M { string a = 1; }`), false, false},
		{Protobuf, proto3(`message M { string a = 1; }`), proto3(`message M { bytes a = 1; }`), true, false},
		{Protobuf, proto3(`message M { int32 a = 1; }`), proto3(`message M { repeated int32 a = 1; }`), true, false},
		{Protobuf, proto3(`message M { int32 a = 1; int32 b = 2; }`), proto3(`message M { oneof o { int32 a = 1; int32 b = 2; } }`), false, true},
		{Protobuf, proto3(`message M { int32 a = 1; }`), proto3(`message M { oneof o { int32 a = 1; int32 b = 2; } }`), true, false},
		{Protobuf, proto3(`message M {}`), proto3(`message N {} message M {}`), true, false},
		{JSON, closed(`"a":{"type":"integer"}`, ""), closed(`"a":{"type":"number"},"b":{}`, ""), true, false},
		{JSON, `{"properties":{}}`, `{"properties":{"a":{"type":"string"}}}`, false, true},
		{JSON, closed(`"a":{}`, ""), closed(`"a":{}`, `,"required":["a"]`), false, true},
		{JSON, `{"enum":["a"]}`, `{"type":"string","enum":["a","b"]}`, true, false},
		{JSON, `{"type":["string","null"]}`, `{"oneOf":[{"type":"null"},{"type":"string"}],"title":"t"}`, true, true},
		{JSON, closed(`"next":{"$ref":"#"}`, ""), closed(`"next":{"$ref":"#"},"a":{}`, ""), true, false},
		{JSON, `{"oneOf":[` + event("a", "") + `]}`, `{"oneOf":[` + event("a", `,"x":{}`) + "," + event("b", "") + `]}`, true, false},
		{JSON, `{"if":{"minimum":1},"then":{"multipleOf":4},"not":{"const":8}}`, `{"if":{"minimum":1},"then":{"multipleOf":2},"not":{"const":8}}`, true, false},
	} {
		older, newer := parse(t, change.kind, change.older), parse(t, change.kind, change.newer)
		for level, want := range map[Level]bool{"NONE": true, Backward: change.backward, "FORWARD_TRANSITIVE": change.forward, "FULL": change.backward && change.forward} {
			if reasons := level.Objections(newer, older, 1); (len(reasons) == 0) != want {
				t.Errorf("%s from %s to %s: %q", level, change.older, change.newer, reasons)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, sample := range samples {
		f.Add(uint8(sample.source.Type), sample.source.Text)
	}
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		source := Source{Type: Type(kind % 3), Text: text}
		for _, sample := range samples {
			if sample.source.Type == source.Type {
				source.Imports = append(source.Imports, sample.source.Imports...)
			}
		}
		s, err := Parse(source)
		if err != nil {
			return
		}
		if text, err = s.Canonical(true); err == nil {
			rig.Same(t, nil, Level("FULL").Objections(s, parse(t, s.Type, text, source.Imports...), 1))
		}
	})
}

func FuzzCheck(f *testing.F) {
	var schemas []*Schema
	for i, sample := range samples {
		schemas = append(schemas, parse(f, sample.source.Type, sample.source.Text, sample.source.Imports...))
		payload, _ := schemas[i].FromJSON([]byte(sample.value), sample.message)
		f.Add(uint8(i), payload)
	}
	f.Fuzz(func(t *testing.T, which uint8, payload []byte) {
		s := schemas[int(which)%len(schemas)]
		if row, err := s.Row(payload, new(column.Arena)); err == nil && row.Kind == column.Struct {
			_, _ = (&column.Schema{Root: &column.Type{Kind: column.Struct}}).Declare(s.Sample(payload), true).Fit(&row, true)
		} else if err == nil && s.Type != JSON {
			rig.Must(t, s.Check(payload))
		}
		if s.Check(payload) != nil {
			return
		}
		if full, ok := s.language.(*jsonSchema); ok {
			rig.Must(t, full.checkInFull(payload))
		}
		if text, err := s.toJSON(payload); err == nil && !json.Valid(text) {
			t.Fatalf("%q is not JSON", text)
		}
	})
}
