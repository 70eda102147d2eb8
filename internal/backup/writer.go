package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// minChainBytes is the least that the entries after a checkpoint take before another is worth its bytes.
	minChainBytes = 4 << 20
	// maxChainObjects keeps the backup within one page of a listing, and recovery short.
	maxChainObjects = 900
	// asksBeforeBelief is how often etcd must seem to be behind the backup. Some versions serve a stale read now and then.
	asksBeforeBelief = 7
	// PromptInterval is the shortest time between two backups.
	PromptInterval = 200 * time.Millisecond
)

// Journal is what the backup needs of a metadata.Journal.
type Journal interface {
	View(func(*state.State))
	Holds(slot int) bool
	Barrier(context.Context) error
	EntriesAfter(place uint64) (state.Stretch, bool)
	BackedUp(ctx context.Context, place uint64)
	Checkpoint(context.Context) (state.Summary, []byte, error)
	Halt(error)
	AppendAll(context.Context, ...state.Command) []metadata.Outcome
	ReadLuggage(context.Context, []state.RestingFlush) ([][]byte, error)
	DropLuggage(context.Context, []state.RestingFlush) error
}

// Writer copies the journal to the bucket. One goroutine writes, and any may ask how far it has come.
type Writer struct {
	journal     Journal
	bucket      objectstore.Bucket
	interval    time.Duration
	now         func() time.Time
	incarnation uint32

	// tip is nil while it has to be read from the bucket.
	tip *chainTip
	// When it last tried, and the place up to which it has looked for a reason to hurry.
	triedMs       int64
	lookedThrough uint64
	// spoolSizes holds the resting spools that are known to be in the bucket.
	spoolSizes map[state.ObjectID]int64

	// through is the place up to which it has the journal, and lastNumber that of the last object it knows.
	through, lastNumber atomic.Uint64
	audit               audit
	// currentMs is when the backup last held all that this agent had applied, or zero if another agent makes it.
	currentMs atomic.Int64
}

// NewWriter returns a Writer for which a backup is due once every interval.
func NewWriter(journal Journal, bucket objectstore.Bucket, interval time.Duration, now func() time.Time) *Writer {
	w := &Writer{journal: journal, bucket: bucket, interval: interval, now: now, spoolSizes: map[state.ObjectID]int64{}}
	journal.View(func(s *state.State) { w.incarnation = s.Incarnation })
	return w
}

// Through returns a place that the backup is known to hold, in a chain that has been found sound.
func (w *Writer) Through() uint64 {
	if !w.audit.done.Load() || w.audit.brokenThrough.Load() != 0 {
		return 0
	}
	return w.through.Load()
}

// Age returns how long ago the backup was last complete. It is zero on all agents but the one that makes it.
func (w *Writer) Age() time.Duration {
	current := w.currentMs.Load()
	if current == 0 {
		return 0
	}
	return time.Duration(max(w.nowMs()-current, 0)) * time.Millisecond
}

func (w *Writer) nowMs() int64 { return w.now().UnixMilli() }

// Check refuses an etcd that is behind the bucket's backup, as after a restore from an old snapshot, or that
// has gone another way since one. Serving from it would give out offsets twice, and collect acknowledged
// records as orphans. Call it before joining, which appends to the journal.
func Check(ctx context.Context, journal Journal, bucket objectstore.Bucket) error {
	_, err := checkedTip(ctx, journal, bucket)
	return err
}

