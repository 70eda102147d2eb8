package agent_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// sessionFetch asks for a topic's partitions from one index up to another, at an offset.
func sessionFetch(id, epoch int32, topic string, from, to int32, offset int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.SessionID, request.SessionEpoch, request.Topics = 12, id, epoch, []kmsg.FetchRequestTopic{{Topic: topic}}
	for index := from; index < to; index++ {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = index, offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

func (w *wire) fetchIn(request *kmsg.FetchRequest) *kmsg.FetchResponse {
	return w.call(request).(*kmsg.FetchResponse)
}

func TestFetchSessionsAreBoundedAndEndWithTheirConnection(t *testing.T) {
	const most = 150_000
	n := newFleet(t).start()
	n.createTopic("wide", most)
	large, small := n.dial(), n.dial()
	open := func(w *wire, partitions int32) int32 {
		resp := w.fetchIn(sessionFetch(0, 0, "wide", 0, partitions, 0))
		rig.Same(t, int(partitions), len(resp.Topics[0].Partitions))
		return resp.SessionID
	}
	rig.Same(t, []bool{true, false}, []bool{open(large, most) != 0, open(small, most/2) != 0})
	outgrown := small.fetchIn(sessionFetch(open(small, 1), 1, "wide", 1, most/2, 0))
	rig.Same(t, kerr.FetchSessionIDNotFound.Code, outgrown.ErrorCode)

	rig.Must(t, large.Close())
	rig.Eventually(t, "room for a session", func() error {
		if open(small, most) == 0 {
			return errors.New("declined")
		}
		return nil
	})
}

func TestAFetchSessionDoesNotOutliveItsACL(t *testing.T) {
	n := newFleet(t).start(withSASL)
	n.createTopic("orders", 1, as("root", rootPassword))
	n.addUser("ada")
	acl := kadm.NewACLs().Allow("User:ada").AllowHosts().Topics("orders").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
	n.addACLs(acl)
	w := n.dial()
	w.logIn("ada", userPassword)
	id := w.fetchIn(sessionFetch(0, 0, "orders", 0, 1, 0)).SessionID
	rig.Same(t, 0, len(w.fetchIn(sessionFetch(id, 1, "orders", 0, 0, 0)).Topics))
	_, err := n.root().DeleteACLs(rig.Patiently(t), acl)
	rig.Must(t, err)
	rig.Same(t, kerr.TopicAuthorizationFailed.Code, w.fetchIn(sessionFetch(id, 2, "orders", 0, 0, 0)).Topics[0].Partitions[0].ErrorCode)
}

func TestAFetchSessionFollowsANameToItsNewTopic(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	w := n.dial()
	id := w.fetchIn(sessionFetch(0, 0, "orders", 0, 1, 0)).SessionID
	w.fetchIn(sessionFetch(id, 1, "orders", 0, 0, 0))
	_, err := kadm.NewClient(n.client()).DeleteTopic(rig.Patiently(t), "orders")
	rig.Must(t, err)
	n.createTopic("orders", 1)
	w.fetchIn(sessionFetch(id, 2, "orders", 0, 0, 0))
	_, err = w.produce("orders", record.Anonymous, "anew")
	rig.Must(t, err)
	rig.Same(t, int64(1), w.fetchIn(sessionFetch(id, 3, "orders", 0, 0, 0)).Topics[0].Partitions[0].HighWatermark)
}

// BenchmarkFetchOfTenBusyPartitions counts the client's work too, which is in the same process.
func BenchmarkFetchOfTenBusyPartitions(b *testing.B) {
	const busy = 10
	for _, partitions := range []int32{busy, 10_000} {
		for _, inSession := range []bool{false, true} {
			b.Run(fmt.Sprintf("of=%d/session=%t", partitions, inSession), func(b *testing.B) {
				n := newFleet(b).start()
				n.createTopic("wide", partitions)
				w := n.dial()
				for index := range int32(busy) {
					w.call(produceRequest(b, "wide", index, record.Anonymous, make([]byte, 100)))
				}
				request := sessionFetch(0, -1, "wide", 0, partitions, 0)
				if inSession {
					request = sessionFetch(w.fetchIn(sessionFetch(0, 0, "wide", 0, partitions, 0)).SessionID, 0, "wide", 0, busy, 0)
				}
				var resp *kmsg.FetchResponse
				for b.Loop() {
					if inSession {
						request.SessionEpoch++
					}
					resp = w.fetchIn(request)
				}
				rig.Same(b, int64(1), resp.Topics[0].Partitions[busy-1].HighWatermark)
				b.ReportMetric(float64(len(request.AppendTo(nil))+len(resp.AppendTo(nil))), "wire-B/op")
			})
		}
	}
}
