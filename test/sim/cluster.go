// Package sim runs the real state machine, formats, upkeep and backup in one goroutine. Instead of etcd
// and the clock it has a journal in memory, so that a test can stop an agent at any one write and let
// days pass. The same steps run on real etcd in test/storage.
package sim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

type Cluster struct {
	T       testing.TB
	Bucket  *objectstore.Faulty
	memory  *memoryBucket // behind Bucket, unless the test gave another
	clockMs atomic.Int64
	// recoveredBucket is the copy that was last recovered.
	recoveredBucket objectstore.Bucket

	mu       sync.Mutex
	State    *state.State
	recent   state.Stretch
	inBucket *metadata.Watermark
	writers  uint64
	// luggage is what etcd holds of quick flushes.
	luggage map[state.LuggageKey][]byte

	// ChecksFrozen has every entry applied while a checkpoint is being made, which it must not change.
	ChecksFrozen bool
	// InGrace keeps what is deleted from being forgotten. Otherwise its grace is over at once.
	InGrace bool

	// Front is the agent that clients talk to, and Logs holds what it has acknowledged.
	Front     *Agent
	Logs      map[state.PartitionID][]*written
	serial    int
	sequences map[sequenceKey]int32
}

func NewCluster(t testing.TB) *Cluster { return NewClusterOn(t, nil) }

func DirectoryBucket(t testing.TB) objectstore.Bucket {
	bucket, err := objectstore.Open(t.Context(), "file://"+t.TempDir(), objectstore.Options{})
	rig.Must(t, err)
	return bucket
}

// NewClusterOn keeps the objects in memory if bucket is nil.
func NewClusterOn(t testing.TB, bucket objectstore.Bucket) *Cluster {
	c := &Cluster{T: t, State: state.New(), Logs: map[state.PartitionID][]*written{}, sequences: map[sequenceKey]int32{}}
	if bucket == nil {
		c.memory = newMemoryBucket(c.now)
		bucket = c.memory
	}
	c.Bucket = objectstore.NewFaulty(bucket)
	c.GoOnFrom(c.State)
	c.clockMs.Store(time.Now().UnixMilli())
	rig.Must(t, c.Nameplate().CreateNameplate(t.Context(), metadata.Nameplate{Format: 1, ClusterID: "test", Incarnation: 1}))
	c.Front = c.Join()
	return c
}

// GoOnFrom replaces the journal by a checkpoint.
func (c *Cluster) GoOnFrom(s *state.State) {
	c.State, c.recent, c.inBucket = s, state.StretchAt(s), new(metadata.Watermark)
	c.luggage = map[state.LuggageKey][]byte{}
}

func (c *Cluster) Nameplate() backup.Nameplate {
	return backup.Nameplate{Bucket: c.Bucket, URL: "test"}
}
func (c *Cluster) NowMs() int64            { return c.clockMs.Load() }
func (c *Cluster) now() time.Time          { return time.UnixMilli(c.NowMs()) }
func (c *Cluster) Advance(d time.Duration) { c.clockMs.Add(d.Milliseconds()) }

func (c *Cluster) Snapshot(context.Context) (*state.State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return state.Restore(c.State.Checkpoint())
}

func (c *Cluster) Checkpoint(context.Context) (state.Summary, []byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.State.Summary(), c.State.Checkpoint(), nil
}

// Agent believes that it holds every lease, or those that it was last dealt, whatever the others do.
type Agent struct {
	*Cluster
	*compaction.Worker
	Config                  compaction.Config
	Writer, Number, counter uint64
	turn, among             int
	lastObject              uint64
	unfinished              []uint64
	Halted                  error
	// OnWrite is called before each write to the bucket or the journal, and may spoil it.
	OnWrite func() objectstore.Fault
}

// Join starts an agent, with any changes to its pace.
func (c *Cluster) Join(adjust ...func(*compaction.Config)) *Agent {
	c.writers++
	a := &Agent{Cluster: c, Writer: c.writers, OnWrite: func() objectstore.Fault { return objectstore.Fault{} }}
	rig.Must(c.T, a.AppendAll(c.T.Context(), &state.EndSessions{})[0].Err)
	a.Number = c.State.Count
	own := objectstore.NewFaulty(c.Bucket)
	own.Inject(func(r objectstore.Request) objectstore.Fault {
		if r.Operation == objectstore.OpPut || r.Operation == objectstore.OpDelete {
			return a.OnWrite()
		}
		return objectstore.Fault{}
	})
	a.Config = compaction.AgentConfig()
	a.Config.MergeAge = time.Minute // the step in which these tests count
	a.Config.JobsAtOnce, a.Config.Now = 1, c.now
	for _, change := range adjust {
		change(&a.Config)
	}
	a.Worker = compaction.New(a, own, a.Config)
	return a
}

