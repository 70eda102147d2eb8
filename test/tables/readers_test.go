//go:build servers

package tables

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/test/rig"
)

// step is a value that is sent, under a schema if there is one, and the columns that it must give if they differ from it.
type step struct{ schema, value, want string }

func avro(fields string) string { return `{"type":"record","name":"R","fields":[` + fields + `]}` }

const everyAvroType = `{"name":"ok","type":"boolean"},{"name":"big","type":"long"},{"name":"wide","type":"double"},{"name":"text","type":"string"},{"name":"data","type":"bytes"},
	{"name":"pair","type":{"type":"fixed","name":"F","size":2}},{"name":"state","type":{"type":"enum","name":"E","symbols":["NEW","PAID"]}},
	{"name":"day","type":{"type":"int","logicalType":"date"}},{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
	{"name":"local","type":{"type":"long","logicalType":"local-timestamp-micros"}},{"name":"clock","type":{"type":"int","logicalType":"time-millis"}},
	{"name":"lines","type":{"type":"array","items":{"type":"record","name":"L","fields":[{"name":"tags","type":{"type":"map","values":{"type":"array","items":["null","int"]}}}]}}},
	{"name":"either","type":["null","string","long"]}`

var stories = map[string][]step{
	"json": {
		{value: `{"n":1,"text":"tea ☕ in a pot that is rather large","ok":true,"in":{"list":[[1,2],[]],"rows":[{"a":"x"},{}]},"odd name":7}`},
		{value: `{"n":2,"in":{"more":0.25},"none":null,"a.b":1,"huge":123456789012345678901234}`, want: `{"n":2,"in":{"more":0.25},"a_b":1,"huge":"Decimal:123456789012345678901234"}`},
		{value: `{"n":2.5,"text":""}`},
		{value: `{"n":"many"}`, want: `{"error":"field n: it is string, and its column is double"}`},
		{value: `{"n":`, want: `{"error":"it is not JSON"}`},
	},
	"avro": {
		{avro(`{"name":"n","type":"int"},{"name":"part","type":"float"},{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}},` + everyAvroType),
			`{"n":-1,"part":0.5,"price":-3.51,"ok":true,"big":9007199254740993,"wide":0.1,"text":"é","data":"\u0000ÿ","pair":"ab","state":"PAID","day":20000,"at":1800000000123,"local":-1,
			"clock":3723004,"lines":[{"tags":{"a":[1,null],"b":[]}},{"tags":{}}],"either":5}`,
			`{"n":-1,"part":0.5,"price":"Decimal:-3.51","ok":true,"big":9007199254740993,"wide":0.1,"text":"é","data":"bytes:\u0000ÿ","pair":"bytes:ab","state":"PAID","day":"date:2024-10-04",
			"at":"datetime:2027-01-15 08:00:00.123000+00:00","local":"datetime:1969-12-31 23:59:59.999999","clock":"01:02:03.004000","lines":[{"tags":{"a":[1,null],"b":[]}},{"tags":{}}],"either":{"long":5}}`},
		{avro(`{"name":"n","type":"long"},{"name":"part","type":"double"},{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}},{"name":"next","type":["null","R"]}`),
			`{"n":5000000000,"part":0.1,"price":12345678.25,"next":{"n":1,"part":2,"price":3,"next":null}}`,
			`{"n":5000000000,"part":0.1,"price":"Decimal:12345678.25","next":"{\"n\":1,\"part\":2,\"price\":3.00,\"next\":null}"}`},
		{avro(`{"name":"n","type":"string"}`), `{"n":"many"}`, `{"error":"field n: it is string, and its column is long"}`},
		{value: `plain`, want: `{"error":"it has no schema's id"}`},
	},
	"protobuf": {
		{`syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/type/date.proto"; import "google/protobuf/wrappers.proto";
			message M { int32 n = 1; uint64 count = 2; E state = 3; google.protobuf.Timestamp at = 4; google.type.Date day = 5; map<int32, L> lines = 6; google.protobuf.StringValue note = 7; optional bool unset = 8; }
			message L { repeated float parts = 1; bytes data = 2; } enum E { NEW = 0; PAID = 1; }`,
			`{"count":"18446744073709551615","at":"2027-01-15T08:00:00.000001Z","day":{"year":2027,"month":1,"day":15},"lines":{"7":{"parts":[0.5],"data":"YQ=="}},"note":"hi"}`,
			`{"n":0,"count":"Decimal:18446744073709551615","state":"NEW","at":"datetime:2027-01-15 08:00:00.000001+00:00","day":"date:2027-01-15","lines":{"7":{"parts":[0.5],"data":"bytes:a"}},"note":"hi"}`},
		{schema: `syntax = "proto3"; message M { int64 n = 1; string added = 9; }`, value: `{"n":5000000000,"added":"yes"}`},
	},
	"jsonschema": {
		{`{"type":"object","properties":{"n":{"type":"number"},"at":{"type":"string","format":"date-time"},"day":{"type":["string","null"],"format":"date"}}}`,
			`{"n":1,"at":"2027-01-15T09:00:00+01:00","day":"2027-01-15"}`, `{"n":1,"at":"datetime:2027-01-15 08:00:00+00:00","day":"date:2027-01-15"}`},
		{schema: `{"type":"object","properties":{"n":{"type":"number"}}}`, value: `{"n":1.5,"undeclared":["a"]}`},
	},
	"raw": {{value: `{"n":1}`, want: `{"value":"bytes:{\"n\":1}"}`}, {value: "\x00\x7f", want: `{"value":"bytes:\u0000\u007f"}`}},
}

