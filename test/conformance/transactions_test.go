package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace/millrace/test/rig"
)

func TestTransactionVersionIsAdvertised(t *testing.T) {
	c := start(t)
	resp := c.apiVersions()
	c.check("features have an epoch, or clients ignore them", resp.FinalizedFeaturesEpoch >= 0)
	c.check("transaction.version is 2", slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel == 2
	}))
}

func TestInitTransactionsChecksItsInput(t *testing.T) {
	c := start(t)
	const limit = 15 * 60 * 1000
	c.expect("the longest time-out", c.initTransactions(unique(), limit, -1, -1).ErrorCode, nil)
	c.expect("a longer one", c.initTransactions(unique(), limit+1, -1, -1).ErrorCode, kerr.InvalidTransactionTimeout)
	c.expect("none", c.initTransactions(unique(), 0, -1, -1).ErrorCode, kerr.InvalidTransactionTimeout)
	c.expect("an empty id", c.initTransactions("", limit, -1, -1).ErrorCode, kerr.InvalidRequest)
	c.expect("a producer id without an epoch", c.initTransactions(unique(), limit, 5, -1).ErrorCode, kerr.InvalidRequest)
}

func TestEpochs(t *testing.T) {
	c := start(t)
	name := unique()
	first := c.initTransactions(name, longWait, -1, -1)
	equal(c, "first epoch, where Flink's search stops", first.ProducerEpoch, 0)
	id := first.ProducerID
	for _, step := range []struct {
		what      string
		id        int64
		from, got int16
	}{{"a restart", -1, -1, 1}, {"a bump by the client", id, 1, 2}, {"its retry", id, 1, 2}, {"another bump", id, 2, 3}} {
		resp := c.initTransactions(name, longWait, step.id, step.from)
		c.expect(step.what, resp.ErrorCode, nil)
		equal(c, step.what, []any{resp.ProducerID, resp.ProducerEpoch}, []any{id, step.got})
	}
	c.expect("a bump from an old epoch", c.initTransactions(name, longWait, id, 0).ErrorCode, kerr.ProducerFenced)
	c.expect("the same before v4", c.at(kmsg.InitProducerID, 3).initTransactions(name, longWait, id, 0).ErrorCode, kerr.InvalidProducerEpoch)
	c.expect("a bump of another id", c.initTransactions(name, longWait, id+1_000_000, 3).ErrorCode, kerr.ProducerFenced)
}

func TestCommitAndAbort(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		c, other := x.conn, p.sibling(1)
		c.write(p, values("before"))
		x.put(p, "kept")
		x.put(other, "kept")
		c.write(p, values("behind"))

		c.holds(p, readCommitted, "0:before")
		c.holds(p, readUncommitted, "0:before", "1:kept", "2:behind")
		open := c.fetch(p, 1, isolation(readCommitted))
		equal(c, "stable offset, end and bytes", []int64{open.LastStableOffset, open.HighWatermark, int64(len(open.RecordBatches))}, []int64{1, 3, 0})
		equal(c, "latest offsets", []int64{c.stableOffset(p, latest), c.offset(p, latest)}, []int64{1, 3})
		equal(c, "seek by time into an open transaction", c.stableOffset(other, 0), -1)
		c.expect("a fetch between the two", c.fetch(p, 2, isolation(readCommitted)).ErrorCode, nil)

		waiter, poll := c.redial(), fetchRequest(0, other)
		poll.IsolationLevel, poll.MinBytes, poll.MaxWaitMillis = readCommitted, 1, longWait
		waiter.send(poll)
		epoch := x.epoch
		x.end(commit)
		equal(c, "epoch", x.epoch, epoch+int16(x.version-1))
		equal(c, "what wakes a waiting fetch", c.firstOffsets(receive[*kmsg.FetchResponse](waiter, poll).Topics[0].Partitions[0])[0], 0)
		x.markerIs(p, 3, commit)

		x.put(p, "dropped")
		x.put(other, "dropped")
		x.end(abort)
		x.markerIs(p, 5, abort)
		x.put(p, "kept too")
		x.end(commit)

		c.holds(p, readCommitted, "0:before", "1:kept", "2:behind", "6:kept too")
		c.holds(other, readCommitted, "0:kept")
		c.holds(other, readUncommitted, "0:kept", "2:dropped")
		equal(c, "stable offsets", []int64{c.stableOffset(p, latest), c.stableOffset(other, latest)}, []int64{8, 4})
	})
}

