package compaction

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// seen is a record as a consumer gets it. An empty value is a tombstone.
type seen struct {
	Offset     int64
	Key, Value string
}

// written is an acknowledged record.
type written struct {
	seen
	by *transaction // nil outside one
}

type transaction struct {
	id        string
	producer  state.Producer
	committed bool
}

type sequenceKey struct {
	state.Producer
	state.PartitionID
}

func (c *cluster) createTopic(name string, partitions int32, configs ...string) (ids []state.PartitionID) {
	c.serial++
	create := &state.CreateTopic{ID: state.TopicID{byte(c.serial), byte(c.serial >> 8), 1}, Name: name, Partitions: partitions, Configs: map[string]string{}}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		create.Configs[key] = value
	}
	number := uint32(c.do(create).Number)
	for index := range partitions {
		ids = append(ids, state.PartitionID{Topic: number, Index: index})
	}
	return ids
}

// begin starts a transaction, and aborts any that the id has open.
func (c *cluster) begin(id string) *transaction {
	return &transaction{id: id, producer: c.do(&state.InitTransactions{ID: id, Current: state.NoProducer}).Producer}
}

func (c *cluster) end(txn *transaction, commit bool) {
	c.do(&state.EndTransaction{ID: txn.id, Producer: txn.producer, Commit: commit, BumpsEpoch: true})
	txn.committed = commit
}

// sent is one batch on its way to a partition.
type sent struct {
	to    state.PartitionID
	by    *transaction
	batch record.Batch
}

// batch makes a record with a value of its own for each key, or a tombstone for one that ends in "!".
// A transaction without an id stands for an idempotent producer.
func (c *cluster) batch(to state.PartitionID, by *transaction, keys ...string) sent {
	var records []record.Record
	for _, key := range keys {
		c.serial++
		r := record.Record{Timestamp: c.clockMs.Load(), Key: []byte(strings.TrimSuffix(key, "!"))}
		if !strings.HasSuffix(key, "!") {
			r.Value = fmt.Appendf(nil, "%s-%d", key, c.serial)
		}
		records = append(records, r)
	}
	return c.batchOf(to, by, record.Codec(c.serial%5), records...)
}

func (c *cluster) batchOf(to state.PartitionID, by *transaction, codec record.Codec, records ...record.Record) sent {
	producer := record.Anonymous
	if by != nil {
		key := sequenceKey{by.producer, to}
		producer = record.Producer{ID: by.producer.ID, Epoch: by.producer.Epoch, BaseSequence: c.sequences[key], Transactional: by.id != ""}
		c.sequences[key] += int32(len(records))
	}
	b, err := record.Build(producer, codec, records...)
	must(c.t, err)
	return sent{to, by, b}
}

// upload writes an intake object as an agent does, and returns the function that commits it.
func (a *agent) upload(batches ...sent) (commit func()) {
	batches = slices.Clone(batches)
	slices.SortStableFunc(batches, func(x, y sent) int { return cmp.Or(x.to.Slot()-y.to.Slot(), x.to.Compare(y.to)) })
	id, finish, _ := a.NewObject(a.t.Context(), state.Intake)
	produce := &state.Produce{Object: id}
	topics := map[uint32]segment.Topic{}
	var runs []segment.Run
	for i, s := range batches {
		t := a.s.Topics[s.to.Topic]
		topics[t.Number] = segment.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions)), Configs: t.Configs}
		if i == 0 || s.to != batches[i-1].to {
			runs, produce.Runs = append(runs, segment.Run{Topic: t.ID, Partition: s.to.Index}), append(produce.Runs, state.Run{Partition: s.to})
		}
		described := describeBatch(s.batch)
		if s.batch.Transactional() {
			produce.TransactionalIDs = append(produce.TransactionalIDs, s.by.id)
			described.Transaction, described.AddsPartition = uint32(len(produce.TransactionalIDs)), true
		}
		last := len(runs) - 1
		runs[last].Batches, produce.Runs[last].Batches = append(runs[last].Batches, s.batch), append(produce.Runs[last].Batches, described)
	}
	object, chunks := segment.Encode(a.clockMs.Add(1), slices.Collect(maps.Values(topics)), runs)
	for i, chunk := range chunks {
		produce.Runs[i].Position, produce.Runs[i].Length = chunk.Position, int64(chunk.Length)
	}
	produce.Size = int64(len(object))
	must(a.t, a.cluster.bucket.Put(a.t.Context(), PackName(id), object))
	return func() {
		defer finish()
		for i, part := range a.appendOne(produce).Parts {
			if s := batches[i]; part.Refusal == 0 && !part.Duplicate && a.logs != nil {
				must(a.t, s.batch.Walk(func(r record.Record) bool {
					a.logs[s.to] = append(a.logs[s.to], &written{seen{part.Offset + r.Offset, string(r.Key), string(r.Value)}, s.by})
					return true
				}))
			}
		}
	}
}

func (c *cluster) flush(batches ...sent) { c.front.upload(batches...)() }

// send flushes one batch outside any transaction.
func (c *cluster) send(to state.PartitionID, keys ...string) { c.flush(c.batch(to, nil, keys...)) }

