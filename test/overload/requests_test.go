//go:build linux && servers

package overload

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// flood sends a request on that many connections at once, and has check read each answer.
func (a *agent) flood(connections int, request kmsg.Request, check func(net.Conn) error) {
	var all errgroup.Group
	sent := frame(request)
	for range connections {
		conn := a.dial()
		rig.Must(a.t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		all.Go(func() error {
			defer conn.Close()
			if _, err := conn.Write(sent); err != nil {
				return err
			}
			return check(conn)
		})
	}
	a.serveBystander()
	rig.Must(a.t, all.Wait())
}

func answerOfAtLeast(bytes int64) func(net.Conn) error {
	return func(conn net.Conn) error {
		size, err := frameSize(conn)
		if err == nil && size < bytes {
			return fmt.Errorf("an answer of only %d bytes", size)
		}
		if err == nil {
			_, err = io.CopyN(io.Discard, conn, size)
		}
		return err
	}
}

func TestRequestsOfManyTinyEntries(t *testing.T) {
	const connections, most = 8, 200_000
	a := startAgent(t, rate.Inf)
	a.flood(1, &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 6_000_000)}, func(conn net.Conn) error {
		if size, err := frameSize(conn); err == nil {
			return fmt.Errorf("six million keys got an answer of %d bytes", size)
		}
		return nil
	})
	for _, request := range []kmsg.Request{
		&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, most)},
		&kmsg.FetchRequest{Version: 6, MinBytes: 1, MaxWaitMillis: 100, Topics: []kmsg.FetchRequestTopic{{Topic: busyTopic, Partitions: make([]kmsg.FetchRequestTopicPartition, most-1)}}},
		&kmsg.DescribeConfigsRequest{Version: 1, Resources: slices.Repeat([]kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: busyTopic}}, 15_000)},
	} {
		a.flood(connections, request, answerOfAtLeast(most))
	}
	a.checkMemory(connections)
}

func TestMetadataOfHalfAMillionPartitions(t *testing.T) {
	const connections, topics, partitions = 20, 499, 1000
	a := startAgent(t, rate.Inf)
	create := &kmsg.CreateTopicsRequest{}
	for i := range topics {
		create.Topics = append(create.Topics, kmsg.CreateTopicsRequestTopic{Topic: fmt.Sprint("wide-", i), NumPartitions: partitions, ReplicationFactor: 1})
	}
	call(t, a.dial(), create)
	a.extraBytes = a.memory("VmRSS")
	a.flood(connections, &kmsg.MetadataRequest{Version: 9}, answerOfAtLeast(topics*partitions*20))
	a.checkMemory(connections)
}

func TestOldFetchesOfABatchThatInflatesAThousandfold(t *testing.T) {
	const connections, inflated = 16, 100 * mib
	for name, records := range map[string]int{"one record": 1, "many records": 1000} {
		t.Run(name, func(t *testing.T) {
			a, value := startAgent(t, rate.Inf), make([]byte, inflated/records)
			all := make([]record.Record, records)
			for i := range all {
				all[i] = record.Record{Offset: int64(i), Value: value}
			}
			batch, err := record.Build(record.Anonymous, record.Gzip, all...)
			rig.Must(t, err)
			a.produce(batchOf(t, nil))
			a.produce(batch)
			request := fetchRequest(1)
			request.Version = 3
			a.flood(connections, request, func(conn net.Conn) error {
				response := kmsg.FetchResponse{Version: 3}
				if err := receive(conn, &response); err != nil {
					return err
				}
				p := response.Topics[0].Partitions[0]
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil || len(p.RecordBatches) < len(batch)/2 {
					return fmt.Errorf("%d bytes of messages: %v", len(p.RecordBatches), err)
				}
				return nil
			})
			a.checkMemory(connections)
			for _, versions := range []*kversion.Versions{kversion.V0_9_0(), kversion.V0_10_2()} { // magic 0 and 1
				fetches := a.client(kgo.MaxVersions(versions), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{busyTopic: {0: kgo.NewOffset().At(1)}})).PollFetches(rig.Patiently(t))
				rig.Must(t, fetches.Err())
				if first := fetches.Records()[0]; first.Offset != 1 || !bytes.Equal(first.Value, value) {
					t.Errorf("an old client reads %d bytes at offset %d", len(first.Value), first.Offset)
				}
			}
		})
	}
}
