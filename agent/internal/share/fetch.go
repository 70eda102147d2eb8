package share

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxQueuesRead bounds the partitions that one fetch takes records from. The next begins with others.
	maxQueuesRead = 32
	// assumedRecordBytes sizes a session's first read of a partition.
	assumedRecordBytes = 1024
	// stallPause keeps a fetch that reads nothing, or is refused, from spinning.
	stallPause = 50 * time.Millisecond
)

// Request is one member's fetch.
type Request struct {
	Wants                []Want
	MaxRecords, MaxBytes int
	// Exact keeps to MaxRecords even in the middle of a batch.
	Exact   bool
	MaxWait time.Duration
	// Hurry, once closed, ends the wait for records.
	Hurry <-chan struct{}
}

// Want is one partition of a fetch, and its answer.
type Want struct {
	Partition state.PartitionID

	Refusal state.Refusal
	// Err is set if etcd or the bucket failed.
	Err error
	// Records holds whole batches, valid until the fetch is released. Only the Acquired in them are the member's.
	Records  []byte
	Acquired []state.Acquired
}

// sizes is what a partition's records and batches were last seen to take.
type sizes struct{ record, batch int }

// fetching is a Request on its way.
type fetching struct {
	*Service
	*Request
	session  *Session
	settings topicconfig.GroupValues
	desks    []*desk
}

// attempt is the part of one round of a fetch in one queue.
type attempt struct {
	want    *Want
	desk    *desk
	read    *fetch.Want
	command *state.AcquireRecords
}

func (f *fetching) queueOf(w *Want) state.QueueID {
	return state.QueueID{Group: f.session.key.group, Partition: w.Partition}
}

// Fetch waits until it has acquired records, or for its time. Call release when they have been copied or sent.
func (v *Service) Fetch(ctx context.Context, s *Session, request *Request) (release func()) {
	f := &fetching{Service: v, Request: request, session: s, settings: v.Settings(s.key.group)}
	began, deadline := time.Now(), time.NewTimer(request.MaxWait)
	defer deadline.Stop()
	if f.startQueues(ctx); f.MaxRecords <= 0 {
		return func() {}
	}
	partitions := make([]state.PartitionID, len(f.Wants))
	for i := range f.Wants {
		partitions[i] = f.Wants[i].Partition
	}
	changed, unsubscribe := v.Journal.Subscribe(partitions)
	defer unsubscribe()
	freed := make(chan struct{}, 1)
	defer f.sitDown(freed)()
	for late := false; ; {
		release, moved, stalled := f.round(ctx)
		if f.answered() || late {
			return release
		}
		release()
		var again, yield <-chan time.Time
		wakeOnChange, wakeOnFreed := changed, freed
		if moved { // past a gap, or another agent was first. That is worth one more round even without time
			late = time.Since(began) >= request.MaxWait
			continue
		} else if stalled {
			again, wakeOnChange, wakeOnFreed = time.After(stallPause), nil, nil
		} else if patience, blocks := f.blocksOthers(); blocks {
			yield = time.After(patience)
		}
		select {
		case <-wakeOnChange:
			continue
		case <-wakeOnFreed:
			continue
		case <-again:
			continue
		case <-yield:
			f.yielded()
		case <-deadline.C:
		case <-request.Hurry:
		case <-s.ended:
		case <-ctx.Done():
		}
		return func() {}
	}
}

func (f *fetching) answered() bool {
	return slices.ContainsFunc(f.Wants, func(w Want) bool { return len(w.Acquired) > 0 || w.Refusal != "" || w.Err != nil })
}

// sitDown has the fetch told when one of its desks comes free, until leave is called.
func (f *fetching) sitDown(freed chan struct{}) (leave func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.Wants {
		id := f.queueOf(&f.Wants[i])
		if f.Service.desks[id] == nil {
			f.Service.desks[id] = &desk{waiting: map[chan struct{}]struct{}{}}
		}
		f.desks = append(f.desks, f.Service.desks[id])
		f.desks[i].waiting[freed] = struct{}{}
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for i, d := range f.desks {
			if delete(d.waiting, freed); len(d.waiting) == 0 {
				delete(f.Service.desks, f.queueOf(&f.Wants[i]))
			}
		}
	}
}

// round reads what looks available, and asks for it. It reports whether the queues have moved on by that,
// or else whether it tried in vain.
func (f *fetching) round(ctx context.Context) (release func(), moved, stalled bool) {
	attempts, read := f.plan()
	if len(attempts) == 0 {
		return func() {}, false, false
	}
	release = f.Reader.Fetch(ctx, read)
	commands := f.ask(attempts)
	began := time.Now()
	outcomes := f.append(ctx, commands...)
	// After a pause the locks may have run out, and others may have the records.
	inTime := time.Since(began) < f.settings.Duration(topicconfig.ShareLockTime)
	f.mu.Lock()
	for _, a := range attempts {
		a.desk.asked = slices.DeleteFunc(a.desk.asked, func(c *state.AcquireRecords) bool { return c == a.command })
		a.desk.wake()
	}
	f.mu.Unlock()
	for _, a := range attempts {
		if a.command == nil {
			continue
		}
		outcome := outcomes[0]
		outcomes, moved, a.want.Err = outcomes[1:], moved || outcome.Refusal == "", outcome.Err
		if acquired := a.command.Answer(outcome.Result); len(acquired) > 0 && inTime {
			a.want.Acquired, a.want.Records = acquired, batchesWith(a.read.Records, acquired)
		}
	}
	return release, moved, !moved
}

