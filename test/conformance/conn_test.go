package conformance

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

const (
	clientID = "conformance"
	// longWait, in milliseconds, is a time-out that no passing test sits out.
	longWait = int32(rig.Patience / 2 / time.Millisecond)
)

// conn is one test's raw connection. Requests go out at the newest version that both sides know,
// unless at has named another.
type conn struct {
	*testing.T
	*socket
	versions map[kmsg.Key]int16
}

type socket struct {
	wire           net.Conn
	sent, received int32 // correlation ids
	served         map[kmsg.Key]kmsg.ApiVersionsResponseApiKey
}

// start begins a test that runs beside the others.
func start(t *testing.T) conn {
	t.Parallel()
	return dial(t)
}

func dial(t *testing.T) conn {
	t.Helper()
	wire, err := net.Dial("tcp", broker)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = wire.Close() })
	c := conn{t, &socket{wire: wire, served: map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}}, map[kmsg.Key]int16{kmsg.ApiVersions: 0}}
	for _, api := range call[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{}).ApiKeys {
		if req := kmsg.RequestForKey(api.ApiKey); req != nil {
			api.MaxVersion = min(api.MaxVersion, req.MaxVersion())
			c.served[kmsg.Key(api.ApiKey)], c.versions[kmsg.Key(api.ApiKey)] = api, api.MaxVersion
		}
	}
	return c
}

// at returns the same connection, sending that request at that version.
func (c conn) at(key kmsg.Key, version int16) conn {
	c.versions = maps.Clone(c.versions)
	c.versions[key] = version
	return c
}

// redial returns another connection that uses the same versions.
func (c conn) redial() conn {
	c.socket = dial(c.T).socket
	return c
}

// run is a subtest with a connection of its own.
func (c conn) run(name string, test func(c conn)) {
	c.Run(name, func(t *testing.T) { test(conn{t, dial(t).socket, c.versions}) })
}

// eachVersion runs test at every version of a request that the broker advertises.
func (c conn) eachVersion(key kmsg.Key, test func(c conn, version int16)) {
	c.Helper()
	api, ok := c.served[key]
	if !ok {
		c.Fatalf("%s is not served", key.Name())
	}
	switch {
	case key == kmsg.Produce && target == "kafka":
		api.MinVersion = 3 // it advertises 0 for librdkafka's sake, and refuses it
	case key == kmsg.AddPartitionsToTxn:
		api.MaxVersion = min(api.MaxVersion, 3) // later ones pass between Kafka's brokers
	}
	for version := api.MinVersion; version <= api.MaxVersion; version++ {
		c.at(key, version).run(fmt.Sprintf("%s v%d", key.Name(), version), func(c conn) { test(c, version) })
	}
}

func (c conn) frame(req kmsg.Request) []byte {
	c.Helper()
	version, ok := c.versions[kmsg.Key(req.Key())]
	if !ok {
		c.Fatalf("%s is not served", kmsg.NameForKey(req.Key()))
	}
	req.SetVersion(version)
	c.sent++
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, c.sent)
}

// send writes requests without waiting for their answers.
func (c conn) send(reqs ...kmsg.Request) {
	c.Helper()
	var frames []byte
	for _, req := range reqs {
		frames = append(frames, c.frame(req)...)
	}
	_, err := c.wire.Write(frames)
	rig.Must(c, err)
}

// receive reads the next answer, which must be to the oldest unanswered request, req.
func receive[R kmsg.Response](c conn, req kmsg.Request) R {
	c.Helper()
	resp := req.ResponseKind()
	rig.Must(c, c.wire.SetReadDeadline(time.Now().Add(rig.Patience)))
	var size uint32
	if err := binary.Read(c.wire, binary.BigEndian, &size); err != nil {
		c.Fatalf("no answer to %s v%d: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), err)
	}
	body := make([]byte, size)
	_, err := io.ReadFull(c.wire, body)
	rig.Must(c, err)
	c.received++
	equal(c, "correlation id", int32(binary.BigEndian.Uint32(body)), c.received)
	body = body[4:]
	if resp.IsFlexible() && kmsg.Key(req.Key()) != kmsg.ApiVersions {
		body = body[1:] // the header's empty list of tagged fields
	}
	rig.Must(c, resp.ReadFrom(body))
	return resp.(R)
}

func call[R kmsg.Response](c conn, req kmsg.Request) R {
	c.Helper()
	c.send(req)
	return receive[R](c, req)
}

// expectHangUp checks that the broker closes the connection without another word.
func (c conn) expectHangUp() {
	c.Helper()
	rig.Must(c, c.wire.SetReadDeadline(time.Now().Add(rig.Patience)))
	if n, err := c.wire.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.Fatalf("the connection stayed open: read %d bytes, %v", n, err)
	}
}

// expect checks an error code. A nil want is success.
func (c conn) expect(what string, code int16, want *kerr.Error) {
	c.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		c.Fatalf("%s: got %s, want %s", what, errorName(got), errorName(want))
	}
}

func errorName(err *kerr.Error) string {
	if err == nil {
		return "no error"
	}
	return err.Message
}

func (c conn) check(what string, holds bool) {
	c.Helper()
	if !holds {
		c.Fatalf("it is not true that %s", what)
	}
}

var looseFields = cmp.Options{cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{})}

func equal[V any](c conn, what string, got, want V) {
	c.Helper()
	if diff := cmp.Diff(want, got, looseFields); diff != "" {
		c.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// becomes is equal for what Kafka's brokers learn a moment after they have answered.
func becomes[V any](c conn, what string, get func() V, want V) {
	c.Helper()
	rig.Eventually(c, what, func() error {
		if diff := cmp.Diff(want, get(), looseFields); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
}

// settled repeats a request to a coordinator while the answer is "not now", as every client does.
func (c conn) settled(request func() int16) (code int16) {
	c.Helper()
	notNow := []error{kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotCoordinator, kerr.ConcurrentTransactions}
	rig.Eventually(c, "the coordinator", func() error {
		code = request()
		if err := kerr.ErrorForCode(code); slices.Contains(notNow, err) {
			return err
		}
		return nil
	})
	return code
}

// client returns a franz-go client and a context that bounds its calls.
func (c conn) client(opts ...kgo.Opt) (*kgo.Client, context.Context) {
	c.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(broker), kgo.MetadataMinAge(100*time.Millisecond))...)
	rig.Must(c, err)
	c.Cleanup(client.Close)
	return client, rig.Patiently(c)
}

// unique returns a name for a topic, group or transaction that no other test has used, now or earlier.
func unique() string { return "c-" + rand.Text()[:12] }

// with applies a test's changes to a request.
func with[R any](req R, changes []func(R)) R {
	for _, change := range changes {
		change(req)
	}
	return req
}

func each[A, B any](items []A, f func(A) B) []B {
	mapped := make([]B, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}
