package search

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
)

func TestWhatAQueryFinds(t *testing.T) {
	headers := func(yield func(name, value []byte) bool) {
		_ = yield([]byte("trace"), []byte("a=b")) && yield([]byte("trace"), []byte("c"))
	}
	plain := Record{[]byte("order-7"), []byte(`{"id":9007199254740993,"sum":1.50,"a.b":true,"who":{"name":"Zo\u00eb"},"items":[{"sku":"x"},{"sku":"y"}],"note":null}`), headers}
	encoded := Record{Key: []byte("\x00k"), Value: []byte("\x00v")}
	decode := func(data []byte) []byte {
		return map[string][]byte{"\x00k": []byte(`"order-8"`), "\x00v": []byte(`{"who":{"shop.Person":{"name":{"string":"Ada"}}},"pair":{"a":1,"b":2}}`)}[string(data)]
	}
	header := func(text string) Query {
		h, err := ParseHeader(text)
		if err != nil {
			t.Fatal(err)
		}
		return Query{Headers: []Header{h}}
	}
	field := func(path, value string) Query { return Query{Fields: []Field{{path, value}}} }
	for _, c := range []struct {
		record       Record
		finds, skips []Query
	}{
		{plain, []Query{
			{}, {Key: []byte("order-7")}, {Text: "der-"}, {Text: "sku"}, {Text: "a=b"}, header("trace"), header("trace=a=b"), header("trace=c"),
			field("id", "9007199254740993"), field("sum", "1.5"), field("a.b", "true"), field("who.name", "Zoë"), field("items.sku", "y"), field("note", "null"),
		}, []Query{
			{Key: []byte("order")}, {Text: "SKU"}, {Key: []byte("order-7"), Text: "absent"}, header("trace="), header("span"),
			field("id", "9007199254740992"), field("name", "Zoë"), field("who", "Zoë"), field("absent", "null"),
		}},
		{encoded, []Query{{Key: []byte("order-8")}, {Text: "Ada"}, field("who.name", "Ada"), field("pair.b", "2")}, []Query{field("pair", "1"), header("trace")}},
		{Record{Value: []byte(`{"id":1`)}, nil, []Query{{Key: []byte{}}, field("id", "1")}},
	} {
		for i, q := range slices.Concat(c.finds, c.skips) {
			if want := i < len(c.finds); q.Matches(c.record, decode) != want {
				t.Errorf("%q in %q: want %v", q, c.record.Value, want)
			}
		}
	}
}

func TestLikelyPartitionsAreTheClients(t *testing.T) {
	all := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	for i := range 200 {
		key := fmt.Append(nil, "key-", i)
		bySarama, _ := sarama.NewHashPartitioner("").Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(key)}, int32(len(all)))
		likely, message := LikelyPartitions(key, len(all)), kafka.Message{Key: key}
		if int(likely[0]) != (kafka.Murmur2Balancer{}).Balance(message, all...) || !slices.Contains(likely, bySarama) ||
			!slices.Contains(likely, int32(kafka.CRC32Balancer{}.Balance(message, all...))) {
			t.Fatalf("%s: %v", key, likely)
		}
	}
}

func FuzzField(f *testing.F) {
	f.Add("a.b=1", []byte(`{"a":[{"b":1},[{"":{}}]]}`))
	f.Fuzz(func(t *testing.T, text string, value []byte) {
		field, err := ParseField(text)
		if err != nil {
			return
		}
		if field.in(value, false) && !json.Valid(value) {
			t.Errorf("found in what is not JSON")
		}
		// Whatever comes before it, the field is found.
		if planted, _ := json.Marshal(map[string]string{field.Path: field.Value}); json.Valid(value) && utf8.ValidString(text) && len(value) < 5000 {
			if both := bytes.Join([][]byte{[]byte("["), value, []byte(","), planted, []byte("]")}, nil); !field.in(both, true) || !field.in(both, false) {
				t.Errorf("not found in %s", both)
			}
		}
	})
}
