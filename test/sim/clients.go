package sim

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

// Seen is a record as a consumer gets it. An empty value is a tombstone.
type Seen struct {
	Offset     int64
	Key, Value string
}

// written is an acknowledged record.
type written struct {
	Seen
	By *Transaction // nil outside one
}

type Transaction struct {
	ID        string
	Producer  state.Producer
	committed bool
}

type sequenceKey struct {
	state.Producer
	state.PartitionID
}

func (c *Cluster) CreateTopic(name string, partitions int32, configs ...string) (ids []state.PartitionID) {
	c.serial++
	create := &state.CreateTopic{ID: state.TopicID{byte(c.serial), byte(c.serial >> 8), 1}, Name: name, Partitions: partitions, Configs: map[string]string{}}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		create.Configs[key] = value
	}
	number := uint32(create.Answer(c.Apply(create)))
	for index := range partitions {
		ids = append(ids, state.PartitionID{Topic: number, Index: index})
	}
	return ids
}

// Begin starts a transaction, and aborts any that the id has open.
func (c *Cluster) Begin(id string) *Transaction {
	return &Transaction{ID: id, Producer: Ask(c, &state.InitTransactions{ID: id, Current: state.NoProducer})}
}

func (c *Cluster) End(txn *Transaction, commit bool) {
	c.Apply(&state.EndTransaction{ID: txn.ID, Producer: txn.Producer, Commit: commit, BumpsEpoch: true})
	txn.committed = commit
}

// Sent is one batch on its way to a partition.
type Sent struct {
	to    state.PartitionID
	By    *Transaction
	Batch record.Batch
}

// Batch makes a record with a value of its own for each key, or a tombstone for one that ends in "!".
// A transaction without an id stands for an idempotent producer.
func (c *Cluster) Batch(to state.PartitionID, by *Transaction, keys ...string) Sent {
	var records []record.Record
	for _, key := range keys {
		c.serial++
		r := record.Record{Timestamp: c.NowMs(), Key: []byte(strings.TrimSuffix(key, "!"))}
		if !strings.HasSuffix(key, "!") {
			r.Value = fmt.Appendf(nil, "%s-%d", key, c.serial)
		}
		records = append(records, r)
	}
	return c.BatchOf(to, by, record.Codec(c.serial%5), records...)
}

func (c *Cluster) BatchOf(to state.PartitionID, by *Transaction, codec record.Codec, records ...record.Record) Sent {
	producer := record.Anonymous
	if by != nil {
		key := sequenceKey{by.Producer, to}
		producer = record.Producer{ID: by.Producer.ID, Epoch: by.Producer.Epoch, BaseSequence: c.sequences[key], Transactional: by.ID != ""}
		c.sequences[key] += int32(len(records))
	}
	b, err := record.Build(producer, codec, records...)
	rig.Must(c.T, err)
	return Sent{to, by, b}
}

// Upload writes an intake object as an agent does, and returns the function that commits it.
func (a *Agent) Upload(batches ...Sent) (commit func()) {
	id, finish, _ := a.NewObject(a.T.Context(), state.Intake)
	batches, produce, object := a.encode(batches, a.Provenance(a.T.Context(), id))
	rig.Must(a.T, a.Bucket.Put(a.T.Context(), extent.PackName(id), object))
	return func() {
		defer finish()
		produce.Object = id
		a.note(batches, produce.Answer(a.AppendOne(produce).Result))
	}
}

// FlushQuickly puts batches in etcd as an agent does, and reports false if they were diverted.
func (a *Agent) FlushQuickly(batches ...Sent) bool {
	batches, produce, luggage := a.encode(batches, nil)
	last := produce.Runs[len(produce.Runs)-1]
	answers := produce.Answer(a.appendWith(&state.ProduceQuick{Flush: *produce, Length: last.Position + last.Length}, luggage).Result)
	a.note(batches, answers)
	return answers[0].Refusal != state.Diverted
}

// encode returns the batches in the object's order.
func (a *Agent) encode(batches []Sent, from *state.Provenance) ([]Sent, *state.Produce, []byte) {
	batches = slices.Clone(batches)
	slices.SortStableFunc(batches, func(x, y Sent) int { return cmp.Or(x.to.Slot()-y.to.Slot(), x.to.Compare(y.to)) })
	produce := new(state.Produce)
	topics := map[uint32]segment.Topic{}
	var runs []segment.Run
	for i, s := range batches {
		t := a.State.Topics[s.to.Topic]
		topics[t.Number] = segment.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions)), Configs: t.Configs}
		if i == 0 || s.to != batches[i-1].to {
			runs, produce.Runs = append(runs, segment.Run{Topic: t.ID, Partition: s.to.Index}), append(produce.Runs, state.Run{Partition: s.to})
		}
		described := backup.DescribeBatch(s.Batch)
		if s.Batch.Transactional() {
			produce.TransactionalIDs = append(produce.TransactionalIDs, s.By.ID)
			described.Transaction, described.AddsPartition = uint32(len(produce.TransactionalIDs)), true
		}
		last := len(runs) - 1
		runs[last].Batches, produce.Runs[last].Batches = append(runs[last].Batches, s.Batch), append(produce.Runs[last].Batches, described)
	}
	var packing segment.Packing
	if turn := a.Count(); from != nil { // which takes format 2
		packing = segment.Packing{Apart: turn%3 > 0, Light: turn%2 > 0}
	}
	object, chunks := packing.Encode(segment.Directory{
		WrittenMs: a.clockMs.Add(1), Topics: slices.Collect(maps.Values(topics)), Provenance: from.Encode(),
	}, runs)
	for i, chunk := range chunks {
		produce.Runs[i].Position, produce.Runs[i].Length = chunk.Position, int64(chunk.Length)
	}
	produce.Size = int64(len(object))
	return batches, produce, object
}

func (a *Agent) note(batches []Sent, answers []state.Written) {
	for i, part := range answers {
		if s := batches[i]; part.Refusal == "" && !part.Duplicate && a.Logs != nil {
			rig.Must(a.T, s.Batch.Walk(func(r record.Record) bool {
				a.Logs[s.to] = append(a.Logs[s.to], &written{Seen{part.Offset + r.Offset, string(r.Key), string(r.Value)}, s.By})
				return true
			}))
		}
	}
}

func (c *Cluster) Flush(batches ...Sent) { c.Front.Upload(batches...)() }

// Send flushes one batch outside any transaction.
func (c *Cluster) Send(to state.PartitionID, keys ...string) { c.Flush(c.Batch(to, nil, keys...)) }

// FillIntake makes a merge due.
func (c *Cluster) FillIntake(ids ...state.PartitionID) {
	for range compaction.MinMergeObjects {
		var batches []Sent
		for _, id := range ids {
			batches = append(batches, c.Batch(id, nil, "a", "b"))
		}
		c.Flush(batches...)
	}
	c.Advance(time.Minute)
}

func (c *Cluster) SendNoise(to state.PartitionID, size int) {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(c.State.Count)}).Read(noise)
	c.Flush(c.BatchOf(to, nil, record.None, record.Record{Timestamp: c.NowMs(), Key: []byte("k"), Value: noise}))
}
