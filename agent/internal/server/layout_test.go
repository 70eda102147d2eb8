package server

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/kafka"
)

// eachServed yields a request of each version in the table.
func eachServed(yield func(kmsg.Request) bool) {
	for key, api := range kafka.Requests() {
		for version := range api.MaxVersion + 1 {
			request := key.Request()
			if request.SetVersion(version); !yield(request) {
				return
			}
		}
	}
}

// fill gives every list some entries, and every struct a tagged field that nobody knows.
func fill(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Repeat("s", random.IntN(200)))
	case reflect.Pointer:
		if random.IntN(3) > 0 {
			v.Set(blank(v.Type().Elem()))
			fill(v.Elem(), random)
		}
	case reflect.Slice:
		for range 1 + random.IntN(3) {
			entry := blank(v.Type().Elem()).Elem()
			fill(entry, random)
			v.Set(reflect.Append(v, entry))
		}
	case reflect.Struct:
		if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
			tags.Set(99, nil)
			return
		}
		for _, field := range v.Fields() {
			fill(field, random)
		}
	}
}

func (c *contents) count(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		c.textBytes += int64(v.Len())
	case reflect.Pointer:
		c.count(v.Elem())
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type() != reflect.TypeFor[[]byte](); i++ {
			c.entries++
			c.count(v.Index(i))
		}
	case reflect.Struct:
		if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
			c.entries += int64(tags.Len())
			return
		}
		for _, field := range v.Fields() {
			c.count(field)
		}
	}
}

// decoded counts what kmsg makes of a body.
func decoded(like kmsg.Request, body []byte) (c contents, err error) {
	request := kmsg.RequestForKey(like.Key())
	request.SetVersion(like.GetVersion())
	err = request.ReadFrom(body)
	c.count(reflect.ValueOf(request))
	return c, err
}

func TestEveryListOfEveryRequestIsCountedAndBounded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for request := range eachServed {
		name, version := kmsg.NameForKey(request.Key()), request.GetVersion()
		fill(reflect.ValueOf(request).Elem(), random)
		body := request.AppendTo(nil)
		want, err := decoded(request, body)
		if err != nil {
			t.Fatalf("%s v%d: %v", name, version, err)
		}
		got, err := measureRequest(request, body, math.MaxInt32)
		// A tagged field that is decoded counts an entry for each of its bytes, which covers its text too.
		roughly := request.IsFlexible() && kmsg.Key(request.Key()) == kmsg.Fetch && got.entries >= want.entries+want.textBytes-got.textBytes
		if err != nil || got != want && !roughly {
			t.Errorf("%s v%d measures %+v, %v, and decodes to %+v", name, version, got, err, want)
		}
		if _, err := measureRequest(request, body, want.entries-1); err == nil {
			t.Errorf("%s v%d passes a bound that it is over", name, version)
		}
		if len(body) > 0 {
			if _, err := measureRequest(request, body[:len(body)-1], math.MaxInt32); err == nil {
				t.Errorf("%s v%d is not measured to its end", name, version)
			}
		}
	}
}

func TestAListIsRefusedOnItsWordBeforeAnythingIsAllocated(t *testing.T) {
	request := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 1<<20)}
	body := request.AppendTo(nil)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := measureRequest(request, body, 1000)
	if runtime.ReadMemStats(&after); err == nil || after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Fatalf("%d bytes were allocated, with the error %v", after.TotalAlloc-before.TotalAlloc, err)
	}
}

func FuzzNoRequestDecodesToMoreThanItMeasures(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for request := range eachServed {
		fill(reflect.ValueOf(request).Elem(), random)
		f.Add(request.Key(), request.GetVersion(), request.AppendTo(nil))
	}
	table := kafka.Requests()
	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		if api, served := table[kmsg.Key(key)]; !served || version < 0 || version > api.MaxVersion {
			return
		}
		request := kmsg.RequestForKey(key)
		request.SetVersion(version)
		if measured, err := measureRequest(request, body, 1000); err == nil {
			if made, _ := decoded(request, body); made.entries > measured.entries || made.entries+made.textBytes > measured.entries+measured.textBytes {
				t.Fatalf("it measures %+v, and decodes to %+v", measured, made)
			}
		}
	})
}

func TestAResponseIsEncodedAsKmsgWouldWithinItsEstimate(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for request := range eachServed {
		response := request.ResponseKind()
		fill(reflect.ValueOf(response).Elem(), random)
		if fetched, ok := response.(*kmsg.FetchResponse); ok {
			for i := range fetched.Topics {
				fetched.Topics[i].Partitions[0].RecordBatches = bytes.Repeat([]byte{byte(i)}, uncopiedBytes+i)
			}
		}
		want := response.AppendTo(nil)
		uncopied := setAside(response)
		room := encodedBytes(response)
		encoded := response.AppendTo(nil)
		if got := bytes.Join(splice(encoded, uncopied, response.IsFlexible()), nil); !bytes.Equal(got, want) || len(encoded) > room {
			t.Errorf("%s v%d takes %d bytes of %d, and is %d on the wire where %d are due", kmsg.NameForKey(request.Key()), request.GetVersion(), len(encoded), room, len(got), len(want))
		}
	}
}