// markerIs checks the exact form, since older sarama chokes on any other.
func (x *transactor) markerIs(p partition, offset int64, outcome bool) {
	x.Helper()
	b := x.batches(x.fetch(p, offset).RecordBatches)[0]
	equal(x.conn, "marker", []any{b.FirstOffset, b.Attributes, b.NumRecords, b.ProducerID, b.ProducerEpoch, b.FirstSequence},
		[]any{offset, int16(controlFlag | transactionalFlag), int32(1), x.id, x.epoch, int32(-1)})
	var r kmsg.Record
	rig.Must(x, r.ReadFrom(b.Records))
	equal(x.conn, "marker's key", r.Key, []byte{0, 0, 0, map[bool]byte{abort: 0, commit: 1}[outcome]})
	equal(x.conn, "length of its value", len(r.Value), 6)
}

func TestAbortedListWithInterleavedTransactions(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		c, y := x.conn, x.transactor(x.version, unique(), longWait)
		type aborted = []kmsg.FetchResponseTopicPartitionAbortedTransaction
		list := func(offset int64) aborted { return c.fetch(p, offset, isolation(readCommitted)).AbortedTransactions }
		x.put(p, "x")
		y.put(p, "y")
		x.put(p, "x")
		y.end(commit)
		equal(c, "stable offset, held by the older one", c.stableOffset(p, latest), 0)
		x.end(abort)
		c.write(p, values("plain"))

		c.holds(p, readCommitted, "1:y", "5:plain")
		equal(c, "from its start", list(0), aborted{{ProducerID: x.id, FirstOffset: 0}})
		equal(c, "from its middle", list(2), aborted{{ProducerID: x.id, FirstOffset: 0}})
		after := list(5)
		c.check("past its marker the list is empty and not null", after != nil && len(after) == 0)
		equal(c, "under read_uncommitted", c.fetch(p, 0).AbortedTransactions, nil)
	})
}

func TestNewInstanceFencesTheOldOne(t *testing.T) {
	bothVersions(t, func(zombie *transactor, p partition) {
		c := zombie.conn
		zombie.put(p, "left open")
		x := c.redial().transactor(zombie.version, zombie.name, longWait)
		c.check("the id stays and the epoch rises", x.id == zombie.id && x.epoch > zombie.epoch)
		x.put(p, "new")

		c.expect("produce", zombie.try(p, "late"), kerr.InvalidProducerEpoch)
		c.expect("produce elsewhere", zombie.try(p.sibling(1), "late"), kerr.InvalidProducerEpoch)
		c.expect("add", zombie.add(p)[0], kerr.ProducerFenced)
		c.expect("commit", zombie.tryEnd(commit), kerr.ProducerFenced)
		c.expect("abort", zombie.tryEnd(abort), kerr.ProducerFenced)
		x.end(commit)
		c.holds(p, readCommitted, "2:new")
		c.holds(p.sibling(1), readUncommitted)
	})
}

func TestVersionsOfTransactionRequests(t *testing.T) {
	c := start(t)
	for _, key := range []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.EndTxn} {
		c.eachVersion(key, func(c conn, version int16) {
			x, p := c.transactor(1+int(version/5), unique(), longWait), c.topic(1)
			x.put(p, "a")
			x.end(commit)
			c.holds(p, readCommitted, "0:a")

			c.initTransactions(x.name, longWait, -1, -1)
			code := map[kmsg.Key]int16{kmsg.AddPartitionsToTxn: x.add(p)[0], kmsg.AddOffsetsToTxn: x.addGroup(unique()), kmsg.EndTxn: x.tryEnd(commit)}[key]
			c.expect("once fenced", code, map[bool]*kerr.Error{false: kerr.InvalidProducerEpoch, true: kerr.ProducerFenced}[version >= 2])
		})
	}
}

// Flink saves the producer's id and epoch in its checkpoint, and commits with them after a restart.
func TestAnotherProcessCommitsAnOpenTransaction(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		x.put(p, "a")
		rig.Must(x, x.wire.Close())
		x.conn = x.redial()
		x.end(commit)
		x.holds(p, readCommitted, "0:a")
	})
}

func TestRepeatedEnd(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		for _, outcome := range []bool{commit, abort} {
			x.put(p, "a")
			retry, contrary := *x, *x
			x.end(outcome)
			end := x.offset(p, latest)
			retry.conn = x.redial() // as Flink does, from a new process
			x.expect("the same again", retry.tryEnd(outcome), nil)
			equal(x.conn, "epoch", retry.epoch, x.epoch)
			x.expect("the opposite", contrary.tryEnd(!outcome), kerr.InvalidTxnState)
			equal(x.conn, "end of the log", x.offset(p, latest), end)
		}
	})
}

