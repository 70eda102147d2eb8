//go:build clients

package clients

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/millrace/millrace/test/rig"
)

// Every client's order has a reference, passes the topic's check of its content, and is decoded by the command line too.
func TestSerializersUseTheRegistry(t *testing.T) {
	t.Parallel()
	const order = `{"item":"tea","price":{"cents":350}}` + "\n"
	c, tools := startCluster(t), filepath.Join(rig.ToolsDir(), "schema-clients")
	brokers, url := strings.Join(c.brokers, ","), "http://"+c.agents[0].HTTP
	try := func(name string, topics []string, client func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			for _, topic := range topics {
				c.create(t, topic, 1, "millrace.schema.check=content")
			}
			client(t)
			for _, topic := range topics {
				rig.Same(t, order, rig.Run(t, rig.Millrace(t, "consume", topic, "--decode", "--until-end", "--brokers", brokers, "--registry", "http://"+c.agents[1].HTTP)))
			}
		})
	}
	try("confluent-kafka-python", []string{"py-avro", "py-protobuf", "py-json"}, func(t *testing.T) {
		cmd := rig.Command(t, filepath.Join(tools, "bin", "python"), "-B", "drivers/schemas.py", brokers, url)
		rig.Same(t, strings.Repeat(order, 3)+"409409\n", strings.ReplaceAll(rig.Run(t, cmd), " ", ""))
	})
	try("KafkaJS", []string{"node-avro"}, func(t *testing.T) {
		cmd := rig.Command(t, "node", "drivers/schemas.js", brokers, url)
		cmd.Env = append(cmd.Env, "NODE_PATH="+filepath.Join(tools, "node_modules"))
		rig.Same(t, order, rig.Run(t, cmd))
	})
	try("franz-go", []string{"go-AVRO", "go-PROTOBUF", "go-JSON"}, func(t *testing.T) {
		ctx := rig.Patiently(t)
		registry, err := sr.NewClient(sr.URLs(url))
		rig.Must(t, err)
		for _, format := range []struct {
			kind                        sr.SchemaType
			name, money, order, payload string
			index                       []int
		}{
			{sr.TypeAvro, "Money", `{"type":"record","name":"Money","fields":[{"name":"cents","type":"int"}]}`,
				`{"type":"record","name":"Order","fields":[{"name":"item","type":"string"},{"name":"price","type":"Money"}]}`, string(protowire.AppendVarint([]byte("\x06tea"), 700)), nil},
			{sr.TypeProtobuf, "money.proto", `syntax = "proto3"; message Money { int32 cents = 1; }`,
				`syntax = "proto3"; import "money.proto"; message Order { string item = 1; Money price = 2; }`, string(protowire.AppendVarint([]byte("\x0a\x03tea\x12\x03\x08"), 350)), []int{0}},
			{sr.TypeJSON, "money.json", `{"required":["cents"]}`, `{"properties":{"price":{"$ref":"money.json"}}}`, order, nil},
		} {
			topic := fmt.Sprint("go-", format.kind)
			money, err := registry.CreateSchema(ctx, topic+"-money", sr.Schema{Type: format.kind, Schema: format.money})
			rig.Must(t, err)
			registered, err := registry.CreateSchema(ctx, topic+"-value",
				sr.Schema{Type: format.kind, Schema: format.order, References: []sr.SchemaReference{{Name: format.name, Subject: money.Subject, Version: money.Version}}})
			rig.Must(t, err)
			var serde sr.Serde
			serde.Register(registered.ID, "", sr.Index(format.index...),
				sr.EncodeFn(func(v any) ([]byte, error) { return []byte(v.(string)), nil }), sr.DecodeFn(func(b []byte, v any) error { *v.(*string) = string(b); return nil }))
			rig.Must(t, c.client.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: []byte("k"), Value: serde.MustEncode(format.payload)}).FirstErr())
			var read string
			rig.Must(t, serde.Decode(c.readUntil(t, topic, "k")[0].Value, &read))
			rig.Same(t, format.payload, read)
			referrers, err := registry.SchemaReferences(ctx, money.Subject, money.Version)
			rig.Must(t, err)
			rig.Same(t, []sr.SubjectSchema{registered}, referrers)
		}
	})
}
