package fetch

import (
	"maps"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
)

// The records of __consumer_offsets are made from the state as they are read, in Kafka's formats.

const (
	// maxViewBytes bounds them in one fetch, and so the time for which it holds the state. The first may exceed it.
	maxViewBytes = 1 << 20
	// viewRecordBytes is more than a record takes in a batch of its own, or a member in a record, besides its texts.
	viewRecordBytes = 128
	// valueVersion is the newest without tagged fields, which every reader knows.
	valueVersion = 3
)

// view is one fetch's records of that topic, as taken from the state.
type view struct {
	want    *Want
	records []state.OffsetsRecord
	end     int64
	bytes   int64
}

// newView returns nil unless the request wants records of that topic.
func (r *Reader) newView(request *Request) (v *view) {
	i := slices.IndexFunc(request.Wants, func(w Want) bool { return w.Partition == state.OffsetsPartition })
	if i < 0 || request.Wants[i].Refusal != "" || request.Wants[i].Err != nil || request.Wants[i].Offset >= request.Wants[i].End {
		return nil
	}
	w := &request.Wants[i]
	v = &view{want: w}
	room := int64(min(w.MaxBytes, request.MaxBytes, maxViewBytes))
	r.Journal.View(func(s *state.State) {
		w.End = s.Partition(w.Partition).End
		w.Stable, v.end = w.End, w.End
		for rec := range s.OffsetsRecords(w.Offset) {
			bytes := viewBytes(&rec)
			if v.bytes > 0 && v.bytes+bytes > room {
				v.end = rec.Offset
				break
			}
			if v.bytes += bytes; rec.Of != nil {
				if rec.Of.Phase != state.Settled { // as on Kafka, a rebalance shows when it is over
					continue
				}
				rec.Of = &state.Group{GroupHeader: rec.Of.GroupHeader, Members: maps.Clone(rec.Of.Members)}
			}
			v.records = append(v.records, rec)
		}
	})
	return v
}

func viewBytes(rec *state.OffsetsRecord) int64 {
	bytes := viewRecordBytes + len(rec.Group) + len(rec.Topic)
	if rec.Commit != nil {
		bytes += len(rec.Commit.Metadata)
	}
	if rec.Of != nil {
		bytes += len(rec.Of.ProtocolType) + len(rec.Of.Protocol) + len(rec.Of.Leader)
		for id, m := range rec.Of.Members {
			bytes += m.Weight(id)
		}
	}
	return int64(bytes)
}

// fill makes a batch of each run of consecutive offsets.
func (v *view) fill() {
	w := v.want
	if len(v.records) == 0 {
		w.Records = record.Empty(max(w.Offset, v.end-record.MaxSpan), v.end)
		return
	}
	var run []record.Record
	for i, rec := range v.records {
		run = append(run, record.Record{Timestamp: rec.TimeMs, Key: keyOf(rec), Value: valueOf(rec)})
		if i+1 < len(v.records) && v.records[i+1].Offset == rec.Offset+1 {
			continue
		}
		batch, _ := record.Build(record.Anonymous, record.None, run...) // only a codec can fail
		batch.SetBaseOffset(rec.Offset + 1 - int64(len(run)))
		w.Records, run = append(w.Records, batch...), run[:0]
	}
}

func keyOf(rec state.OffsetsRecord) []byte {
	if rec.Kind == state.OffsetKey {
		return (&kmsg.OffsetCommitKey{Version: int16(rec.Kind), Group: rec.Group, Topic: rec.Topic, Partition: rec.Index}).AppendTo(nil)
	}
	return (&kmsg.GroupMetadataKey{Version: int16(rec.Kind), Group: rec.Group}).AppendTo(nil)
}

func valueOf(rec state.OffsetsRecord) []byte {
	g := rec.Of
	switch {
	case rec.Commit != nil:
		return (&kmsg.OffsetCommitValue{
			Version: valueVersion, Offset: rec.Commit.Offset, LeaderEpoch: rec.Commit.LeaderEpoch, Metadata: rec.Commit.Metadata, CommitTimestamp: rec.TimeMs,
		}).AppendTo(nil)
	case g == nil:
		return nil
	case g.Incremental: // version 0, the epoch, and no tagged fields
		return append(kbin.AppendInt32([]byte{0, 0}, g.Generation), 0)
	}
	orNull := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	value := kmsg.GroupMetadataValue{
		Version: valueVersion, ProtocolType: g.ProtocolType, Generation: g.Generation, Protocol: orNull(g.Protocol), Leader: orNull(g.Leader), CurrentStateTimestamp: rec.TimeMs,
	}
	for _, id := range slices.Sorted(maps.Keys(g.Members)) {
		m := g.Members[id]
		subscription, _ := m.Metadata(g.Protocol)
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: id, InstanceID: orNull(m.InstanceID), ClientID: m.ClientID, ClientHost: m.ClientHost,
			RebalanceTimeoutMillis: m.RebalanceTimeoutMs, SessionTimeoutMillis: m.SessionTimeoutMs, Subscription: subscription, Assignment: m.Assignment,
		})
	}
	return value.AppendTo(nil)
}

// seekView finds the topic's first record at or after a time, or with last its last before. Times rise with offsets, as far as agents' clocks agree.
func (r *Reader) seekView(ms int64, last bool) Found {
	found := notFound
	r.Journal.View(func(s *state.State) {
		first := func(from int) Found {
			for rec := range s.OffsetsRecords(int64(from)) {
				return Found{rec.Offset, rec.TimeMs}
			}
			return notFound
		}
		at := sort.Search(int(s.Partition(state.OffsetsPartition).End), func(from int) bool {
			next := first(from)
			return next == notFound || next.Timestamp >= ms
		})
		if last {
			at--
		}
		found = first(at)
	})
	return found
}
