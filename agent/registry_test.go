package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// ask sends the registry a request such as "GET /subjects", and returns the status and the body.
func (n *node) ask(line, body string, adjust ...func(*http.Request)) string {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(n.Context(), method, "http://"+n.HTTPAddr()+path, strings.NewReader(body))
	rig.Must(n, err)
	request.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	for _, a := range adjust {
		a(request)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(text)))
}

func (n *node) answers(want, line, body string, adjust ...func(*http.Request)) {
	n.Helper()
	if got := n.ask(line, body, adjust...); !strings.HasPrefix(got, want) {
		n.Errorf("%s: got %s, want %s", line, got, want)
	}
}

// submitted takes a schema, and perhaps lines before it with more fields.
func submitted(text string) string {
	fields := ""
	for strings.HasPrefix(text, "+") {
		var line string
		line, text, _ = strings.Cut(text[1:], "\n")
		fields += line + ","
	}
	quoted, _ := json.Marshal(text)
	return fmt.Sprintf(`{%s"schema":%s}`, fields, quoted)
}

// The requests of a story take turns between two agents. Each has its method and path on its second line, and its body below.
func TestRegistryStories(t *testing.T) {
	datadriven.Walk(t, "testdata/registry", func(t *testing.T, path string) {
		f := newFleet(t)
		nodes := []*node{f.start(), f.start()}
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			line, body, _ := strings.Cut(d.Input, "\n")
			if strings.HasPrefix(line, "POST") {
				body = submitted(body)
			}
			nodes[0], nodes[1] = nodes[1], nodes[0]
			return nodes[0].ask(line, body)
		})
	})
}

func TestNobodyLearnsAnIDThatTheBucketLacks(t *testing.T) {
	f := newFleet(t)
	nodes := []*node{f.start(), f.start()}
	var refused atomic.Int64
	for _, n := range nodes {
		n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
			fail := r.Operation == objectstore.OpPut && !strings.HasPrefix(r.Name, "schemas/")
			if fail && strings.HasPrefix(r.Name, "intake/") {
				refused.Add(1)
			}
			return objectstore.Fault{Fail: fail}
		})
	}
	answers := make(chan string, 5)
	go func() { answers <- nodes[0].ask("POST /subjects/a/versions", submitted(`"int"`)) }()
	rig.Eventually(t, "the entry to be applied", func() error { return rig.Differs(1, nodes[1].metric("millrace_schema_ids")) })
	for _, line := range []string{"POST /subjects/a/versions", "POST /subjects/a", "GET /subjects/a/versions/latest", "GET /schemas"} {
		go func() { answers <- nodes[1].ask(line, submitted(`"int"`)) }()
	}
	before := refused.Load()
	rig.Eventually(t, "more uploads to fail", func() error { return rig.Differs(true, refused.Load() > before+6 || len(answers) > 0) })
	if len(answers) > 0 {
		t.Fatalf("the bucket takes no entry, and yet: %s", <-answers)
	}
	for _, n := range nodes {
		n.bucket.Inject(nil)
	}
	for range cap(answers) {
		if got := <-answers; !strings.Contains(got, `"id":1`) {
			t.Error(got)
		}
	}
}

func TestASchemaThatTheBucketRefusesGetsNoID(t *testing.T) {
	n := newFleet(t).start()
	n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		return objectstore.Fault{Fail: strings.HasPrefix(r.Name, "schemas/")}
	})
	n.answers(`500 {"error_code":50001`, "POST /subjects/a/versions", submitted(`"int"`))
	n.answers("200 []", "GET /subjects", "")
}

func TestWebPagesCannotUseTheRegistryAndContainersCan(t *testing.T) {
	n := newFleet(t).start()
	with := func(host string, headers ...string) func(*http.Request) {
		return func(r *http.Request) {
			r.Host = host
			for i := 0; i < len(headers); i += 2 {
				r.Header.Set(headers[i], headers[i+1])
			}
		}
	}
	const register, browser = "POST /subjects/a/versions", "Mozilla/5.0"
	n.answers("403", register, submitted(`"int"`), with("127.0.0.1", "Origin", "https://elsewhere.example"))
	n.answers("403", "DELETE /subjects/a", "", with("rebound.example", "Origin", "http://rebound.example"))
	n.answers("415", register, submitted(`"int"`), with("127.0.0.1", "Content-Type", "text/plain"))
	n.answers("421", "GET /subjects", "", with("rebound.example", "User-Agent", browser))
	n.answers("200 []", "GET /subjects", "", with("localhost", "User-Agent", browser))
	n.answers(`200 {"id":1}`, register, submitted(`"int"`), with("millrace.kafka.svc.cluster.local:8080", "Sec-Fetch-Mode", "cors"))
	n.answers(`422 {"error_code":42209`, register, submitted(`"`+strings.Repeat("a", schema.MaxTextBytes)+`"`))
}

