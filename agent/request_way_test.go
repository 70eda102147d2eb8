package agent_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func (n *node) awaitEmptyBuffer() {
	n.Helper()
	rig.Eventually(n, "the buffer to empty", func() error {
		if used := n.Server().Buffer.Used(); used != 0 {
			return fmt.Errorf("it holds %d bytes", used)
		}
		return nil
	})
}

func TestABugInARequestClosesOnlyItsConnection(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	// The client's id says where its request trips.
	n.Server().Use(func(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer {
		stage := call.Client.ID
		trip := func(at string) {
			if stage == at {
				panic(kmsg.NameForKey(call.Request.Key()) + " " + at)
			}
		}
		trip("before")
		answer := next(ctx, call)
		trip("after")
		return func() kmsg.Response {
			trip("answering")
			return answer()
		}
	})
	bystander, produce := n.dial(), produceRequest(t, "orders", 0, record.Anonymous, nil)
	for _, request := range []kmsg.Request{produce, &kmsg.MetadataRequest{}} {
		for _, stage := range []string{"before", "after", "answering"} {
			w := n.dial()
			sound := w.frames(produce)
			w.clientID = stage
			_, err := w.Write(append(append(sound, w.frames(request)...), sound...))
			rig.Must(t, err)
			_, err = produced(w.receive(produce))
			rig.Must(t, err)
			w.expectClosed()
			if bug := kmsg.NameForKey(request.Key()) + " " + stage; !strings.Contains(n.log.String(), bug) {
				t.Errorf("the log lacks %q", bug)
			}
			_, err = bystander.produce("orders", record.Anonymous, "v")
			rig.Must(t, err)
		}
	}
	n.awaitEmptyBuffer()
}

func TestAHookMayAnswerByItselfOrChangeTheResponse(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	n.Server().Use(func(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer {
		if call.Client.ID == "unwanted" {
			return func() kmsg.Response {
				return &kmsg.ProduceResponse{Version: call.Request.GetVersion(), Topics: []kmsg.ProduceResponseTopic{{
					Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.PolicyViolation.Code}},
				}}}
			}
		}
		answer := next(ctx, call)
		return func() kmsg.Response {
			response := answer()
			response.(kmsg.SetThrottleResponse).SetThrottle(7)
			return response
		}
	})
	w, request := n.dial(), produceRequest(t, "orders", 0, record.Anonymous, nil)
	for _, w.clientID = range []string{"wanted", "unwanted", "wanted"} {
		w.send(request)
	}
	for i, want := range []string{"0 <nil> 7", fmt.Sprint("0 ", kerr.PolicyViolation, " 0"), "1 <nil> 7"} {
		response := w.receive(request).(*kmsg.ProduceResponse)
		if offset, err := produced(response); fmt.Sprint(offset, err, response.ThrottleMillis) != want {
			t.Errorf("answer %d has offset %d, %v and a throttle of %d", i, offset, err, response.ThrottleMillis)
		}
	}
	n.awaitEmptyBuffer()
}

// heldBucket keeps each upload of records waiting, whatever its time-out.
type heldBucket struct {
	objectstore.Bucket
	arrived  func()
	released <-chan struct{}
}

func (b heldBucket) Put(ctx context.Context, name string, data []byte) error {
	if strings.HasPrefix(name, "intake/") {
		b.arrived()
		<-b.released
	}
	return b.Bucket.Put(ctx, name, data)
}

// Intake outlives the server, so what it is to do with a request's memory cannot be one of the server's tasks.
func TestAWriteThatWentToIntakeInPartsMayOutliveTheServer(t *testing.T) {
	uploading, arrived := context.WithCancel(t.Context())
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	n := newFleet(t).start(func(c *agent.Config) {
		c.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket { return heldBucket{b, arrived, released} }
	})
	_, err := kadm.NewClient(n.client()).CreateTopic(rig.Patiently(n), 1, 1, map[string]*string{"compression.type": new("uncompressed"), "max.message.bytes": new("4000000")}, "orders")
	rig.Must(t, err)
	// Once it has been inflated, this is large enough to go ahead of the rest of its request.
	request := produceRequest(t, "orders", 0, record.Anonymous, nil)
	request.Topics[0].Partitions[0].Records, err = record.Build(record.Anonymous, record.Gzip, record.Record{Value: make([]byte, 2<<20)})
	rig.Must(t, err)
	n.dial().send(request)
	<-uploading.Done()

	stopped, stop := context.WithTimeout(t.Context(), rig.Patience)
	go func() {
		n.Server().Shutdown(uploading) // which has ended, so no answer is waited for
		stop()
	}()
	if <-stopped.Done(); stopped.Err() != context.Canceled {
		t.Fatal("the server waits for intake")
	}
	if n.Server().Buffer.Used() == 0 {
		t.Fatal("the request's memory was freed while intake had it")
	}
	release()
	n.awaitEmptyBuffer()
}
