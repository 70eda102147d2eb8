package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// Consume reads a whole partition of s, and leaves it to franz-go to hide what is aborted.
func (c *Cluster) Consume(s *state.State, id state.PartitionID, readCommitted bool) []Seen {
	c.T.Helper()
	bucket := c.bucketOf(s)
	s = c.opened(s, bucket)
	p := s.Partition(id)
	limit, aborted := p.End, extent.AbortedIn(p, p.Start, p.End)
	if readCommitted {
		limit = p.Stable()
	}
	var log []byte
	rig.Must(c.T, extent.Scan(c.T.Context(), bucket, extent.LogOf(s, id).Refs(s, p.ExtentsFrom(p.Start)), func(contents *extent.Contents) error {
		aborted = append(aborted, contents.Aborted...)
		return contents.Each(c.T.Context(), 0, func(b segment.Numbered) error {
			if max(b.Base, p.Start) < limit {
				log = append(log, b.Batch...)
				record.Batch(log[len(log)-len(b.Batch):]).SetBaseOffset(b.Base)
			}
			return nil
		})
	}))
	return c.Parse(log, p.Start, extent.Distinct(aborted), readCommitted)
}

// opened returns a state with the segments of its index pages in it.
func (c *Cluster) opened(s *state.State, bucket objectstore.Bucket) *state.State {
	for range extent.Indexed(s) {
		opened, err := state.Restore(s.Checkpoint())
		rig.Must(c.T, err)
		rig.Must(c.T, extent.OpenAllPages(c.T.Context(), bucket, opened))
		return opened
	}
	return s
}

// Opened returns the state with the segments of its index pages in it.
func (c *Cluster) Opened() *state.State { return c.opened(c.State, c.Bucket) }

// bucketOf returns where a state's objects are.
func (c *Cluster) bucketOf(s *state.State) objectstore.Bucket {
	if s.Incarnation > c.State.Incarnation {
		return c.recoveredBucket
	}
	bucket := &backup.WithResting{Bucket: c.Bucket, Etcd: c}
	if len(s.Resting) > 0 {
		_, err := bucket.Snapshot(c.T.Context())
		rig.Must(c.T, err)
	}
	return bucket
}

// recoverCopy leaves the cluster as it is.
func (c *Cluster) recoverCopy() (recovered *state.State, report backup.Report) {
	c.recoveredBucket = c.memory.clone()
	report, err := c.recoverFrom(c.recoveredBucket, func(s *state.State) { recovered = s })
	rig.Must(c.T, err)
	rig.Same(c.T, []string(nil), report.Damaged)
	return recovered, report
}

// mayBeShort reports whether a recovery need not bring a record back, since only etcd may have had it.
func (c *Cluster) mayBeShort(report backup.Report, id state.PartitionID, offset int64) bool {
	inBucket, _ := c.inBucket.Place()
	p := c.State.Partition(id)
	return slices.Contains(report.ShortTopics, c.State.Topics[id.Topic].Name) && c.State.RestingFlushOf(p.ExtentsFrom(offset)[0]).Place > inBucket
}

func (c *Cluster) Parse(log []byte, from int64, aborted []segment.AbortedTxn, readCommitted bool) (records []Seen) {
	c.T.Helper()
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
	rig.Must(c.T, fetched.Err)
	for _, r := range fetched.Records {
		records = append(records, Seen{r.Offset, string(r.Key), string(r.Value)})
	}
	return records
}

// Expected returns the acknowledged records that a consumer is owed, key compaction aside.
func (c *Cluster) Expected(id state.PartitionID, readCommitted bool) (records []Seen) {
	p := c.State.Partition(id)
	for _, w := range c.Logs[id] {
		visible := w.Offset < p.Stable() && (w.By == nil || w.By.ID == "" || w.By.committed)
		if w.Offset >= p.Start && (visible || !readCommitted) {
			records = append(records, w.Seen)
		}
	}
	return records
}

func Table(records []Seen) map[string]Seen {
	latest := map[string]Seen{}
	for _, r := range records {
		if latest[r.Key] = r; r.Value == "" {
			delete(latest, r.Key)
		}
	}
	return latest
}

func (c *Cluster) compacted(id state.PartitionID) bool {
	return topicconfig.Resolve(c.State.Topics[id.Topic].Configs, c.State.Defaults).Compact
}

// CheckTrimmed is Check with what can still be restored from below the log starts.
func (c *Cluster) CheckTrimmed() {
	c.T.Helper()
	for id := range c.Logs {
		if p := c.State.Partition(id); p != nil && len(p.Trims) > 0 {
			defer func(start int64) { p.Start = start }(p.Start)
			p.Start = p.Floor()
		}
	}
	c.Check()
}