func TestSubjectsFollowTheRightsOnTheirTopics(t *testing.T) {
	n := newFleet(t).start(withSASL)
	by := func(user, password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth(user, password) }
	}
	root, writer, reader := by("root", rootPassword), by("writer", userPassword), by("reader", userPassword)
	for user, op := range map[string]kadm.ACLOperation{"writer": kadm.OpWrite, "reader": kadm.OpRead} {
		n.addUser(user)
		n.addACLs(kadm.NewACLs().Allow("User:" + user).AllowHosts("*").Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(op))
	}
	on := func(subject string) string {
		return submitted(`+"references":[{"name":"F","subject":"` + subject + `","version":1}]` + "\n" + `["null","F"]`)
	}
	n.answers(`200 {"id":1}`, "POST /subjects/shared/versions", submitted(`{"type":"fixed","name":"F","size":1}`), root)
	n.answers(`200 {"id":2}`, "POST /subjects/salaries-value/versions", submitted(`{"type":"fixed","name":"F","size":2}`), root)
	n.answers("403", "GET /subjects/shared/versions/1", "", reader)
	n.answers(`200 {"id":3}`, "POST /subjects/orders-value/versions", on("shared"), root)

	n.answers(`401 {"error_code":40101`, "GET /subjects", "")
	n.answers("401", "GET /subjects", "", by("reader", "guess"))
	n.answers(`200 ["orders-value"]`, "GET /subjects", "", reader)
	for _, allowed := range []string{"/schemas/ids/3", "/schemas/ids/1", "/subjects/shared/versions/1", "/subjects/orders-value/versions", "/config"} {
		n.answers("200", "GET "+allowed, "", reader)
	}
	for _, hidden := range []string{"/schemas/ids/2", "/subjects/salaries-value/versions/1", "/subjects/missing-value/versions/1", "/config/salaries-value"} {
		n.answers(`403 {"error_code":40301`, "GET "+hidden, "", reader)
	}
	n.answers(`200 {"id":3}`, "POST /subjects/orders-value/versions", on("shared"), reader) // which changes nothing
	n.answers("403", "POST /subjects/orders-key/versions", submitted(`"int"`), reader)
	n.answers("403", "POST /subjects/orders-key/versions", on("salaries-value"), writer)
	n.answers(`200 {"id":4}`, "POST /subjects/orders-key/versions", submitted(`"int"`), writer)
	n.answers("403", "DELETE /subjects/orders-key", "", writer)
	n.answers("403", "PUT /config/orders-key", `{"compatibility":"NONE"}`, writer)
	n.answers("403", "PUT /mode", `{"mode":"READONLY"}`, writer)
	n.answers("200", "PUT /mode?force=true", `{"mode":"IMPORT"}`, root)
	n.answers("403", "POST /subjects/orders-key/versions", submitted(`+"id":2147483647`+"\n"+`"long"`), writer)

	n.answers("200 1", "DELETE /subjects/orders-key/versions/1", "", root)
	for _, event := range []string{
		`user=writer host=127.0.0.1 action="POST /subjects/{subject}/versions" resource=subject name=orders-key detail="version=1 id=4" outcome=done`,
		`user=root host=127.0.0.1 action="PUT /mode" resource=registry detail="mode=IMPORT" outcome=done`,
		`resource=subject name=orders-key detail="version=1 permanent=false" outcome=done`,
		`user=writer host=127.0.0.1 action="DELETE /subjects/{subject}" resource=topic name=orders detail=DELETE outcome=denied`,
		`resource=schema name=2 detail=DESCRIBE outcome=denied`,
	} {
		if !strings.Contains(n.log.String(), event) {
			t.Errorf("the audit trail lacks %s", event)
		}
	}
}

func TestTopicsCheckValuesAtTheDoor(t *testing.T) {
	f := newFleet(t)
	registrar, n := f.start(), f.start()
	for _, check := range []string{"off", "id", "content"} {
		_, err := kadm.NewClient(n.client()).CreateTopic(rig.Patiently(t), 1, 1, map[string]*string{"millrace.schema.check": &check}, check)
		rig.Must(t, err)
		registrar.answers(`200 {"id":1}`, "POST /subjects/"+check+"-value/versions", submitted(`"string"`))
	}
	registrar.answers(`200 {"id":2}`, "POST /subjects/other-value/versions", submitted(`"int"`))
	send := func(topic string, codec record.Codec, values ...[]byte) (bad []int32, err error) {
		var records []record.Record
		for i, value := range values {
			records = append(records, record.Record{Offset: int64(i), Value: value, Timestamp: time.Now().UnixMilli()})
		}
		request := produceRequest(t, topic, 0, record.Anonymous, nil)
		request.Topics[0].Partitions[0].Records, err = record.Build(record.Anonymous, codec, records...)
		rig.Must(t, err)
		answer := n.dial().call(request).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		for _, r := range answer.ErrorRecords {
			bad = append(bad, r.RelativeOffset)
			rig.Same(t, true, strings.Contains(*r.ErrorMessage, "schema"))
		}
		return bad, kerr.ErrorForCode(answer.ErrorCode)
	}
	good := schema.Join(1, []byte("\x02a"))

	// A schema that cannot be read is no verdict.
	n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		return objectstore.Fault{Fail: strings.HasPrefix(r.Name, "schemas/")}
	})
	if bad, err := send("content", record.None, good); !errors.Is(err, kerr.KafkaStorageError) || bad != nil {
		t.Errorf("without the schema: %v, %v", bad, err)
	}
	n.bucket.Inject(nil)

	for topic, want := range map[string][]int32{"off": nil, "id": {2, 3, 5}, "content": {2, 3, 4, 5}} {
		for _, codec := range []record.Codec{record.None, record.Zstd} {
			bad, err := send(topic, codec, good, nil, []byte("plain text"), schema.Join(2, []byte{2}), schema.Join(1, []byte("\x04a")), []byte{})
			rig.Same(t, want, bad)
			rig.Same(t, want != nil, errors.Is(err, kerr.InvalidRecord))
		}
		_, err := send(topic, record.None, good, nil)
		rig.Must(t, err)
	}
	rig.Same(t, 2, n.dial().listOffset("content", 0, -1).Offset)
	bad, _ := send("id", record.None, slices.Repeat([][]byte{{}}, 5000)...)
	rig.Same(t, record.MaxBadRecords, len(bad))

	n.answers("200", "DELETE /subjects/id-value", "")
	bad, _ = send("id", record.None, good)
	rig.Same(t, []int32{0}, bad)
}