// Deal hands the slots out in turn, as real agents do. One that is left out keeps believing in its old ones.
func Deal(agents ...*Agent) {
	for i, a := range agents {
		a.turn, a.among = i, len(agents)
	}
}

// Finalize raises the cluster, which starts at the first format, to the newest.
func (c *Cluster) Finalize() { c.Apply(&state.RaiseFormat{To: format.Newest}) }

// Expel ends an agent's session, as the loss of its lease does.
func (c *Cluster) Expel(a *Agent) { c.Apply(&state.EndSessions{Writers: []uint64{a.Writer}}) }

// Apply applies a command that must succeed.
func (c *Cluster) Apply(command state.Command) state.Result {
	c.T.Helper()
	outcome := c.Front.AppendAll(c.T.Context(), command)[0]
	if outcome.Err != nil || outcome.Refusal != "" {
		c.T.Fatalf("%T: %+v", command, outcome)
	}
	return outcome.Result
}

func (a *Agent) View(read func(*state.State)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	read(a.State)
}

func (a *Agent) Walk(read func(*state.State, func())) {
	a.View(func(s *state.State) { read(s, func() {}) })
}

func (a *Agent) Holds(slot int) bool           { return a.among == 0 || slot%a.among == a.turn }
func (a *Agent) Barrier(context.Context) error { return nil }
func (a *Agent) Halt(reason error)             { a.Halted = reason }

// PlaceAgo gives garbage no grace, so that only the backup stands between it and its deletion.
func (a *Agent) PlaceAgo(age time.Duration) uint64 {
	if a.InGrace && age > a.Config.GarbageGrace {
		return 0
	}
	return a.State.Count
}

func (a *Agent) NewObject(_ context.Context, kind state.ObjectKind) (state.ObjectID, func(), error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastObject++
	counter := a.lastObject
	a.unfinished = append(a.unfinished, counter)
	return state.ObjectID{Kind: kind, Incarnation: a.State.Incarnation, Session: a.Number, Counter: counter}, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unfinished = slices.DeleteFunc(a.unfinished, func(c uint64) bool { return c == counter })
	}, nil
}

func (a *Agent) AppendAll(_ context.Context, commands ...state.Command) (outcomes []metadata.Outcome) {
	for _, command := range commands {
		outcomes = append(outcomes, a.AppendOne(command))
	}
	return outcomes
}

func (a *Agent) AppendOne(command state.Command) metadata.Outcome { return a.appendWith(command, nil) }

func (a *Agent) appendWith(command state.Command, luggage []byte) metadata.Outcome {
	const keptEntries = 200
	fault := a.OnWrite()
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := state.Allows(a.State.Format, command); err != nil {
		panic(err)
	}
	if fault.Fail || a.counter > 0 && a.State.Sessions[a.Writer] == nil {
		return metadata.Outcome{Err: metadata.ErrNotAppended}
	}
	if a.counter++; luggage != nil {
		a.luggage[state.LuggageKey{Writer: a.Writer, Counter: a.counter}] = luggage
	}
	floor := slices.Min(append(slices.Clone(a.unfinished), a.lastObject+1))
	header := state.Header{Format: max(a.State.Format, state.FormatOf(command)), Writer: a.Writer, Counter: a.counter, Floor: floor, TimeMs: a.NowMs()}
	header.View.InBucket, _ = a.inBucket.Place()
	raw := state.EncodeEntry(header, state.EncodeCommand(command))
	entry, err := state.DecodeEntry(raw)
	if a.ChecksFrozen {
		defer a.checkFrozen(a.State.Checkpoint(), a.State.Freeze())
	}
	results, applyErr := a.State.Apply(entry)
	if err := errors.Join(err, applyErr); err != nil {
		panic(err)
	}
	if a.recent.Add(raw, a.State); len(a.recent.Entries) > keptEntries {
		a.recent, _ = a.recent.From(a.recent.After + 1)
	}
	if fault.LandAndFail {
		return metadata.Outcome{Err: metadata.ErrOutcomeUnknown}
	}
	return metadata.Outcome{Result: results[0]}
}

func (c *Cluster) checkFrozen(before []byte, frozen *state.Frozen) {
	defer frozen.Thaw()
	if !bytes.Equal(before, frozen.Encode(func() {}, func(work func()) { work() })) {
		c.T.Errorf("entry %d changed a checkpoint that was frozen before it", c.State.Count)
	}
}

func (a *Agent) EntriesAfter(place uint64) (state.Stretch, bool) {
	stretch, ok := a.recent.From(place)
	return stretch.Clone(), ok
}