func TestEndWithoutATransaction(t *testing.T) {
	bothVersions(t, func(x *transactor, _ partition) {
		x.expect("commit", x.tryEnd(commit), kerr.InvalidTxnState)
		// Under version 2 a client cannot know whether a failed write began one.
		x.expect("abort", x.tryEnd(abort), []*kerr.Error{kerr.InvalidTxnState, nil}[x.version-1])
		x.id += 1_000_000
		x.expect("another producer id", x.tryEnd(commit), kerr.InvalidProducerIDMapping)
		x.name = unique()
		x.expect("an unknown transactional id", x.tryEnd(commit), kerr.InvalidProducerIDMapping)
	})
}

func TestVersion1WritesOnlyToAddedPartitions(t *testing.T) {
	c := start(t)
	x, p := c.transactor(1, unique(), longWait), c.topic(2)
	x.conn = x.at(kmsg.Produce, 10)
	c.expect("with no transaction", x.try(p, "stray"), kerr.InvalidTxnState)
	equal(c, "adding an unknown partition adds none", x.add(p, p.sibling(2)), map[int32]int16{0: kerr.OperationNotAttempted.Code, 2: kerr.UnknownTopicOrPartition.Code})
	x.put(p.sibling(1), "a")
	c.expect("to a partition that was not added", x.try(p, "stray"), kerr.InvalidTxnState)
	c.expect("add", x.add(p)[0], nil)
	equal(c, "stable offset of an added partition", c.stableOffset(p, latest), 0)
	x.end(commit)
	x.markerIs(p, 0, commit) // even where nothing was written
	c.expect("after the end", x.try(p.sibling(1), "late"), kerr.InvalidTxnState)
}

func TestVersion2KeepsDelayedRequestsOutOfTheNextTransaction(t *testing.T) {
	c := start(t)
	x, p := c.transactor(2, unique(), longWait), c.topic(2)
	x.put(p, "first")
	delayed := *x
	x.end(abort)
	x.put(p, "second")
	c.expect("a delayed write", delayed.try(p, "late"), kerr.InvalidProducerEpoch)
	c.expect("a delayed abort", delayed.tryEnd(abort), kerr.ProducerFenced)
	c.write(p.sibling(1), values("plain"))
	x.sequences[p.sibling(1)] = 1
	c.expect("a first write that is not sequence 0", x.try(p.sibling(1), "gap"), kerr.OutOfOrderSequenceNumber)
	x.end(commit)
	c.holds(p, readCommitted, "2:second")
}

func TestPlainWriteInsideATransactionIsRefused(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		x.put(p, "a")
		x.expect("produce", x.produce(p, values("b").from(x.id, x.epoch, 1).bytes()).ErrorCode, kerr.InvalidTxnState)
	})
}

func TestTransactionTimesOut(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		x = x.transactor(x.version, x.name, 3000)
		x.put(p, "abandoned")
		x.write(p, values("behind"))
		x.reaches("CompleteAbort")
		x.holds(p, readCommitted, "1:behind")
		x.expect("produce", x.try(p, "late"), kerr.InvalidProducerEpoch)
		x.check("it cannot commit", x.tryEnd(commit) != 0)
		x.holds(p, readCommitted, "1:behind")
	})
}

func TestTransactionOutlivesItsTopic(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		doomed := x.topic(1)
		x.put(doomed, "a")
		x.put(p, "a")
		x.expect("delete", x.deleteTopic(doomed.topic), nil)
		x.end(commit)
		x.holds(p, readCommitted, "0:a")
	})
}

func TestDescribeTransactionsAndProducers(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		c := x.conn
		producers := func(p partition) kmsg.DescribeProducersResponseTopicPartition {
			req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.topic, Partitions: []int32{p.index}}}}
			return call[*kmsg.DescribeProducersResponse](c, req).Topics[0].Partitions[0]
		}
		c.expect("an unknown id", c.describeTransaction(unique()).ErrorCode, kerr.TransactionalIDNotFound)
		c.expect("an unknown partition", producers(p.sibling(2)).ErrorCode, kerr.UnknownTopicOrPartition)
		x.reaches("Empty")
		c.write(p, values("plain"))
		x.put(p, "a")
		x.put(p, "b")

		got := c.describeTransaction(x.name)
		c.check("it has its start time", got.StartTimestamp >= now)
		equal(c, "transaction", got, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: x.name, State: "Ongoing", TimeoutMillis: longWait,
			StartTimestamp: got.StartTimestamp, ProducerID: x.id, ProducerEpoch: x.epoch,
			Topics: []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: p.topic, Partitions: []int32{0}}}})
		equal(c, "producers", each(producers(p).ActiveProducers, func(a kmsg.DescribeProducersResponseTopicPartitionActiveProducer) []int64 {
			return []int64{a.ProducerID, int64(a.ProducerEpoch), int64(a.LastSequence), a.CurrentTxnStartOffset}
		}), [][]int64{{x.id, int64(x.epoch), 1, 1}})

		x.end(commit)
		equal(c, "partitions after the end", c.describeTransaction(x.name).Topics, nil)
		equal(c, "start offset after the end", producers(p).ActiveProducers[0].CurrentTxnStartOffset, -1)
	})
}

