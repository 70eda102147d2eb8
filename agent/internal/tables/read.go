package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/internal/table"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// readTime ends a commit of a table that is behind, so that it shows progress and the others get their turns.
	readTime = 20 * time.Second
	// maxPartitionsRead keeps a commit's command small.
	maxPartitionsRead = 20_000
	// A fetch takes up to fetchBytes, from up to fetchPartitions.
	fetchBytes, fetchPartitions = 4 << 20, 1000
	dayMs                       = 24 * 3_600_000
)

func settingsOf(s *state.State, t *state.Table) (settings topicconfig.Values) {
	settings.TableRetentionMs = -1
	if topic := s.Topics[t.Topic]; topic != nil {
		settings = topicconfig.Resolve(topic.Configs, s.Defaults)
	}
	if s.TableBeingWritten(t.Topic) != t {
		settings.Table = topicconfig.TableOff
	}
	return settings
}

// backlog is what a table lacks of one partition.
type backlog struct {
	id        state.PartitionID
	next, end int64
	// day is that of the last record that was read.
	day int64
}

// backlogs also reports whether they are all. A table reads only what is committed, and sure to stay so.
func (w *Worker) backlogs(j *job, first int) (found []*backlog, all bool) {
	w.Journal.Walk(func(s *state.State, pause func()) {
		t := s.Topics[j.Topic]
		if all = true; t == nil || j.settings.Table == topicconfig.TableOff {
			return
		}
		for i, n := 0, len(t.Partitions); i < n && all; i++ {
			id := state.PartitionID{Topic: j.Topic, Index: int32((first + i) % n)}
			if p := s.Partition(id); p != nil && p.Tabled < s.Visible(id) {
				found = append(found, &backlog{id, p.Tabled, s.Visible(id), math.MinInt64})
			}
			all = len(found) < maxPartitionsRead
			pause()
		}
	})
	return found, all
}

// hasNews looks ten times in a commit's interval at most.
func (w *Worker) hasNews(j *job, d *duty) bool {
	place := w.Journal.Count()
	if place == d.idlePlace {
		return false
	}
	found, _ := w.backlogs(j, 0)
	if len(found) == 0 {
		d.idlePlace, d.readAt = place, time.Now().Add(time.Duration(j.settings.TableCommitMs/10)*time.Millisecond)
	}
	return len(found) > 0
}

// read gives a draft the records that were there when it began, or as many as it has time and room for.
func (w *Worker) read(ctx context.Context, j *job, d *duty, draft *table.Draft, command *state.CommitTable) (err error) {
	began, beganMs := time.Now(), w.Journal.Now().UnixMilli()
	left, all := w.backlogs(j, d.first)
	if len(left) > 0 {
		d.first = int(left[len(left)-1].id.Index) + 1
		d.readAt = began.Add(time.Duration(j.settings.TableCommitMs) * time.Millisecond)
	}
	r := reading{Worker: w, draft: draft, command: command, source: table.Source{Mode: j.settings.Table, Schema: w.schema}}
	for len(left) > 0 && !draft.Full() && time.Since(began) < readTime {
		if left, err = r.fetch(ctx, left); err != nil {
			d.readAt = began
			return err
		}
	}
	switch {
	case r.trouble != nil && len(command.Reached) == 0 && j.Head.Version > 0:
		d.readAt = began
		return r.trouble
	case all && len(left) == 0 && r.trouble == nil:
		command.CaughtUpMs = beganMs
	case r.trouble == nil:
		d.readAt = began
	}
	return nil
}

func (w *Worker) schema(ctx context.Context, id int32) (*schema.Schema, error) {
	parsed, err := w.Schemas.ByID(ctx, id)
	if errors.Is(err, registry.ErrUnusable) {
		return nil, table.ErrNoSchema
	}
	return parsed, err
}

type reading struct {
	*Worker
	draft   *table.Draft
	command *state.CommitTable
	source  table.Source
	// trouble is why a partition had to be left for a later commit. The others go on.
	trouble error
}

// fetch reads from the partitions that are at the earliest day, so that few files are open. It returns what is left, those last.
func (r *reading) fetch(ctx context.Context, left []*backlog) (_ []*backlog, err error) {
	earliest := slices.MinFunc(left, func(a, b *backlog) int { return cmp.Compare(a.day, b.day) }).day
	request := &fetch.Request{MinBytes: 1, MaxBytes: fetchBytes, ReadCommitted: true}
	var asked, waiting, served []*backlog
	for _, b := range left {
		if b.day > earliest || len(asked) == fetchPartitions {
			waiting = append(waiting, b)
		} else {
			asked, request.Wants = append(asked, b), append(request.Wants, fetch.Want{Partition: b.id, Offset: b.next, MaxBytes: fetchBytes})
		}
	}
	defer r.Reader.Fetch(ctx, request)()
	for i, b := range asked {
		before := b.next
		if err := r.take(ctx, b, &request.Wants[i]); err != nil {
			return nil, err
		}
		if b.next > before {
			r.command.Reached[b.id.Index] = b.next
		}
		if b.next < b.end && b.next > before {
			served = append(served, b)
		} else if b.next < b.end {
			waiting = append(waiting, b)
		}
	}
	return append(waiting, served...), ctx.Err()
}

func (r *reading) take(ctx context.Context, b *backlog, got *fetch.Want) (err error) {
	switch {
	case got.Refusal == state.OffsetOutOfRange && got.Start > b.next:
		r.command.Missed, b.next = r.command.Missed+got.Start-b.next, got.Start
		return nil
	case got.Refusal != "":
		b.end = b.next // the topic has been deleted
		return nil
	case got.Err != nil:
		r.trouble, b.end = fmt.Errorf("reading partition %d: %w", b.id.Index, got.Err), b.next
		return nil
	case r.draft.Full():
		return nil
	}
	walked, unreadable := got.Walk(b.end, func(rec record.Record, aborted bool) bool {
		if !aborted {
			err, b.day = r.draft.Add(ctx, r.source, b.id.Index, rec), rec.Timestamp/dayMs
		}
		return err == nil && !r.draft.Full()
	})
	if b.next = walked.Next; unreadable != nil {
		r.trouble, b.end = fmt.Errorf("reading partition %d at offset %d: %w", b.id.Index, b.next, unreadable), b.next
	}
	return err
}
