package compaction

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// These tests run the real state machine and the real formats. In place of etcd and the clock they
// have a journal in memory, so that they can stop an agent at any one write and let days pass. The
// same steps run on real etcd in test/storage.

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, want, got any) {
	t.Helper()
	if !cmp.Equal(want, got) {
		t.Fatalf("(-want +got)\n%.3000s", cmp.Diff(want, got))
	}
}

type cluster struct {
	t       testing.TB
	bucket  *objectstore.Faulty
	clockMs atomic.Int64

	mu      sync.Mutex
	s       *state.State
	entries [][]byte // the newest ones
	writers uint64

	// front is the agent that clients talk to, and logs holds what it has acknowledged.
	front     *agent
	logs      map[state.PartitionID][]*written
	serial    int
	sequences map[sequenceKey]int32
}

func newCluster(t testing.TB) *cluster { return newClusterOn(t, nil) }

func directoryBucket(t testing.TB) objectstore.Bucket {
	bucket, err := objectstore.Open(t.Context(), "file://"+t.TempDir(), objectstore.Options{})
	must(t, err)
	return bucket
}

// newClusterOn keeps the objects in memory if bucket is nil.
func newClusterOn(t testing.TB, bucket objectstore.Bucket) *cluster {
	c := &cluster{t: t, s: state.New(), logs: map[state.PartitionID][]*written{}, sequences: map[sequenceKey]int32{}}
	if bucket == nil {
		bucket = newMemoryBucket(c.now)
	}
	c.bucket = objectstore.NewFaulty(bucket)
	c.clockMs.Store(time.Now().UnixMilli())
	must(t, c.home().CreateNameplate(t.Context(), metadata.Nameplate{Format: 1, ClusterID: "test", Incarnation: 1}))
	c.front = c.join()
	return c
}

func (c *cluster) home() Home              { return Home{c.bucket, "test"} }
func (c *cluster) now() time.Time          { return time.UnixMilli(c.clockMs.Load()) }
func (c *cluster) advance(d time.Duration) { c.clockMs.Add(d.Milliseconds()) }

func (c *cluster) Snapshot(context.Context) (*state.State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return state.Restore(c.s.Checkpoint())
}

// agent believes that it holds every lease, whatever the others do.
type agent struct {
	*cluster
	*Worker
	writer, number, counter uint64
	lastObject              uint64
	unfinished              []uint64
	halted                  error
	// onWrite is called before each write to the bucket or the journal, and may spoil it.
	onWrite func() objectstore.Fault
}

func (c *cluster) join() *agent {
	c.writers++
	a := &agent{cluster: c, writer: c.writers, onWrite: func() objectstore.Fault { return objectstore.Fault{} }}
	must(c.t, a.AppendAll(c.t.Context(), &state.EndSessions{})[0].Err)
	a.number = c.s.Count
	own := objectstore.NewFaulty(c.bucket)
	own.Inject(func(r objectstore.Request) objectstore.Fault {
		if r.Operation == objectstore.OpPut || r.Operation == objectstore.OpDelete {
			return a.onWrite()
		}
		return objectstore.Fault{}
	})
	a.Worker = newWorker(a, own, AgentConfig(), c.now)
	a.config.MergeAge = time.Minute // the step in which these tests count
	a.jobsAtOnce = 1
	return a
}

// expel ends an agent's session, as the loss of its lease does.
func (c *cluster) expel(a *agent) { c.do(&state.EndSessions{Writers: []uint64{a.writer}}) }

// do applies a command that must succeed.
func (c *cluster) do(command state.Command) state.Result {
	c.t.Helper()
	outcome := c.front.AppendAll(c.t.Context(), command)[0]
	if outcome.Err != nil || outcome.Refusal != 0 {
		c.t.Fatalf("%T: %+v", command, outcome)
	}
	return outcome.Result
}

func (a *agent) View(read func(*state.State)) {
	a.cluster.mu.Lock()
	defer a.cluster.mu.Unlock()
	read(a.s)
}

func (a *agent) Holds(int) bool                { return true }
func (a *agent) Barrier(context.Context) error { return nil }
func (a *agent) Halt(reason error)             { a.halted = reason }

// PlaceAgo gives no grace, so that only the backup stands between garbage and its deletion.
func (a *agent) PlaceAgo(time.Duration) uint64 { return a.s.Count }