// checkedTip reads the bucket first and etcd second, so a healthy etcd is never the older of the two.
func checkedTip(ctx context.Context, journal Journal, bucket objectstore.Bucket) (chainTip, error) {
	tip, err := readTip(ctx, bucket)
	if err != nil {
		return tip, fmt.Errorf("reading the bucket's backup: %w", err)
	}
	var incarnation uint32
	var count uint64
	for asked := 0; asked == 0 || count < tip.Count && asked < asksBeforeBelief; asked++ {
		if err := journal.Barrier(ctx); err != nil {
			return tip, err
		}
		journal.View(func(s *state.State) { incarnation, count = s.Incarnation, s.Count })
	}
	switch {
	case tip.Incarnation > incarnation:
		err = fmt.Errorf("%w: `millrace recover` has claimed this bucket for incarnation %d, and etcd holds %d: "+
			"use the etcd that it filled, or run it again on an empty one", metadata.ErrOtherCluster, tip.Incarnation, incarnation)
	case tip.Count > count:
		err = fmt.Errorf("%w: it holds %d journal entries, and the bucket's backup %d: if the cluster's own etcd still runs, check --etcd; "+
			"or else stop all agents, and run `millrace recover` on an empty etcd", metadata.ErrEtcdBehind, count, tip.Count)
	case tip.Format >= format.V2 && contradicts(journal, tip.Count, tip.History):
		err = fmt.Errorf("%w: the bucket's backup was %w: if the cluster's own etcd still runs, check --etcd; "+
			"or else stop all agents, and run `millrace recover` on an empty etcd", metadata.ErrOtherCluster, ErrForeign)
	}
	return tip, err
}

// WriteIfDue does not wait out the interval after a change by an administrator, which unlike a record
// has no other copy in the bucket. After a failure it does.
func (w *Writer) WriteIfDue(ctx context.Context) error {
	prompt := false
	if w.tip != nil {
		w.lookedThrough = max(w.lookedThrough, w.tip.Count)
		unseen, _ := w.journal.EntriesAfter(w.lookedThrough)
		w.lookedThrough += uint64(len(unseen.Entries))
		prompt = slices.ContainsFunc(unseen.Entries, administers) || w.audit.brokenThrough.Load() != 0
		w.journal.View(func(s *state.State) { prompt = prompt || len(s.Resting) > 0 && s.Resting[0].Closed }) // it is full
	}
	if waited := w.nowMs() - w.triedMs; !prompt && waited >= 0 && waited < w.interval.Milliseconds() {
		return nil
	}
	w.triedMs = w.nowMs()
	return w.Write(ctx)
}

// administers reports whether a journal entry changes a topic, a setting, a user, an ACL, a schema or the format.
func administers(raw []byte) bool {
	entry, _ := state.DecodeEntry(raw) // it has been applied, so it decodes
	return slices.ContainsFunc(entry.Commands, func(command state.Command) bool {
		switch command.(type) {
		case *state.CreateTopic, *state.DeleteTopic, *state.GrowTopic, *state.AlterConfigs, *state.AlterUser, *state.CreateACL, *state.DeleteACL, *state.AlterQuotas, *state.RaiseFormat,
			*state.AllowQuick, *state.RegisterSchema, *state.DeleteSchemas, *state.AlterSubject, *state.BeginCopy, *state.RestoreTopic, *state.DropTable:
			return true
		}
		return false
	})
}

// Write brings the backup up to date, which is the duty of slot 0's holder.
func (w *Writer) Write(ctx context.Context) error {
	if !w.journal.Holds(0) {
		w.tip = nil
		w.currentMs.Store(0)
		w.audit.done.Store(false)
		return nil
	}
	return w.Finish(ctx)
}

// Finish is Write without the lease, which a stopping agent has given away.
func (w *Writer) Finish(ctx context.Context) error {
	if err := w.copyJournal(ctx); !errors.Is(err, errOvertaken) {
		return err
	}
	return nil
}