// view is a queue with the offsets between which its partition can be read.
type view struct {
	queue      *state.Queue
	start, end int64
}

func (f *fetching) readCommitted() bool {
	return f.settings.Text(topicconfig.ShareIsolation) == "read_committed"
}

// look is called with mu held, so that a command is either on its way or in what it sees.
func (f *fetching) look(w *Want) (v view) {
	f.Journal.View(func(s *state.State) {
		p := s.Partition(w.Partition)
		if p == nil {
			w.Refusal = state.UnknownPartition
			return
		}
		if v = (view{s.Queues[f.queueOf(w)], p.Start, p.End}); f.readCommitted() {
			v.end = s.Visible(w.Partition)
		}
	})
	return v
}

// plan takes the desks of queues that have records to give, and says what to read there.
func (f *fetching) plan() (attempts []*attempt, read *fetch.Request) {
	read = &fetch.Request{MaxBytes: f.MaxBytes, ReadCommitted: f.readCommitted()}
	wanted, window := int64(f.MaxRecords), int64(f.settings.Number(topicconfig.ShareLocks))
	f.mu.Lock()
	defer f.mu.Unlock()
	for n, first := 0, f.session.turn; n < len(f.Wants) && wanted > 0 && len(attempts) < maxQueuesRead; n++ {
		i := (first + n) % len(f.Wants)
		w, d := &f.Wants[i], f.desks[i]
		if d.reading || w.Refusal != "" || w.Err != nil {
			continue
		}
		v := f.look(w)
		if v.queue == nil {
			continue
		}
		var reach state.OffsetRange
		for o := range openings(v.queue, v.end, d.spokenFor()) {
			count := min(o.room(window), wanted)
			if count == 0 {
				break
			}
			if reach.Len() == 0 {
				reach.Base = max(o.Base, v.start)
			}
			reach.End, wanted = max(o.Base, v.start)+count, wanted-count
		}
		if reach.Len() == 0 {
			continue
		}
		if len(attempts) == 0 {
			f.session.turn = i + 1
		}
		size, known := f.session.served[w.Partition]
		if !known {
			size.record = assumedRecordBytes
		}
		d.reading, attempts = true, append(attempts, &attempt{want: w, desk: d})
		bytes := min(reach.Len(), maxWindow)*int64(size.record) + int64(size.batch)
		read.Wants = append(read.Wants, fetch.Want{Partition: w.Partition, Offset: reach.Base, MaxBytes: int(min(bytes, fetch.MaxResponseBytes))})
	}
	for i, a := range attempts {
		a.read = &read.Wants[i]
	}
	return attempts, read
}

// ask chooses among what was read, gives the desks up, and returns the commands.
func (f *fetching) ask(attempts []*attempt) (commands []state.Command) {
	wanted := int64(f.MaxRecords)
	lastChance := int16(math.MaxInt16)
	if limit := f.settings.Number(topicconfig.ShareDeliveries); limit > 2 {
		lastChance = int16(limit - 1)
	}
	for _, a := range attempts {
		runs, end, err := contents(a.read)
		a.want.Err = errors.Join(a.read.Err, err)
		f.mu.Lock()
		if v := f.look(a.want); v.queue != nil && a.want.Err == nil {
			c := choice{wanted: wanted, window: int64(f.settings.Number(topicconfig.ShareLocks)), wholeBatches: !f.Exact, lastChance: lastChance}
			c.choose(openings(v.queue, max(min(end, v.end), v.start), a.desk.spokenFor()), v.start, a.read.Offset, runs)
			if wanted = c.wanted; len(c.records)+len(c.absent) > 0 {
				a.command = &state.AcquireRecords{
					Queue: f.queueOf(a.want), Made: v.queue.Made, Member: f.session.Member, Session: f.session.token, Records: c.records, Absent: c.absent,
				}
				a.desk.asked, commands = append(a.desk.asked, a.command), append(commands, a.command)
				f.session.served[a.want.Partition], f.session.yields = sizesOf(a.read.Records, end), 0
			}
		}
		a.desk.reading = false
		a.desk.wake()
		f.mu.Unlock()
	}
	return commands
}

func sizesOf(read []byte, end int64) sizes {
	first, _, err := record.Next(read)
	if err != nil {
		return sizes{record: assumedRecordBytes}
	}
	return sizes{record: int(int64(len(read))/max(end-first.BaseOffset(), 1)) + 1, batch: len(first)}
}