// Check reads every partition. A compacted one must hold only true records, and the last of each key.
func (c *Cluster) Check() {
	c.T.Helper()
	for id := range c.Logs {
		if c.State.Partition(id) == nil {
			continue
		}
		want, got := c.Expected(id, true), c.Consume(c.State, id, true)
		if !c.compacted(id) {
			rig.Same(c.T, want, got)
			rig.Same(c.T, c.Expected(id, false), c.Consume(c.State, id, false))
			continue
		}
		rig.Same(c.T, Table(want), Table(got))
		rig.Same(c.T, slices.DeleteFunc(want, func(r Seen) bool { return !slices.Contains(got, r) }), append(want[:0:0], got...))
	}
}

// CheckRecoverable recovers a copy of the bucket, and looks for every acknowledged record that is still owed.
func (c *Cluster) CheckRecoverable() {
	c.T.Helper()
	s, report := c.recoverCopy()
	for id := range c.Logs {
		if c.State.Partition(id) == nil {
			continue
		}
		if t := c.State.Topics[id.Topic]; s.DeletedWithID(t.ID) != nil { // the bucket does not know of its restore, which must be made again
			s.BeginRecovery(s.Incarnation, c.NowMs()).RestoreTopic(state.CreateTopic{ID: t.ID, Name: t.Name}, false)
		}
		owed := c.Expected(id, false)
		if c.compacted(id) {
			owed = slices.Collect(maps.Values(Table(c.Consume(c.State, id, true))))
		}
		copies := map[string]int{}
		for _, r := range c.Consume(s, state.PartitionID{Topic: s.TopicWithID(c.State.Topics[id.Topic].ID).Number, Index: id.Index}, false) {
			copies[r.Value]++
		}
		for _, r := range owed {
			if r.Value != "" && copies[r.Value] != 1 && (copies[r.Value] > 1 || !c.mayBeShort(report, id, r.Offset)) {
				c.T.Fatalf("recovery would give %d copies of %+v", copies[r.Value], r)
			}
		}
	}
}

// CheckOffsetsOutlastEtcd recovers a copy of the bucket. Every record must come back, at its offset or past
// all that were given out, and none of those may go to another record.
func (c *Cluster) CheckOffsetsOutlastEtcd() (recovered *state.State, report backup.Report) {
	c.T.Helper()
	recovered, report = c.recoverCopy()
	for number, topic := range c.State.Topics {
		for index, p := range topic.Partitions {
			id, owed := state.PartitionID{Topic: number, Index: int32(index)}, map[string]bool{}
			was := map[int64]Seen{}
			for _, r := range c.Consume(c.State, id, false) {
				if was[r.Offset] = r; !c.mayBeShort(report, id, r.Offset) {
					owed[r.Value] = true
				}
			}
			for _, r := range c.Consume(recovered, id, false) {
				if delete(owed, r.Value); r.Offset < p.End && was[r.Offset] != r {
					c.T.Fatalf("partition %d has %+v, where it had %+v", index, r, was[r.Offset])
				}
			}
			if end := recovered.Partition(id).End; len(owed) > 0 || end < p.End {
				c.T.Fatalf("partition %d ends at %d, where it ended at %d, and lacks %v", index, end, p.End, owed)
			}
		}
	}
	return recovered, report
}

// CheckTidy lets every wait pass, and expects the bucket to hold what the state refers to and no more.
func (c *Cluster) CheckTidy(a *Agent) {
	c.T.Helper()
	for range 3 {
		c.Advance(a.Config.PurgeAfter)
		a.Settle()
	}
	opened := c.Opened() // whose garbage is the index pages
	for _, name := range c.Names("intake/", "spools/", "packs/", "topics/", "indexes/") {
		if l, _, _ := segment.ParseName(name); opened.Objects[extent.ObjectID(l.ID)] == nil && (l.ID.Kind != segment.Index || opened.Garbage[extent.ObjectID(l.ID)] == nil) {
			c.T.Fatalf("%s was left behind", name)
		}
	}
	result, err := inspect.Verify(c.T.Context(), c.Snapshot, c.Bucket, func(inspect.Verification) {})
	rig.Must(c.T, err)
	rig.Same(c.T, []inspect.Problem(nil), result.Problems)
	rig.Same(c.T, 0, len(c.State.Garbage)+len(c.State.Resting)+len(c.luggage))
}

func (c *Cluster) Keys(id state.PartitionID) string {
	var keys []string
	for _, r := range c.Consume(c.State, id, false) {
		keys = append(keys, fmt.Sprint(r.Key, "@", r.Offset))
	}
	return strings.Join(keys, " ")
}