// copyJournal copies the journal's new entries to the bucket, or a checkpoint instead.
func (w *Writer) copyJournal(ctx context.Context) (err error) {
	began := w.nowMs()
	w.currentMs.CompareAndSwap(0, began)
	defer func() {
		if err != nil {
			w.tip = nil // a write may have landed
		}
	}()
	if w.tip == nil {
		tip, err := checkedTip(ctx, w.journal, w.bucket)
		if errors.Is(err, metadata.ErrOtherCluster) || errors.Is(err, metadata.ErrEtcdBehind) {
			w.journal.Halt(err)
		}
		if err != nil {
			return err
		}
		if w.tip = &tip; tip.flaw() != nil {
			w.audit.breakAt(tip.number)
		}
	}
	broken := w.audit.brokenThrough.Load()
	var applied uint64
	w.journal.View(func(s *state.State) { applied = s.Count })
	stored, err := w.storeSpools(ctx)
	if err != nil {
		return err
	}
	if fresh, ok := w.journal.EntriesAfter(w.tip.Count); stored > w.tip.Count || broken != 0 {
		if ok {
			fresh = fresh.Through(max(stored, fresh.After))
		}
		if broken != 0 {
			fresh, w.tip.number = state.Stretch{}, max(w.tip.number, broken)
		}
		if err := w.extend(ctx, w.tip, fresh); err != nil {
			return err
		}
	}
	w.lastNumber.Store(w.tip.number)
	w.through.Store(w.tip.Count)
	w.journal.BackedUp(ctx, w.tip.Count)
	w.audit.brokenThrough.CompareAndSwap(broken, 0)
	if w.tip.Count >= applied {
		w.currentMs.Store(began)
	}
	return errors.Join(w.releaseSpools(ctx, w.tip.Count), w.trim(ctx, w.tip))
}

// extend writes the object after tip, and moves tip on to it. Without entries it writes a checkpoint.
func (w *Writer) extend(ctx context.Context, tip *chainTip, fresh state.Stretch) error {
	tip.number++
	tip.WrittenMs = w.nowMs()
	var payload []byte
	if len(fresh.Entries) == 0 || tip.Checkpoint == 0 || tip.number-tip.Checkpoint > maxChainObjects ||
		tip.entryBytes > max(minChainBytes, 2*tip.checkpointBytes) {
		s, checkpoint, err := w.journal.Checkpoint(ctx)
		if err != nil {
			return err
		}
		if s.Count < tip.Count || s.Incarnation != w.incarnation {
			return fmt.Errorf("%w: its state is not the one being backed up", metadata.ErrEtcdBehind)
		}
		if err := w.storeSpoolsOf(ctx, s); err != nil {
			return err
		}
		tip.Header, payload = headerFor(s, Checkpoint, tip.number, tip.WrittenMs), checkpoint
	} else {
		tip.Kind, tip.Count, tip.History = Entries, fresh.End(), fresh.Histories[len(fresh.Entries)]
		for _, entry := range fresh.Entries {
			tip.Format = max(tip.Format, state.EntryFormat(entry))
			payload = append(be.AppendUint32(payload, uint32(len(entry))), entry...)
		}
	}
	size, err := claimNumber(ctx, w.bucket, tip.number, tip.Header, payload)
	if tip.entryBytes += size; tip.Kind == Checkpoint {
		tip.checkpointBytes, tip.entryBytes = size, 0
	}
	return err
}

// headerFor describes an object that takes the backup to a state.
func headerFor(s state.Summary, kind Kind, checkpoint uint64, nowMs int64) Header {
	return Header{Kind: kind, Incarnation: s.Incarnation, Checkpoint: checkpoint, Count: s.Count, WrittenMs: nowMs, Format: s.Format, History: s.History}
}

// trim deletes what lies before the chain's checkpoint.
func (w *Writer) trim(ctx context.Context, tip *chainTip) error {
	if tip.oldest >= tip.Checkpoint {
		return nil
	}
	var names []string
	for object, err := range objectstore.List(ctx, w.bucket, Prefix, nameBefore(tip.oldest, maxChainObjects)) {
		if err != nil {
			return err
		}
		if number, ours := parseName(object.Name); ours && number < tip.Checkpoint {
			names = append(names, object.Name)
		}
	}
	tip.oldest = tip.Checkpoint
	return w.bucket.Delete(ctx, names...)
}
