package agent_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// setQuota takes an empty name for the default.
func (w *wire) setQuota(part, name, quota string, rate float64) {
	w.Helper()
	entity := kmsg.AlterClientQuotasRequestEntryEntity{Type: part}
	if name != "" {
		entity.Name = &name
	}
	response := w.call(&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{entity}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: quota, Value: rate}},
	}}})
	rig.Must(w, kerr.ErrorForCode(response.(*kmsg.AlterClientQuotasResponse).Entries[0].ErrorCode))
}

func (n *node) dialAs(clientID string) *wire {
	w := n.dial()
	w.clientID = clientID
	return w
}

func (n *node) throttledSeconds(quota string) float64 {
	return n.metric(fmt.Sprintf("millrace_throttled_seconds_total{quota=%q}", quota))
}

func TestAProducerOverItsQuotaIsAnsweredAndThenNotRead(t *testing.T) {
	f := newFleet(t)
	n, other := f.start(), f.start()
	n.createTopic("orders", 1)
	other.dial().setQuota("client-id", "", "producer_byte_rate", 1000)
	n.dial().metadata() // a barrier
	greedy, large := n.dialAs("greedy"), produceRequest(t, "orders", 0, record.Anonymous, make([]byte, 250_000))
	greedy.send(large, large)
	response := greedy.receive(large).(*kmsg.ProduceResponse)
	_, err := produced(response)
	rig.Must(t, err)
	if wait := response.ThrottleMillis; wait < 120_000 || wait > 241_000 || n.throttledSeconds("producer_byte_rate") < 240 {
		t.Errorf("it is told to wait %d ms, and %v s are counted", wait, n.throttledSeconds("producer_byte_rate"))
	}
	n.browser().expect("/api/health", 200, "client-id=greedy", "producer_byte_rate of 1000.")

	// Another client has a balance of its own, and this one has on another agent. Neither comes after its second batch.
	elsewhere, small := other.dialAs("greedy"), produceRequest(t, "orders", 0, record.Anonymous, nil)
	for i, w := range []*wire{n.dialAs("modest"), elsewhere} {
		response := w.call(small).(*kmsg.ProduceResponse)
		if offset, err := produced(response); err != nil || offset != int64(i+1) || response.ThrottleMillis != 0 {
			t.Errorf("client %d got offset %d, %v, and a wait of %d ms", i, offset, err, response.ThrottleMillis)
		}
	}
	rig.Must(t, n.Close()) // which does not wait for it
	greedy.expectClosed()
}

func TestAConsumerIsHeldToItsRate(t *testing.T) {
	const rate, batches, batchBytes = 10_000, 65, 2000
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	admin := n.dial()
	for range batches {
		_, err := admin.produce("orders", record.Anonymous, string(make([]byte, batchBytes)))
		rig.Must(t, err)
	}
	admin.setQuota("user", "ANONYMOUS", "consumer_byte_rate", rate)
	// This client ignores what it is told, so only the agent holds it back.
	w, began, fetches := n.dial(), time.Now(), 0
	for offset := int64(0); offset < batches; fetches++ {
		for batch, err := range record.Split(w.fetch("orders", 0, offset, 0).RecordBatches) {
			rig.Must(t, err)
			offset = batch.EndOffset()
		}
	}
	w.metadata()
	if took := time.Since(began); took < (batches*batchBytes/rate-10)*time.Second || fetches < 2 || n.throttledSeconds("consumer_byte_rate") == 0 {
		t.Errorf("%d fetches took %v", fetches, took)
	}
}

func TestRequestTimeIsChargedButWaitsAreNot(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	admin, busy, patient := n.dial(), n.dialAs("busy"), n.dialAs("patient")
	admin.setQuota("client-id", "busy", "request_percentage", 0.001)
	admin.setQuota("client-id", "patient", "request_percentage", 2)
	patient.metadata()
	patient.fetch("orders", 0, 0, 1000)
	rig.Same(t, 0, patient.metadata().ThrottleMillis)
	rig.Eventually(t, "the busy client to be throttled", func() error {
		wait := busy.metadata().ThrottleMillis
		return rig.Differs(true, wait > 0 && wait <= 1001)
	})
}

func TestMutationsAreRefusedInDebtUnlessTheClientIsOld(t *testing.T) {
	n := newFleet(t).start()
	n.dial().setQuota("client-id", "operator", "controller_mutation_rate", 0.1)
	create := func(version int16, names ...string) (codes []int16, wait int32) {
		request := &kmsg.CreateTopicsRequest{Version: version}
		for _, name := range names {
			request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 21, ReplicationFactor: 1})
		}
		response := n.dialAs("operator").call(request).(*kmsg.CreateTopicsResponse)
		for _, topic := range response.Topics {
			codes = append(codes, topic.ErrorCode)
		}
		return codes, response.ThrottleMillis
	}
	over := kerr.ThrottlingQuotaExceeded.Code
	codes, wait := create(7, "first", "second")
	rig.Same(t, []int16{0, over}, codes)
	rig.Same(t, true, wait > 100_000 && wait <= 200_001)
	grown := n.dialAs("operator").call(&kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "first", Count: 22}}})
	deleted := n.dialAs("operator").call(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"first"}})
	rig.Same(t, []int16{over, over}, []int16{grown.(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode, deleted.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode})
	codes, wait = create(5, "second")
	rig.Same(t, true, codes[0] == 0 && wait > 200_001)
}

func TestAnAddressThatConnectsTooFastIsRefused(t *testing.T) {
	n := newFleet(t).start()
	early := n.dial()
	early.setQuota("ip", "127.0.0.1", "connection_creation_rate", 1)
	var rush []*wire
	for range 200 {
		rush = append(rush, n.dial())
	}
	served := 0
	for _, w := range rush {
		_, sendErr := w.Write(w.frames(&kmsg.ApiVersionsRequest{}))
		if _, err := w.readFrame(); errors.Join(sendErr, err) == nil {
			served++
		}
	}
	if early.metadata(); served < 10 || served > 100 || n.throttledSeconds("connection_creation_rate") == 0 {
		t.Errorf("%d of %d were served", served, len(rush))
	}
}
