//go:build clients

package clients

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace/millrace/test/rig"
)

// A library is a client, with the scenarios and codecs for which it has no feature.
type library struct {
	name  string
	start func(t rig.T) (open func() session)
	lacks []string
}

const (
	idempotence  = "idempotence"
	transactions = "transactions"
	modernGroups = "KIP-848 groups"
	adminCalls   = "admin calls"
)

var libraries = []library{
	{"Java " + string(rig.Kafka4), java(rig.Kafka4), nil},
	{"Java " + string(rig.Kafka3), java(rig.Kafka3), []string{modernGroups}},
	{"KafkaJS 2.2", kafkaJS, []string{"snappy", "lz4", "zstd", modernGroups}},
	{"confluent-kafka-python 2.16", python("confluent_driver.py", ""), nil},
	{"kcat", builtIn(func(t rig.T) session { return &kcat{t: t} }), []string{transactions, modernGroups, adminCalls}},
	{"franz-go 1.22", builtIn(func(rig.T) session { return &franz{} }), nil},
	{"franz-go as for Kafka 2.8", builtIn(func(rig.T) session { return &franz{versions: kversion.V2_8_0()} }), []string{modernGroups}},
	{"sarama 1.61", builtIn(func(rig.T) session { return &saramaSession{} }), []string{modernGroups}},
	{"kafka-go 0.4", builtIn(func(rig.T) session { return &kafkaGo{} }), []string{idempotence, transactions, modernGroups}},
	{"kafka-python 3.0", python("kafka_python_driver.py", ""), []string{modernGroups}},
	{"kafka-python 2.0", python("kafka_python_driver.py", "old"), []string{idempotence, transactions, modernGroups}},
}

func builtIn(open func(rig.T) session) func(rig.T) func() session {
	return func(t rig.T) func() session { return func() session { return open(t) } }
}

func java(release rig.Kafka) func(rig.T) func() session {
	return func(t rig.T) func() session {
		return startProgram(t, "Java", release.Java(t, "drivers/Driver.java")).open
	}
}

// python runs a driver with the packages of `make tools`. Those in the folder first take precedence.
func python(driver, first string) func(rig.T) func() session {
	return func(t rig.T) func() session {
		venv := filepath.Join(rig.ToolsDir(), "python-clients")
		cmd := rig.Command(t, filepath.Join(venv, "bin", "python"), "drivers/"+driver)
		cmd.Env = append(cmd.Env, "PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH="+filepath.Join(venv, first))
		return startProgram(t, driver, cmd).open
	}
}

func kafkaJS(t rig.T) func() session {
	cmd := rig.Command(t, "node", "drivers/kafkajs_driver.js")
	cmd.Env = append(cmd.Env, "KAFKAJS_NO_PARTITIONER_WARNING=1", "NODE_PATH="+filepath.Join(rig.ToolsDir(), "kafkajs", "node_modules"))
	return startProgram(t, "KafkaJS", cmd).open
}

// user is one scenario's hold on one library.
type user struct {
	*testing.T
	library
	open func() session
}

// handle is a session with its settings. It is closed when the test ends, if not before.
type handle struct {
	t *testing.T
	session
	settings
	close func() error
}

func (u user) session(s settings) *handle {
	h := &handle{t: u.T, session: u.open(), settings: s}
	h.close = sync.OnceValue(func() error { return h.try(request{Verb: "close"}) })
	u.Cleanup(func() { _ = h.close() })
	return h
}

// awaitDriver gives a driver time of its own to start in: Java's is compiled first.
func (u user) awaitDriver(brokers []string) {
	_ = u.session(settings{Brokers: brokers}).close() // any answer will do
}

// connect tries again if need be: on a busy machine, a login can take longer than an agent allows.
func (u user) connect(verb string, s settings) (h *handle) {
	u.Helper()
	rig.Eventually(u, "a "+verb, func() error {
		h = u.session(s)
		err := h.try(request{Verb: verb})
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	})
	return h
}

func (u user) producer(s settings) *handle {
	u.Helper()
	return u.connect("producer", s)
}

func (h *handle) ask(r request) (reply, error) {
	r.settings = h.settings
	out, err := h.do(r)
	if err != nil {
		err = fmt.Errorf("%s: %w", r.Verb, err)
	}
	return out, err
}

func (h *handle) try(r request) error {
	_, err := h.ask(r)
	return err
}

func (h *handle) call(verb string, number int64) int64 {
	h.t.Helper()
	out, err := h.ask(request{Verb: verb, Number: number})
	rig.Must(h.t, err)
	return out.Number
}

func (h *handle) send(records []record) {
	h.t.Helper()
	rig.Must(h.t, h.try(request{Verb: "send", Records: records}))
}

// consumer polls in the background, as an application would.
type consumer struct {
	t     *testing.T
	leave func() error

	mu      sync.Mutex
	records []record
	err     error // of the last poll that failed
}

func (u user) consumer(s settings) *consumer {
	u.Helper()
	h, stop := u.connect("consumer", s), make(chan struct{})
	c := &consumer{t: u.T}
	var polling sync.WaitGroup
	polling.Go(func() {
		for {
			out, err := h.ask(request{Verb: "poll"})
			c.mu.Lock()
			c.records, c.err = append(c.records, out.Records...), cmp.Or(err, c.err)
			c.mu.Unlock()
			select {
			case <-stop:
				return
			case <-time.After(pollWait / 4):
			}
		}
	})
	c.leave = sync.OnceValue(func() error {
		close(stop)
		polling.Wait()
		return h.close()
	})
	u.Cleanup(func() {
		if _ = c.leave(); c.err != nil {
			u.Logf("a poll failed: %v", c.err)
		}
	})
	return c
}

// read returns the records so far, by partition, and within one as they arrived.
func (c *consumer) read() []record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(c.records), func(a, b record) int { return cmp.Compare(a.Partition, b.Partition) })
}

func (c *consumer) await(count int) []record {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprint(count, " records"), func() error { return rig.Differs(count, min(len(c.read()), count)) })
	return c.read()
}

// has counts the partitions from which it has read that key.
func (c *consumer) has(key string) int {
	return len(slices.CompactFunc(slices.DeleteFunc(c.read(), func(r record) bool { return r.Key != key }),
		func(a, b record) bool { return a.Partition == b.Partition }))
}

const partitions = 4

// round is one record with that key for each partition.
func round(key string) (records []record) {
	for partition := range int32(partitions) {
		records = append(records, record{Partition: partition, Key: key, Value: strings.Repeat(key, 100)})
	}
	return records
}

// awaitRounds checks that each partition gave these keys, once, in this order, and no other.
func (c *consumer) awaitRounds(keys ...string) {
	c.t.Helper()
	got := each(c.await(len(keys)*partitions), func(r record) string { return r.Key })
	rig.Must(c.t, rig.Differs(slices.Repeat(keys, partitions), got))
}
