package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// transactor is a transactional producer that speaks one transaction version, step by step.
type transactor struct {
	conn
	version   int
	name      string
	id        int64
	epoch     int16
	sequences map[partition]int32
}

// bothVersions runs a test under transaction versions 1 and 2, which request versions tell apart.
func bothVersions(t *testing.T, test func(x *transactor, p partition)) {
	t.Parallel()
	for version := 1; version <= 2; version++ {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			c := start(t)
			test(c.transactor(version, unique(), longWait), c.topic(2))
		})
	}
}

func (c conn) transactor(version int, name string, timeout int32) *transactor {
	c.Helper()
	pin := func(key kmsg.Key, newest int16) { c = c.at(key, min(c.versions[key], newest)) }
	pin(kmsg.AddPartitionsToTxn, 3)
	if version == 1 {
		pin(kmsg.Produce, 11)
		pin(kmsg.EndTxn, 4)
		pin(kmsg.TxnOffsetCommit, 4)
	}
	resp := c.initTransactions(name, timeout, -1, -1)
	c.expect("InitProducerID", resp.ErrorCode, nil)
	return &transactor{c, version, name, resp.ProducerID, resp.ProducerEpoch, map[partition]int32{}}
}

func (c conn) initTransactions(name string, timeout int32, id int64, epoch int16) *kmsg.InitProducerIDResponse {
	c.Helper()
	c.findCoordinator(transactionCoordinator, "any")
	return c.initProducer(func(req *kmsg.InitProducerIDRequest) {
		req.TransactionalID, req.TransactionTimeoutMillis, req.ProducerID, req.ProducerEpoch = &name, timeout, id, epoch
	})
}

// add returns an error code for each partition, all of one topic.
func (x *transactor) add(partitions ...partition) map[int32]int16 {
	x.Helper()
	codes := map[int32]int16{}
	x.settled(func() int16 {
		req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{
			Topic: partitions[0].topic, Partitions: each(partitions, func(p partition) int32 { return p.index })}}}
		for _, answer := range call[*kmsg.AddPartitionsToTxnResponse](x.conn, req).Topics[0].Partitions {
			codes[answer.Partition] = answer.ErrorCode
		}
		return codes[partitions[0].index]
	})
	return codes
}

// try produces one record without adding its partition first.
func (x *transactor) try(p partition, value string) int16 {
	x.Helper()
	b := values(value).from(x.id, x.epoch, x.sequences[p]).but(func(b *batch) { b.Attributes |= transactionalFlag })
	code := x.settled(func() int16 {
		return x.produce(p, b.bytes(), func(req *kmsg.ProduceRequest) { req.TransactionID = &x.name }).ErrorCode
	})
	if code == 0 {
		x.sequences[p]++
	}
	return strayCode(code)
}

// strayCode hides that Kafka has two answers for a write outside a transaction, and picks one by what
// else it is verifying just then.
func strayCode(code int16) int16 {
	if code == kerr.TransactionAbortable.Code && !onMillrace {
		return kerr.InvalidTxnState.Code
	}
	return code
}

// put produces one record as a client of that version does.
func (x *transactor) put(p partition, value string) {
	x.Helper()
	if x.version == 1 {
		x.expect("AddPartitionsToTxn", x.add(p)[p.index], nil)
	}
	x.expect("produce", x.try(p, value), nil)
}

const (
	commit = true
	abort  = false
)

func (x *transactor) tryEnd(outcome bool) int16 {
	x.Helper()
	return x.settled(func() int16 {
		resp := call[*kmsg.EndTxnResponse](x.conn, &kmsg.EndTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: outcome})
		if resp.ErrorCode == 0 && resp.Version >= 5 {
			x.id, x.epoch, x.sequences = resp.ProducerID, resp.ProducerEpoch, map[partition]int32{}
		}
		return resp.ErrorCode
	})
}

// end also waits for the markers, which Kafka writes after it has answered.
func (x *transactor) end(outcome bool) {
	x.Helper()
	x.expect("EndTxn", x.tryEnd(outcome), nil)
	x.reaches(map[bool]string{commit: "CompleteCommit", abort: "CompleteAbort"}[outcome])
}

func (x *transactor) reaches(state string) {
	x.Helper()
	becomes(x.conn, "the transaction's state", func() string { return x.describeTransaction(x.name).State }, state)
}

func (c conn) describeTransaction(name string) kmsg.DescribeTransactionsResponseTransactionState {
	c.Helper()
	return call[*kmsg.DescribeTransactionsResponse](c, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{name}}).TransactionStates[0]
}

func (c conn) stableOffset(p partition, timestamp int64) int64 {
	c.Helper()
	return c.offset(p, timestamp, func(req *kmsg.ListOffsetsRequest) { req.IsolationLevel = readCommitted })
}