func (a *Agent) InBucket() *metadata.Watermark            { return a.inBucket }
func (a *Agent) BackedUp(_ context.Context, place uint64) { a.inBucket.Raise(place) }

func (a *Agent) Count() (count uint64) {
	a.View(func(s *state.State) { count = s.Count })
	return count
}

func (a *Agent) Format() (v format.Version) {
	a.View(func(s *state.State) { v = s.Format })
	return v
}

func (a *Agent) Provenance(ctx context.Context, id state.ObjectID) (from *state.Provenance) {
	var flushes []state.RestingFlush
	a.View(func(s *state.State) {
		inBucket, _ := a.inBucket.Place()
		from, flushes = s.Provenance(id, a.recent, inBucket)
	})
	if len(flushes) > 0 {
		luggage, _ := a.ReadLuggage(ctx, flushes)
		from.Load(flushes, luggage)
	}
	return from
}

func (a *Agent) Steps() []func(context.Context) error {
	return []func(context.Context) error{a.Merge, a.Seal, a.RewriteSegments, a.Expire, a.Index, a.Backup.Write, a.Collect, a.Recheck}
}

// Take takes steps that must succeed.
func (a *Agent) Take(steps ...func(context.Context) error) {
	a.T.Helper()
	for _, step := range steps {
		if err := step(a.T.Context()); !errors.Is(err, compaction.ErrOvertaken) {
			rig.Must(a.T, err)
		}
	}
}

// Settle does every step until none changes the state.
func (a *Agent) Settle() {
	a.T.Helper()
	for count, rounds := uint64(0), 0; count != a.State.Count; rounds++ {
		if count = a.State.Count; rounds == 30 {
			a.T.Fatal("upkeep never comes to rest")
		}
		a.Take(a.Steps()...)
	}
}

// Names lists the bucket under prefixes.
func (c *Cluster) Names(prefixes ...string) (names []string) {
	for _, prefix := range prefixes {
		for object, err := range objectstore.List(c.T.Context(), c.Bucket, prefix, "") {
			rig.Must(c.T, err)
			names = append(names, object.Name)
		}
	}
	return names
}

// Kinds returns the kind of object of each of a partition's extents, and zero for a marker.
func (c *Cluster) Kinds(id state.PartitionID) (kinds []state.ObjectKind) {
	for _, e := range c.State.Partition(id).Extents {
		kinds = append(kinds, e.Object.Kind)
	}
	return kinds
}

// emptyEtcd hands on the state that a recovery installs.
type emptyEtcd func(*state.State)

func (emptyEtcd) Nameplate(context.Context) (metadata.Nameplate, error) {
	return metadata.Nameplate{}, metadata.ErrEtcdEmpty
}

func (install emptyEtcd) Install(_ context.Context, _ string, recovered *state.State) error {
	s, err := state.Restore(recovered.Checkpoint())
	if err == nil {
		install(s)
	}
	return err
}

func (c *Cluster) recoverFrom(bucket objectstore.Bucket, install emptyEtcd) (backup.Report, error) {
	return backup.Recover(c.T.Context(), install, backup.Nameplate{Bucket: bucket, URL: "test"}, backup.RecoverOptions{QuietPeriod: time.Nanosecond, NoAgents: true})
}

// TryRecover loses the journal, and goes on with what recovery makes of the bucket.
func (c *Cluster) TryRecover() (backup.Report, error) {
	return c.recoverFrom(c.Bucket, func(s *state.State) {
		c.GoOnFrom(s)
		c.inBucket.Raise(s.Count)
		c.Front = c.Join()
	})
}

// Recover is a TryRecover that must succeed.
func (c *Cluster) Recover() backup.Report {
	c.T.Helper()
	report, err := c.TryRecover()
	rig.Must(c.T, err)
	return report
}

// Skip leaves a gap at a partition's end, as a recovery may. It ends every session.
func (c *Cluster) Skip(id state.PartitionID, offsets int64) {
	recovery := c.State.BeginRecovery(c.State.Incarnation, c.NowMs())
	recovery.Skip(id, c.State.Partition(id).End+offsets)
	recovery.Finish()
	c.GoOnFrom(c.State)
	c.Front = c.Join()
}

// DuringNextWrite stalls an agent at its next write for as long as meanwhile takes.
func (a *Agent) DuringNextWrite(meanwhile func()) {
	normal := a.OnWrite
	a.OnWrite = func() objectstore.Fault {
		a.OnWrite = normal
		meanwhile()
		return objectstore.Fault{}
	}
}

// Ask is Apply for a command with an answer.
func Ask[T any](c *Cluster, command state.Asking[T]) T { return command.Answer(c.Apply(command)) }
