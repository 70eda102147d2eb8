//go:build linux && servers

package overload

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

const (
	mib = 1 << 20

	bufferBytes = 64 * mib
	cacheBytes  = 32 * mib
	// These two are what docs/limits.md states.
	overheadBytes      = 200 * mib
	perConnectionBytes = 64 << 10

	busyTopic  = "busy"
	quietTopic = "quiet"
)

// agent is one process on real etcd and MinIO.
type agent struct {
	*rig.Agent
	t *testing.T
	// configuredBytes is its buffer and cache, and extraBytes what a large state or large batches add to its bound.
	configuredBytes, extraBytes int
}

// startAgent lets bytes reach the bucket at the given rate, in all.
func startAgent(t *testing.T, bucketRate rate.Limit) *agent {
	store := rig.MinIOURL(throttle(t, rig.StartMinIO(t).Addr, bucketRate), "overload")
	a := &agent{Agent: rig.StartAgent(t, rig.StartEtcd(t, 1).URLs(), store, "--buffer-memory", fmt.Sprint(bufferBytes), "--cache-size", fmt.Sprint(cacheBytes)),
		t: t, configuredBytes: bufferBytes + cacheBytes}
	for _, topic := range []string{busyTopic, quietTopic} {
		_, err := kadm.NewClient(a.client()).CreateTopic(t.Context(), 1, 1, nil, topic)
		rig.Must(t, err)
	}
	return a
}

type throttled struct {
	io.Reader
	limiter *rate.Limiter
}

func (r throttled) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	_ = r.limiter.WaitN(context.Background(), n) // n is within the burst
	return n, err
}

func throttle(t *testing.T, target string, bytesPerSecond rate.Limit) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	limiter := rate.NewLimiter(bytesPerSecond, mib)
	pipe := func(to net.Conn, from io.Reader) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pipe(server, throttled{client, limiter})
			go pipe(client, server)
		}
	}()
	return listener.Addr().String()
}

func (a *agent) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(a.Addr), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	rig.Must(a.t, err)
	a.t.Cleanup(client.Close)
	return client
}

func (a *agent) dial() *net.TCPConn {
	conn, err := net.DialTimeout("tcp", a.Addr, rig.Patience)
	rig.Must(a.t, err)
	a.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

// number returns what the pattern's group matches, or zero.
func number(pattern string, text []byte) (n float64) {
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		n, _ = strconv.ParseFloat(string(match[1]), 64)
	}
	return n
}

// awaitMetric waits until the load has reached the agent.
func (a *agent) awaitMetric(name string, least float64) {
	rig.Eventually(a.t, fmt.Sprint(name, " to reach ", least), func() error {
		response, err := http.Get("http://" + a.HTTP + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		rig.Must(a.t, err)
		if n := number(`(?m)^`+name+` (\S+)`, page); n < least {
			return fmt.Errorf("it is %v", n)
		}
		return nil
	})
}

// serveBystander has a new client write a record and read it back.
func (a *agent) serveBystander() {
	began := time.Now()
	ctx := rig.Patiently(a.t)
	client := a.client(kgo.ConsumeTopics(quietTopic))
	rig.Must(a.t, client.ProduceSync(ctx, &kgo.Record{Topic: quietTopic, Value: []byte("still here")}).FirstErr())
	fetches := client.PollFetches(ctx)
	rig.Must(a.t, fetches.Err())
	if records := fetches.Records(); len(records) == 0 || string(records[0].Value) != "still here" {
		a.t.Fatalf("the bystander read %v", records)
	}
	a.t.Logf("a new client wrote a record and read it back in %v", time.Since(began).Round(10*time.Millisecond))
}

// memory returns a figure of the process's status, in bytes.
func (a *agent) memory(name string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.PID()))
	rig.Must(a.t, err)
	return int(number(name+`:\s*(\d+) kB`, status)) << 10
}

// checkMemory holds the most that the process has ever had resident against the stated bound.
func (a *agent) checkMemory(connections int) {
	peak, bound := a.memory("VmHWM"), a.configuredBytes+a.extraBytes+overheadBytes+connections*perConnectionBytes
	if a.t.Logf("peak RSS %d MiB, of %d allowed", peak/mib, bound/mib); peak == 0 || peak > bound {
		a.t.Fail()
	}
}

func frame(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

func batchOf(t *testing.T, value []byte) record.Batch {
	batch, err := record.Build(record.Anonymous, record.None, record.Record{Value: value})
	rig.Must(t, err)
	return batch
}

func produceFrame(batch []byte) []byte {
	return frame(&kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: busyTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}})
}

func (a *agent) produce(batch []byte) {
	conn := a.dial()
	defer conn.Close()
	_, err := conn.Write(produceFrame(batch))
	rig.Must(a.t, err)
	code, err := produceAnswer(conn)
	rig.Must(a.t, errors.Join(err, kerr.ErrorForCode(code)))
}

func fetchRequest(offset int64) *kmsg.FetchRequest {
	return &kmsg.FetchRequest{Version: 6, ReplicaID: -1, MaxWaitMillis: 60_000, MinBytes: 1, MaxBytes: 50 * mib, Topics: []kmsg.FetchRequestTopic{{
		Topic: busyTopic, Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: offset, PartitionMaxBytes: 50 * mib}},
	}}}
}

func frameSize(conn net.Conn) (int64, error) {
	var size uint32
	err := binary.Read(conn, binary.BigEndian, &size)
	return int64(size), err
}

// receive reads the answer to a request.
func receive(conn net.Conn, response kmsg.Response) error {
	size, err := frameSize(conn)
	if err != nil {
		return err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	if body = body[4:]; response.IsFlexible() {
		body = body[1:]
	}
	return response.ReadFrom(body)
}

func call(t *testing.T, conn net.Conn, request kmsg.Request) kmsg.Response {
	t.Helper()
	_, err := conn.Write(frame(request))
	rig.Must(t, err)
	response := request.ResponseKind()
	rig.Must(t, receive(conn, response))
	return response
}

// produceAnswer reads the error code of one answer to produceFrame.
func produceAnswer(conn net.Conn) (int16, error) {
	response := kmsg.ProduceResponse{Version: 7}
	if err := receive(conn, &response); err != nil {
		return 0, err
	}
	return response.Topics[0].Partitions[0].ErrorCode, nil
}