func TestVersionsOfListTransactions(t *testing.T) {
	start(t).eachVersion(kmsg.ListTransactions, func(c conn, version int16) {
		x := c.transactor(1, unique(), longWait)
		x.put(c.topic(1), "a")
		type request = kmsg.ListTransactionsRequest
		list := func(change func(*request)) (resp *kmsg.ListTransactionsResponse) {
			req := kmsg.NewPtrListTransactionsRequest()
			change(req)
			c.settled(func() int16 {
				resp = call[*kmsg.ListTransactionsResponse](c, req)
				return resp.ErrorCode
			})
			return resp
		}
		listed := func(change func(*request)) bool {
			return slices.ContainsFunc(list(change).TransactionStates, func(s kmsg.ListTransactionsResponseTransactionState) bool {
				return s.TransactionalID == x.name && s.ProducerID == x.id && s.TransactionState == "Ongoing"
			})
		}
		c.check("no filter lists it", listed(func(*request) {}))
		c.check("its state and id list it", listed(func(r *request) { r.StateFilters, r.ProducerIDFilters = []string{"Ongoing"}, []int64{x.id} }))
		c.check("another state does not", !listed(func(r *request) { r.StateFilters = []string{"Empty"} }))
		c.check("another id does not", !listed(func(r *request) { r.ProducerIDFilters = []int64{x.id + 1} }))
		equal(c, "unknown states", list(func(r *request) { r.StateFilters = []string{"Odd"} }).UnknownStateFilters, []string{"Odd"})
		c.check("a longer duration does not", version < 1 || !listed(func(r *request) { r.DurationFilterMillis = 3_600_000 }))
		if version >= 2 {
			c.check("a pattern does", listed(func(r *request) { r.TransactionalIDPattern = new(x.name[:8] + ".*") }))
			c.check("one that fits only a part does not", !listed(func(r *request) { r.TransactionalIDPattern = new(x.name[:8]) }))
			c.expect("a bad pattern", list(func(r *request) { r.TransactionalIDPattern = new("(") }).ErrorCode, kerr.InvalidRegularExpression)
		}
	})
}

func TestClientSeesOnlyCommittedRecords(t *testing.T) {
	c := start(t)
	for name, versions := range map[string]*kversion.Versions{"newest": kversion.Stable(), "as on Kafka 2.8": kversion.V2_8_0()} {
		c.run(name, func(c conn) {
			topic := c.topic(1).topic
			client, ctx := c.client(kgo.MaxVersions(versions), kgo.TransactionalID(unique()), kgo.DefaultProduceTopic(topic),
				kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			for _, value := range []string{"kept", "dropped", "dropped", "kept"} {
				rig.Must(c, client.BeginTransaction())
				rig.Must(c, client.ProduceSync(ctx, kgo.StringRecord(value), kgo.StringRecord(value)).FirstErr())
				rig.Must(c, client.EndTransaction(ctx, value == "kept"))
			}
			equal(c, "offsets", each(c.poll(ctx, client, 4), func(r *kgo.Record) int64 { return r.Offset }), []int64{0, 1, 9, 10})
		})
	}
}

// Kafka takes the second batch for a retry of the aborted one, and acknowledges what it has not written.
func TestASequenceFromAnEndedTransactionIsNoRetry(t *testing.T) {
	c := start(t)
	x, p := c.transactor(1, unique(), longWait), c.topic(1)
	x.put(p, "taken for failed")
	x.end(abort)
	x.sequences[p]--
	c.expect("AddPartitionsToTxn", x.add(p)[p.index], nil)
	c.expect("another batch with that sequence", x.try(p, "new"), differs(nil, kerr.OutOfOrderSequenceNumber))
	x.end(commit)
	c.holds(p, readCommitted)
}