func (a *agent) NewObject(_ context.Context, kind state.ObjectKind) (state.ObjectID, func(), error) {
	a.lastObject++
	counter := a.lastObject
	a.unfinished = append(a.unfinished, counter)
	return state.ObjectID{Kind: kind, Incarnation: a.s.Incarnation, Session: a.number, Counter: counter}, func() {
		a.unfinished = slices.DeleteFunc(a.unfinished, func(c uint64) bool { return c == counter })
	}, nil
}

func (a *agent) AppendAll(_ context.Context, commands ...state.Command) (outcomes []metadata.Outcome) {
	for _, command := range commands {
		outcomes = append(outcomes, a.appendOne(command))
	}
	return outcomes
}

func (a *agent) appendOne(command state.Command) metadata.Outcome {
	const keptEntries = 200
	fault := a.onWrite()
	a.cluster.mu.Lock()
	defer a.cluster.mu.Unlock()
	if fault.Fail || a.counter > 0 && a.s.Sessions[a.writer] == nil {
		return metadata.Outcome{Err: metadata.ErrNotAppended}
	}
	a.counter++
	floor := slices.Min(append(slices.Clone(a.unfinished), a.lastObject+1))
	raw := state.EncodeEntry(state.Header{Writer: a.writer, Counter: a.counter, Floor: floor, TimeMs: a.clockMs.Load()}, state.EncodeCommand(command))
	entry, err := state.DecodeEntry(raw)
	results, applyErr := a.s.Apply(entry)
	if err := errors.Join(err, applyErr); err != nil {
		panic(err)
	}
	if a.entries = append(a.entries, raw); len(a.entries) > keptEntries {
		a.entries = a.entries[1:]
	}
	if fault.LandAndFail {
		return metadata.Outcome{Err: metadata.ErrOutcomeUnknown}
	}
	return metadata.Outcome{Result: results[0]}
}

func (a *agent) EntriesAfter(place uint64) ([][]byte, bool) {
	if wanted := int(a.s.Count - place); wanted <= len(a.entries) {
		return slices.Clone(a.entries[len(a.entries)-wanted:]), true
	}
	return nil, false
}

func (a *agent) steps() []func(context.Context) error {
	return []func(context.Context) error{a.merge, a.seal, a.rewriteSegments, a.expire, a.backUp, a.collect}
}

// run does steps that must succeed.
func (a *agent) run(steps ...func(context.Context) error) {
	a.t.Helper()
	for _, step := range steps {
		if err := step(a.t.Context()); !errors.Is(err, errOvertaken) {
			must(a.t, err)
		}
	}
}

// settle does every step until none changes the state.
func (a *agent) settle() {
	a.t.Helper()
	for count, rounds := uint64(0), 0; count != a.s.Count; rounds++ {
		if count = a.s.Count; rounds == 30 {
			a.t.Fatal("upkeep never comes to rest")
		}
		a.run(a.steps()...)
	}
}

// names lists the bucket under prefixes.
func (c *cluster) names(prefixes ...string) (names []string) {
	for _, prefix := range prefixes {
		for object, err := range objectstore.List(c.t.Context(), c.bucket, prefix, "") {
			must(c.t, err)
			names = append(names, object.Name)
		}
	}
	return names
}

// kinds returns the kind of object of each of a partition's extents, and zero for a marker.
func (c *cluster) kinds(id state.PartitionID) (kinds []state.ObjectKind) {
	for _, e := range c.s.Partition(id).Extents {
		kinds = append(kinds, e.Object.Kind)
	}
	return kinds
}

// emptyEtcd is a Target that takes over the cluster.
type emptyEtcd struct{ *cluster }

func (emptyEtcd) Nameplate(context.Context) (metadata.Nameplate, error) {
	return metadata.Nameplate{}, metadata.ErrEtcdEmpty
}

func (e emptyEtcd) Install(_ context.Context, _ string, recovered *state.State) (err error) {
	e.entries = nil
	if e.s, err = state.Restore(recovered.Checkpoint()); err == nil {
		e.front = e.join()
	}
	return err
}

func (c *cluster) recover() Report {
	c.t.Helper()
	report, err := Recover(c.t.Context(), emptyEtcd{c}, c.home(), RecoverOptions{QuietPeriod: time.Nanosecond})
	must(c.t, err)
	return report
}