// consume reads a whole partition of s, and leaves it to franz-go to hide what is aborted.
func (c *cluster) consume(s *state.State, id state.PartitionID, readCommitted bool) []seen {
	c.t.Helper()
	v, _ := viewOf(s, id)
	limit, aborted := v.End, v.abortedIn(v.Start, v.End)
	if readCommitted {
		limit = v.Stable()
	}
	var log []byte
	add := func(p segment.Placed) {
		if max(p.Base, v.Start) < limit {
			log = append(log, p.Batch...)
			record.Batch(log[len(log)-len(p.Batch):]).SetBaseOffset(p.Base)
		}
	}
	sealed, unsealed := v.split()
	for _, p := range v.pieces(sealed) {
		source, err := p.open(c.t.Context(), c.bucket)
		must(c.t, err)
		aborted = append(aborted, source.aborted...)
		must(c.t, source.each(c.t.Context(), 0, func(b record.Batch) error { add(segment.Placed{Base: b.BaseOffset(), Batch: b}); return nil }))
	}
	must(c.t, readUnsealed(c.t.Context(), c.bucket, v.pieces(unsealed), func(batches []segment.Placed) error {
		for _, p := range batches {
			add(p)
		}
		return nil
	}))
	return c.parse(log, v.Start, distinct(aborted), readCommitted)
}

func (c *cluster) parse(log []byte, from int64, aborted []segment.AbortedTxn, readCommitted bool) (records []seen) {
	c.t.Helper()
	response := kmsg.FetchResponseTopicPartition{RecordBatches: log}
	options := kgo.ProcessFetchPartitionOpts{Offset: from}
	if readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
		for _, a := range aborted {
			if a.Last >= from {
				response.AbortedTransactions = append(response.AbortedTransactions,
					kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.First})
			}
		}
	}
	fetched, _ := kgo.ProcessFetchPartition(options, &response, kgo.DefaultDecompressor(), nil)
	must(c.t, fetched.Err)
	for _, r := range fetched.Records {
		records = append(records, seen{r.Offset, string(r.Key), string(r.Value)})
	}
	return records
}

// expected returns the acknowledged records that a consumer is owed, key compaction aside.
func (c *cluster) expected(id state.PartitionID, readCommitted bool) (records []seen) {
	p := c.s.Partition(id)
	for _, w := range c.logs[id] {
		visible := w.Offset < p.Stable() && (w.by == nil || w.by.id == "" || w.by.committed)
		if w.Offset >= p.Start && (visible || !readCommitted) {
			records = append(records, w.seen)
		}
	}
	return records
}

func table(records []seen) map[string]seen {
	latest := map[string]seen{}
	for _, r := range records {
		if latest[r.Key] = r; r.Value == "" {
			delete(latest, r.Key)
		}
	}
	return latest
}

// check reads every partition. A compacted one must hold only true records, and the last of each key.
func (c *cluster) check() {
	c.t.Helper()
	for id := range c.logs {
		v, exists := viewOf(c.s, id)
		if !exists {
			continue
		}
		want, got := c.expected(id, true), c.consume(c.s, id, true)
		if !v.config.Compact {
			same(c.t, want, got)
			same(c.t, c.expected(id, false), c.consume(c.s, id, false))
			continue
		}
		same(c.t, table(want), table(got))
		same(c.t, slices.DeleteFunc(want, func(r seen) bool { return !slices.Contains(got, r) }), append(want[:0:0], got...))
	}
}

// checkRecoverable recovers in memory, and looks for every acknowledged record that is still owed.
func (c *cluster) checkRecoverable() {
	c.t.Helper()
	ctx := c.t.Context()
	s, err := LoadBackup(ctx, c.bucket)
	must(c.t, err)
	intake, err := listUnchangedIntake(ctx, c.bucket, nil)
	must(c.t, err)
	must(c.t, replay(ctx, c.bucket, s, intake, &Report{Incarnation: s.Incarnation + 1}))
	for id := range c.logs {
		v, exists := viewOf(c.s, id)
		if !exists {
			continue
		}
		owed := c.expected(id, false)
		if v.config.Compact {
			owed = slices.Collect(maps.Values(table(c.consume(c.s, id, true))))
		}
		copies := map[string]int{}
		for _, r := range c.consume(s, state.PartitionID{Topic: s.TopicWithID(v.topic.ID).Number, Index: id.Index}, false) {
			copies[r.Value]++
		}
		for _, r := range owed {
			if r.Value != "" && copies[r.Value] != 1 {
				c.t.Fatalf("recovery would give %d copies of %+v", copies[r.Value], r)
			}
		}
	}
}

// checkTidy lets every wait pass, and expects the bucket to hold what the state refers to and no more.
func (c *cluster) checkTidy(a *agent) {
	c.t.Helper()
	for range 3 {
		c.advance(a.config.PurgeAfter)
		a.settle()
	}
	for _, name := range c.names("intake/", "packs/", "topics/") {
		if l, _, _ := segment.ParseName(name); c.s.Objects[stateID(l.ID)] == nil {
			c.t.Fatalf("%s was left behind", name)
		}
	}
	result, err := Verify(c.t.Context(), c.Snapshot, c.bucket, func(Verification) {})
	must(c.t, err)
	same(c.t, []Problem(nil), result.Problems)
	same(c.t, 0, len(c.s.Garbage))
}
