//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/test/rig"
)

// orderSchemas describe an order with a list of lines, which makes some 60 fields in a KiB.
var orderSchemas = map[schema.Type]string{
	schema.Avro: `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"customer","type":"string"},{"name":"lines","type":{"type":"array","items":
		{"type":"record","name":"Line","fields":[{"name":"sku","type":"string"},{"name":"title","type":"string"},{"name":"count","type":"int"},{"name":"price","type":"double"}]}}}]}`,
	schema.Protobuf: `syntax = "proto3"; message Order { int64 id = 1; string customer = 2; repeated Line lines = 3; }
		message Line { string sku = 1; string title = 2; int32 count = 3; double price = 4; }`,
	schema.JSON: `{"type":"object","required":["id"],"properties":{"id":{"type":"integer"},"customer":{"type":"string"},"lines":{"type":"array","items":
		{"type":"object","additionalProperties":false,"properties":{"sku":{"type":"string"},"title":{"type":"string"},"count":{"type":"integer","minimum":1},"price":{"type":"number"}}}}}}`,
}

// orders returns payloads of just over 1 KiB.
func orders(t *testing.T, kind schema.Type) (payloads [][]byte) {
	parsed, err := schema.Parse(schema.Source{Type: kind, Text: orderSchemas[kind]})
	rig.Must(t, err)
	random, words := rand.New(rand.NewPCG(1, 0)), strings.Fields("green black tea cup pot leaf loose large small tin gift smoked jasmine morning blend organic")
	for id := range 4096 {
		var payload []byte
		for lines := []any{}; len(payload) < 1000; {
			title := ""
			for range 6 {
				title += words[random.IntN(len(words))] + " "
			}
			lines = append(lines, map[string]any{"sku": fmt.Sprintf("SKU-%08d", random.IntN(1e8)), "title": title, "count": 1 + random.IntN(9), "price": float64(random.IntN(1e4)) / 100})
			text, _ := json.Marshal(map[string]any{"id": id, "customer": fmt.Sprint("customer-", random.IntN(1e6)), "lines": lines})
			payload, err = parsed.FromJSON(text, "")
			rig.Must(t, err)
		}
		payloads = append(payloads, payload)
	}
	return payloads
}

// withID registers the schema of orders for a topic, and puts its id before each payload.
func (s *system) withID(topic string, kind schema.Type, payloads [][]byte) (values [][]byte) {
	registry, err := sr.NewClient(sr.URLs("http://" + s.agent.HTTP))
	rig.Must(s.T, err)
	id, err := registry.RegisterSchema(s.Context(), topic+"-value", sr.Schema{Type: sr.SchemaType(kind), Schema: orderSchemas[kind]}, -1, -1)
	rig.Must(s.T, err)
	for _, payload := range payloads {
		values = append(values, schema.Join(int32(id), payload))
	}
	return values
}

// produceAll sends the values in turn, as many times as make up the records of a run.
func (s *system) produceAll(topic string, values [][]byte) (mib float64) {
	client := s.client(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(64<<10))
	defer client.Close()
	failure := kgo.AbortingFirstErrPromise(client)
	for i := range records {
		value := values[i%len(values)]
		mib += float64(len(value)) / (1 << 20)
		client.Produce(s.Context(), kgo.SliceRecord(value), failure.Promise())
	}
	rig.Must(s.T, failure.Err())
	return mib
}

// produceChecked returns MiB/s, and the agent's CPU seconds a GiB.
func (s *system) produceChecked(kind schema.Type, check string, payloads [][]byte) (figures []float64) {
	s.settings = map[string]*string{"millrace.schema.check": &check}
	s.withTopic(16, func(topic string) {
		values := s.withID(topic, kind, payloads)
		began, cpu := time.Now(), cpuOf(s.T, s.broker)
		mib := s.produceAll(topic, values)
		figures = []float64{mib / time.Since(began).Seconds(), (cpuOf(s.T, s.broker) - cpu) / mib * 1024}
	})
	return figures
}

func TestSchemaChecks(t *testing.T) {
	s := millrace(t, false)
	tb := newTable(t, "schema checks", "values", "`off`, MiB/s", "`id`", "`content`", "agent's CPU s a GiB: `off`", "`id`", "`content`")
	for kind, name := range []string{"Avro", "Protobuf", "JSON Schema"} {
		payloads := orders(t, schema.Type(kind))
		m := medians(func() (figures []float64) {
			for _, check := range []string{"off", "id", "content"} {
				figures = append(figures, s.produceChecked(schema.Type(kind), check, payloads)...)
			}
			return figures
		})
		tb.row("%s | %.0f | %.0f | %.0f | %.1f | %.1f | %.1f", name, m[0], m[2], m[4], m[1], m[3], m[5])
	}
}
