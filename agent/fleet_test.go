package agent_test

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/embeddedetcd"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// fleet is an etcd and a bucket, for agents in this process.
type fleet struct {
	testing.TB
	etcd, bucketDir string
}

func newFleet(t testing.TB) *fleet {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	etcd, err := embeddedetcd.Start(t.Context(), t.TempDir(), embeddedetcd.Options{Listen: "127.0.0.1:0"})
	rig.Must(t, err)
	t.Cleanup(etcd.Close)
	return &fleet{TB: t, etcd: etcd.URL(), bucketDir: t.TempDir()}
}

type node struct {
	testing.TB
	*agent.Agent
	bucket *objectstore.Faulty
	log    *lockedText
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (f *fleet) config() agent.Config {
	c := agent.DefaultConfig()
	c.Etcd.URLs, c.Store = []string{f.etcd}, "file://"+f.bucketDir
	c.Listen, c.HTTP, c.Linger, c.InitialRebalanceDelay = []string{"127.0.0.1:0"}, "127.0.0.1:0", 2*time.Millisecond, 0
	return c
}

func (f *fleet) start(adjust ...func(*agent.Config)) *node {
	f.Helper()
	n, c := &node{TB: f.TB, log: &lockedText{}}, f.config()
	c.Logger = slog.New(slog.NewTextHandler(n.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	c.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket {
		n.bucket = objectstore.NewFaulty(b)
		return n.bucket
	}
	for _, a := range adjust {
		a(&c)
	}
	var err error
	n.Agent, err = agent.Start(f.Context(), c)
	rig.Must(f, err)
	f.Cleanup(func() {
		if _ = n.Close(); f.Failed() {
			f.Log(n.log)
		}
	})
	return n
}

// startDev starts an agent that has stores of its own, and not the fleet's.
func (f *fleet) startDev() *node {
	return f.start(func(c *agent.Config) { c.DataDir, c.Store, c.Etcd.URLs = f.TempDir(), "", nil })
}

func (n *node) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(n.Addr()), kgo.MetadataMinAge(50 * time.Millisecond)}, options...)...)
	rig.Must(n, err)
	n.Cleanup(client.Close)
	return client
}

func (n *node) createTopic(name string, partitions int32, options ...kgo.Opt) {
	n.Helper()
	_, err := kadm.NewClient(n.client(options...)).CreateTopic(rig.Patiently(n), partitions, 3, nil, name)
	rig.Must(n, err)
}

func (n *node) consume(topic string, count int, options ...kgo.Opt) (records []*kgo.Record) {
	n.Helper()
	client, ctx := n.client(append(options, kgo.ConsumeTopics(topic))...), rig.Patiently(n)
	defer client.Close()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		rig.Must(n, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (n *node) get(path string) (status int, body string) {
	n.Helper()
	response, err := http.Get("http://" + n.HTTPAddr() + path)
	rig.Must(n, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Must(n, err)
	return response.StatusCode, string(text)
}

func (n *node) awaitStatus(path string, want int) {
	n.Helper()
	rig.Eventually(n, path, func() error {
		if status, body := n.get(path); status != want {
			return fmt.Errorf("%d %s", status, body)
		}
		return nil
	})
}

func (n *node) metric(series string) float64 {
	n.Helper()
	_, text := n.get("/metrics")
	_, rest, found := strings.Cut(text, "\n"+series+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	if !found || err != nil {
		n.Fatalf("no metric %s", series)
	}
	return value
}

// wire is a raw connection. Requests go at the version that they carry.
type wire struct {
	testing.TB
	net.Conn
	clientID string
}

func dial(t testing.TB, address string, secure *tls.Config) *wire {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	if secure != nil {
		secure.ServerName = "localhost"
		conn = tls.Client(conn, secure)
	}
	return &wire{TB: t, Conn: conn, clientID: "test"}
}

func (n *node) dial() *wire { return dial(n.TB, n.Addr(), nil) }

func (w *wire) frames(requests ...kmsg.Request) (frames []byte) {
	for _, r := range requests {
		frames = append(frames, kmsg.NewRequestFormatter(kmsg.FormatterClientID(w.clientID)).AppendRequest(nil, r, 1)...)
	}
	return frames
}

func (w *wire) send(requests ...kmsg.Request) {
	w.Helper()
	_, err := w.Write(w.frames(requests...))
	rig.Must(w, err)
}

func (w *wire) readFrame() ([]byte, error) {
	var size uint32
	if err := errors.Join(w.SetReadDeadline(time.Now().Add(rig.Patience)), binary.Read(w, binary.BigEndian, &size)); err != nil {
		return nil, err
	}
	body := make([]byte, size)
	_, err := io.ReadFull(w, body)
	return body, err
}

func (w *wire) receive(request kmsg.Request) kmsg.Response {
	w.Helper()
	body, err := w.readFrame()
	rig.Must(w, err)
	response := request.ResponseKind()
	if body = body[4:]; response.IsFlexible() && kmsg.Key(request.Key()) != kmsg.ApiVersions {
		body = body[1:]
	}
	rig.Must(w, response.ReadFrom(body))
	return response
}

func (w *wire) call(request kmsg.Request) kmsg.Response {
	w.Helper()
	w.send(request)
	return w.receive(request)
}

func (w *wire) expectClosed() {
	w.Helper()
	var timeout net.Error
	if _, err := w.readFrame(); err == nil || errors.As(err, &timeout) && timeout.Timeout() {
		w.Fatalf("the connection is still open: %v", err)
	}
}

func produceRequest(t testing.TB, topic string, partition int32, by record.Producer, value []byte) *kmsg.ProduceRequest {
	batch, err := record.Build(by, record.None, record.Record{Value: value, Timestamp: time.Now().UnixMilli()})
	rig.Must(t, err)
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 100_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

func produced(response kmsg.Response) (offset int64, err error) {
	p := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return p.BaseOffset, kerr.ErrorForCode(p.ErrorCode)
}

func (w *wire) produce(topic string, by record.Producer, value string) (int64, error) {
	w.Helper()
	return produced(w.call(produceRequest(w, topic, 0, by, []byte(value))))
}

func (w *wire) fetch(topic string, partition int32, offset int64, waitMs int32) kmsg.FetchResponseTopicPartition {
	w.Helper()
	return w.fetchAt(11, topic, partition, offset, waitMs)
}

func (w *wire) fetchAt(version int16, topic string, partition int32, offset int64, waitMs int32) kmsg.FetchResponseTopicPartition {
	w.Helper()
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxWaitMillis, request.MinBytes = version, waitMs, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return w.call(request).(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

func (w *wire) listOffset(topic string, partition int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	w.Helper()
	request := &kmsg.ListOffsetsRequest{Version: 1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, Timestamp: timestamp}},
	}}}
	return w.call(request).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}

func (w *wire) metadata() *kmsg.MetadataResponse {
	w.Helper()
	return w.call(&kmsg.MetadataRequest{Version: 9}).(*kmsg.MetadataResponse)
}
