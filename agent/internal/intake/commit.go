package intake

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// commitTimeout is how long after its upload a flush waits for the journal.
	commitTimeout = 10 * time.Second
	// doubtTimeout bounds the upload that a failure makes necessary before the next commit.
	doubtTimeout = 4 * time.Second
	// failureLogInterval keeps an outage from flooding the log.
	failureLogInterval = 5 * time.Second
)

var errNotAdmitted = errors.New("the agent's session changed during the upload")

// commitInOrder commits flushes in the order that they began. Those that are ready share an append.
func (in *Intake) commitInOrder() {
	var next *flush
	for {
		if next == nil {
			if next = <-in.begun; next == nil {
				return
			}
		}
		<-next.uploaded
		var ready []*flush
		ready, next = in.readyWith(next)
		if err := in.commit(ready); err != nil && in.ctx.Err() == nil {
			in.logFailure(err)
		}
		in.mu.Lock()
		in.inFlight -= len(ready)
		for _, f := range ready {
			in.batchesInFlight.Add(-int64(len(f.writes)))
			f.turn.over = true
		}
		signal(in.queueChanged)
		in.mu.Unlock()
		in.wake()
	}
}

func (in *Intake) logFailure(err error) {
	in.failures.Do(func() { in.Logger.Error("cannot store records, so producers are told to retry", "cause", err) })
}

// readyWith returns first with the uploaded flushes that follow it, and the flush after those, if any.
// A failed flush goes by itself, so that its lanes have failed before the next is committed.
func (in *Intake) readyWith(first *flush) (ready []*flush, next *flush) {
	ready = []*flush{first}
	for first.err == nil && len(in.begun) > 0 {
		next = <-in.begun
		select {
		case <-next.uploaded:
			if next.err == nil && next.id.Session == first.id.Session {
				ready = append(ready, next)
				continue
			}
		default:
		}
		return ready, next
	}
	return ready, nil
}

// commit gives every write of the flushes its outcome, and returns the last failure.
func (in *Intake) commit(ready []*flush) (failure error) {
	outcomes := in.append(ready)
	for i, f := range ready {
		f.finish()
		outcome := outcomes[i]
		if outcome.Refusal != "" {
			outcome.Err = errNotAdmitted
		}
		if outcome.Err != nil {
			failure, in.skipped = outcome.Err, cmp.Or(f.id, in.skipped)
			in.Metrics.FailedFlushes.Inc()
		} else {
			in.skipped = state.ObjectID{}
			in.Metrics.Commit.Observe(time.Since(f.uploadedAt).Seconds())
		}
		in.answer(f, outcome)
	}
	return failure
}

func (in *Intake) append(ready []*flush) []metadata.Outcome {
	err := ready[0].err
	commands := make([]state.Command, len(ready))
	for i := 0; i < len(ready) && err == nil; i++ {
		f := ready[i]
		if commands[i] = f.wholeCommand(); f.withdrawFailedLanes() || in.skipped.Session == f.id.Session {
			err = in.castDoubt(f.id)
		}
	}
	if err != nil {
		return slices.Repeat([]metadata.Outcome{{Err: err}}, len(ready))
	}
	// The deadline is their own, so that waiting behind a slow upload is no reason to give up.
	ctx, cancel := context.WithTimeout(in.ctx, commitTimeout)
	defer cancel()
	return in.Journal.AppendAll(ctx, commands...)
}

// wholeCommand returns the flush's command, inside those for dead letters and copied runs if it holds any.
func (f *flush) wholeCommand() state.Command {
	letters := map[int]*state.DeadLetters{}
	for i, w := range f.writes {
		if w.DeadLetters != nil {
			letters[i] = w.DeadLetters
		}
	}
	if len(f.copied) > 0 {
		return &state.ProduceCopies{ProduceDeadLetters: state.ProduceDeadLetters{Flush: *f.command, Letters: letters}, Runs: f.copied}
	}
	if len(letters) == 0 {
		return f.command
	}
	return &state.ProduceDeadLetters{Flush: *f.command, Letters: letters}
}

// withdrawFailedLanes reports whether there are any.
func (f *flush) withdrawFailedLanes() (some bool) {
	next := 0
	for _, run := range f.command.Runs {
		for i := range run.Batches {
			run.Batches[i].Withdrawn = f.writes[next].group.lane.Failed()
			some = some || run.Batches[i].Withdrawn
			next++
		}
	}
	return some
}

func (in *Intake) answer(f *flush, outcome metadata.Outcome) {
	var written []state.Written
	if outcome.Err == nil {
		written = f.command.Answer(outcome.Result)
	}
	for i, w := range f.writes {
		switch {
		case outcome.Err != nil:
			w.Outcome.Err = outcome.Err
			w.group.lane.failed.Store(true)
		case written[i].Refusal == state.NotAttempted:
			w.Outcome.Err = ErrLaneFailed
		default:
			w.Outcome.Written = written[i]
		}
	}
	in.count(f)
	for _, w := range f.writes {
		w.finish()
	}
}