// filters are answered from the files' statistics, some of them written under an older type. Each has the rows that it must find.
var filters = map[string]map[string][]int{
	"json":     {"n > 1.5": {1, 2}, "text = ''": {2}, "text >= 'tea ☕ in a pot that is'": {0}, "_kafka.offset = 1": {1}},
	"avro":     {"n < 0": {0}, "n > 4000000000": {1}, "part > 0.25": {0}, "price < -1.00": {0}, "day = '2024-10-04'": {0}, "ok = true": {0}, "_kafka.timestamp >= '2026-01-02T00:00:00+00:00'": {1, 2, 3, 4}},
	"protobuf": {"n = 0": {0}},
}

// nullsForEmpties makes up for pyiceberg, which gives an empty list or map of structs where the file has a null.
var nullsForEmpties = strings.NewReplacer(`,"rows":[]`, "", `,"lines":[]`, "", `,"lines":{}`, "")

type row = map[string]any

func decode[T any](t *testing.T, text string) (value T) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

// canonical writes 1.0 as 1.
func canonical(rows any) string {
	text, _ := json.Marshal(rows)
	return strings.NewReplacer(".0,", ",", ".0}", "}").Replace(string(text))
}

var python = filepath.Join(rig.ToolsDir(), "table-readers", "bin", "python")

func TestTheREADMEsQuery(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../../README.md")
	rig.Must(t, err)
	block := regexp.MustCompile("(?s)<!-- tested with DuckDB -->\n```sh\n(.*?)# (.*?)```").FindStringSubmatch(string(readme))
	cmd := rig.Command(t, "bash", "-euo", "pipefail", "-c", strings.NewReplacer("bin/millrace", `"$0"`, "duckdb", `"$1" read.py`).Replace(block[1]), rig.Millrace(t).Path, python)
	cmd.Env = append(cmd.Env, "MILLRACE_BROKERS="+rig.StartDev(t, t.TempDir()).Addr)
	if out := rig.Run(t, cmd); !strings.HasSuffix(out, "\n"+block[2]) {
		t.Error(out)
	}
}

func TestReadersOnADirectory(t *testing.T) {
	t.Parallel()
	checkReaders(t, rig.StartDev(t, filepath.Join(t.TempDir(), "my data")), "1000")
}

func TestReadersOnMinIO(t *testing.T) {
	t.Parallel()
	checkReaders(t, rig.StartAgent(t, rig.StartEtcd(t, 1).URLs(), rig.StartMinIO(t).StoreURL("cluster")), "10000")
}

func checkReaders(t *testing.T, agent *rig.Agent, commitMs string) {
	cli := func(args ...string) string {
		return rig.Run(t, rig.Millrace(t, append(args, "--brokers", agent.Addr)...))
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(agent.Addr))
	rig.Must(t, err)
	defer client.Close()
	registry, err := sr.NewClient(sr.URLs("http://" + agent.HTTP))
	rig.Must(t, err)
	rig.Must(t, registry.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatNone})[0].Err)

	want := map[string][]row{}
	send := func(topic string, s step) {
		offset := len(want[topic])
		at, value := time.Date(2026, 1, 1+offset, 12, 0, 0, 0, time.UTC), []byte(s.value)
		if s.schema != "" {
			kind := map[string]schema.Type{"avro": schema.Avro, "protobuf": schema.Protobuf, "jsonschema": schema.JSON}[topic]
			id, err := registry.RegisterSchema(t.Context(), topic+"-value", sr.Schema{Type: sr.SchemaType(kind), Schema: s.schema}, -1, -1)
			rig.Must(t, err)
			parsed, err := schema.Parse(schema.Source{Type: kind, Text: s.schema})
			rig.Must(t, err)
			payload, err := parsed.FromJSON(value, "")
			rig.Must(t, err)
			value = schema.Join(int32(id), payload)
		}
		about := row{"partition": 0, "offset": offset, "timestamp": at.Format("datetime:2006-01-02 15:04:05+00:00"), "key": "bytes:k", "tombstone": s == step{},
			"headers": []row{{"key": "h", "value": "bytes:v"}, {"key": "h"}}}
		columns := row{}
		if s == (step{}) {
			value = nil
		} else if columns = decode[row](t, cmp.Or(s.want, s.value)); columns["error"] != nil {
			about["error"], about["value"], columns = columns["error"], "bytes:"+string(value), row{}
		} else if topic == "raw" {
			about["value"], columns = columns["value"], row{}
		}
		columns["_kafka"], want[topic] = about, append(want[topic], columns)
		record := &kgo.Record{Topic: topic, Key: []byte("k"), Value: value, Timestamp: at, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}, {Key: "h"}}}
		rig.Must(t, client.ProduceSync(rig.Patiently(t), record).FirstErr())
	}

	// The first record is there before the table, and is committed before the schema changes.
	for topic, steps := range stories {
		cli("topic", "create", topic, "--partitions", "1", "--config", "retention.ms=-1")
		send(topic, steps[0])
		cli("topic", "alter", topic, "--config", "millrace.table="+cmp.Or(map[string]string{"raw": "raw", "json": "json"}[topic], "schema"), "--config", "millrace.table.commit.ms="+commitMs)
	}
	for topic, steps := range stories {
		cli("table", "path", topic)
		for _, s := range append(steps[1:], step{}) {
			send(topic, s)
		}
	}

	var queries bytes.Buffer
	var checks []func(answer row)
	ask := func(topic, where string, rows []row) {
		rig.Must(t, json.NewEncoder(&queries).Encode(row{"Table": topic, "Where": where}))
		checks = append(checks, func(answer row) {
			for reader, got := range map[string]string{"pyiceberg": nullsForEmpties.Replace(canonical(answer["pyiceberg"])), "duckdb": canonical(answer["duckdb"])} {
				if got != canonical(rows) {
					t.Errorf("%s finds in %s where %q:\n%s\nand not:\n%s", reader, topic, where, got, canonical(rows))
				}
			}
			if files := fmt.Sprint(answer["files"]); files != fmt.Sprint(len(rows)) {
				t.Errorf("%s files of %s are read where %q, for %d rows that each have their day", files, topic, where, len(rows))
			}
		})
	}
	for topic := range stories {
		cli("table", "path", topic)
		ask(topic, "", want[topic])
		for where, offsets := range filters[topic] {
			var rows []row
			for _, offset := range offsets {
				rows = append(rows, want[topic][offset])
			}
			ask(topic, where, rows)
		}
	}
	readers := rig.Command(t, python, "read.py", "http://"+agent.HTTP+"/iceberg")
	readers.Stdin = &queries
	answers := strings.Split(strings.TrimSpace(rig.Run(t, readers)), "\n")
	rig.Same(t, len(checks), len(answers))
	for i, check := range checks {
		check(decode[row](t, answers[i]))
	}
}
