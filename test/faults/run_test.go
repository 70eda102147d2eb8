//go:build faults

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

const (
	inputTopic   = "input"
	plainTopic   = "plain"
	keyedTopic   = "keyed"
	trimmedTopic = "trimmed"
	// endMark is the key of the last record in each partition.
	endMark = "end"
	// shownPerKind bounds the violations that a failure prints.
	shownPerKind = 5
)

func allTopics() []string {
	topics := []string{inputTopic, plainTopic, keyedTopic, trimmedTopic}
	for _, d := range dialects() {
		topics = append(topics, outputTopic(d))
	}
	return topics
}

func TestMain(m *testing.M) {
	if args := os.Getenv(applicationVariable); args != "" {
		application(strings.Fields(args))
	}
	m.Run()
}

func TestFaults(t *testing.T) {
	number := func(text string) uint64 {
		n, err := strconv.ParseUint(text, 10, 32)
		rig.Must(t, err)
		return n
	}
	first, last, _ := strings.Cut(cmp.Or(os.Getenv("FAULTS_SEEDS"), "1-2"), "-")
	length := time.Duration(number(cmp.Or(os.Getenv("FAULTS_SECONDS"), "72"))) * time.Second
	for seed := number(first); seed <= number(cmp.Or(last, first)); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runSeed(t, seed, length) })
	}
}

// run is one seed's cluster, clients and history.
type run struct {
	*cluster
	recorder
	seed uint64
	apps [][]*rig.Process
	// queueNames holds the share group's topics, by id.
	queueNames map[[16]byte]string
	schemas    registrations
}

// crew is goroutines that stop together.
type crew struct {
	ctx  context.Context
	stop func()
	all  sync.WaitGroup
}

func newCrew(t *testing.T) *crew {
	ctx, cancel := context.WithCancel(context.Background())
	c := &crew{ctx: ctx}
	c.stop = func() { cancel(); c.all.Wait() }
	t.Cleanup(c.stop)
	return c
}

func (c *crew) start(work func(context.Context)) { c.all.Go(func() { work(c.ctx) }) }

func runSeed(t *testing.T, seed uint64, length time.Duration) {
	r := &run{cluster: startCluster(t), seed: seed}
	r.began, r.sentAt, r.waiting, r.unmarked = time.Now(), map[string]time.Duration{}, map[string]bool{}, map[string]bool{}
	r.history = History{
		Transactions: map[string]Outcome{}, Compacted: map[string]bool{keyedTopic: true}, Starts: map[string]int64{},
		Pipelines: map[string]string{}, Subscriptions: map[string][]string{}, Recoveries: map[string]time.Duration{}, Slow: map[string][]Span{},
	}
	t.Cleanup(r.keepEvidence)
	client, drop := connect(r.addrs())
	defer drop()
	admin := kadm.NewClient(client)
	r.createTopics(admin)
	r.createQueues(admin, client)
	checkTable := r.watchTable()
	writers, readers := r.startClients()
	workers := newCrew(t)
	r.startWorkers(workers)

	steps := plan(seed, length)
	r.inflict(steps)
	for i, m := range r.members {
		if !m.Running() { // or else every record would be reported lost
			t.Fatalf("etcd member %d has ended with code %d, which no fault explains", i, m.Wait())
		}
	}
	slowest := r.awaitRecovery()
	writers.stop()
	if err := r.finish(admin); err != nil {
		t.Error(err)
	}
	readers.stop()
	if err := r.finishQueues(); err != nil {
		t.Error(err)
	}
	workers.stop()
	r.checkSchemas()
	checkTable()

	shown := map[Kind]int{}
	for _, v := range Check(&r.history) {
		if shown[v.Kind]++; shown[v.Kind] <= shownPerKind {
			t.Error(v)
		}
	}
	if t.Failed() {
		t.Fatalf("violations: %v", shown)
	}
	r.awaitUpkeep()
	sends, transactions := map[Outcome]int{}, map[Outcome]int{}
	for _, s := range r.history.Sends {
		sends[s.Outcome]++
	}
	for _, outcome := range r.history.Transactions {
		transactions[outcome]++
	}
	var commits int
	for _, process := range slices.Concat(r.apps...) {
		commits += strings.Count(process.Log(), "committed true")
	}
	t.Logf("%d faults, %d losses of etcd with %d gaps; sends %v; transactions %v, and %d commits by pipelines; %d reads; %d offsets seen; %d deliveries and %d dead letters; all clients back in %v. %s",
		len(steps), len(r.history.Losses), len(r.history.Gaps), sends, transactions, commits, len(r.history.Reads), len(r.history.Sightings), len(r.history.Deliveries), len(r.history.Letters), slowest.Round(100*time.Millisecond), r.verify())
}

func (r *run) createTopics(admin *kadm.Client) {
	rig.Eventually(r.t, "a grace that ends within the run", func() error {
		altered, err := kadm.FirstE(admin.AlterBrokerConfigs(r.t.Context(), []kadm.AlterConfig{{Name: state.UndoSetting, Value: new("5000")}}))
		return errors.Join(err, altered.Err)
	})
	for _, topic := range allTopics() {
		// Retention is the default week, which a wrong clock would take to be over.
		configs := map[string]*string{"segment.ms": new("10000")}
		switch topic {
		case plainTopic:
			configs["message.timestamp.type"] = new("LogAppendTime")
			configs["millrace.table"], configs["millrace.table.commit.ms"] = new("raw"), new("1000")
		case keyedTopic:
			configs["cleanup.policy"], configs["delete.retention.ms"], configs["min.cleanable.dirty.ratio"] = new("compact"), new("3000"), new("0.01")
			configs["segment.ms"] = new("4000")
		case trimmedTopic:
			configs["retention.bytes"] = new("50000")
		case inputTopic:
			configs["segment.ms"] = new("30000") // so that packs live long enough to be merged and rewritten
		}
		rig.Eventually(r.t, "topic "+topic, func() error {
			_, err := admin.CreateTopic(r.t.Context(), partitionsPerTopic, 1, configs, topic)
			if errors.Is(err, kerr.TopicAlreadyExists) {
				return nil
			}
			return err
		})
	}
}

func (r *run) startClients() (writers, readers *crew) {
	writers, readers = newCrew(r.t), newCrew(r.t)
	subscribe := func(reader string, topics ...string) []string {
		r.history.Subscriptions[reader] = topics
		r.expect(reader, partitionsOf(topics...))
		r.locked(func() {
			for _, p := range partitionsOf(topics...) {
				r.unmarked[on(reader, p)] = true
			}
		})
		return topics
	}
	var groups []string
	for _, d := range dialects() {
		group := "group-" + d.name
		groups, r.history.Pipelines[outputTopic(d)] = append(groups, group, pipelineGroup(d)), inputTopic
		topics := subscribe(group, plainTopic, keyedTopic)
		for i := range 2 {
			writers.start(func(ctx context.Context) { r.transact(ctx, d, i) })
			readers.start(func(ctx context.Context) { r.consumeInGroup(ctx, group, d, topics) })
		}
		writers.start(func(ctx context.Context) { r.produceIdempotently(ctx, d) })
		r.startPipeline(d)
	}
	// This reader's recovery on the output topics is that of the pipelines.
	everything := subscribe("committed", allTopics()...)
	readers.start(func(ctx context.Context) { r.follow(ctx, "committed", true, everything...) })
	dirty := subscribe("uncommitted", plainTopic, keyedTopic)
	readers.start(func(ctx context.Context) { r.follow(ctx, "uncommitted", false, dirty...) })
	stored := subscribe("own offsets", inputTopic, plainTopic, keyedTopic)
	readers.start(func(ctx context.Context) { r.keepOwnOffsets(ctx, "own offsets", stored...) })
	readers.start(r.reread)
	writers.start(r.varyQuickness)
	for i, a := range r.agents {
		writers.start(func(ctx context.Context) { r.produceOnce(ctx, i) })
		writers.start(func(ctx context.Context) { r.registerSchemas(ctx, i) })
		readers.start(func(ctx context.Context) { r.watchOffsets(ctx, i, groups) })
		readers.start(func(ctx context.Context) {
			for rest(ctx, tick) {
				r.revive(a)
			}
		})
	}
	return writers, readers
}

func (r *run) healed() (healed bool) {
	r.locked(func() { healed = r.healedAt > 0 })
	return healed
}

// awaitRecovery waits until every client has been served on every partition, and returns how long that took.
func (r *run) awaitRecovery() (took time.Duration) {
	r.note("HEALED")
	r.locked(func() { r.healedAt = r.now() })
	for waiting := 1; waiting > 0 && took < 2*RecoveryLimit; time.Sleep(100 * time.Millisecond) {
		r.locked(func() {
			took, waiting = r.now()-r.healedAt, len(r.waiting)
			for client := range r.waiting {
				r.history.Recoveries[client] = took
			}
		})
	}
	return took
}

// finish ends each partition with a mark, waits for the readers to get there, and reads the final logs.
func (r *run) finish(admin *kadm.Client) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*RecoveryLimit)
	defer cancel()
	client, drop := connect(r.addrs())
	defer drop()
	s := r.source("marks")
	for _, p := range partitionsOf(inputTopic, plainTopic, keyedTopic, trimmedTopic) {
		record := s.next(p)
		record.Key, record.Value = []byte(endMark), []byte(endMark)
		r.produce(ctx, client, s.name, "", record, func(error) {})
	}
	var late []string
	for waiting := true; waiting && rest(ctx, tick); waiting = len(late) > 0 {
		r.locked(func() { late = slices.Sorted(maps.Keys(r.unmarked)) })
	}
	var failure error
	if len(late) > 0 {
		failure = fmt.Errorf("these never reached the end: %v", late)
		ctx, cancel = context.WithTimeout(r.t.Context(), RecoveryLimit)
		defer cancel()
	}
	// Compaction may change a log under a reader, so read until two readings agree.
	var logs, before map[Partition][]Record
	for err := error(nil); logs == nil || !maps.EqualFunc(logs, before, slices.Equal); {
		before = logs
		if logs, err = r.readToMarks(ctx); err != nil {
			failure = errors.Join(failure, err)
			break
		}
	}
	r.history.Final = slices.Concat(slices.Collect(maps.Values(logs))...)
	starts, err := admin.ListStartOffsets(r.t.Context(), trimmedTopic)
	starts.Each(func(o kadm.ListedOffset) { r.history.Starts[Partition{o.Topic, o.Partition}.String()] = o.Offset })
	return errors.Join(failure, err, starts.Error())
}

// keepEvidence saves a run's history and logs where they outlive the test.
func (r *run) keepEvidence() {
	if !r.t.Failed() && os.Getenv("FAULTS_KEEP") == "" {
		return
	}
	dir, err := os.MkdirTemp("", fmt.Sprintf("millrace-faults-%d-", r.seed))
	rig.Must(r.t, err)
	files := map[string]string{}
	r.locked(func() {
		history, _ := json.Marshal(r.history)
		files["history.json"], files["events.log"] = string(history), r.notes.String()
	})
	for name, process := range r.logs {
		files[name+".log"] = process.Log()
	}
	for name, text := range files {
		rig.Must(r.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	r.t.Logf("The history and logs of seed %d are in %s. Run it again with: FAULTS_SEEDS=%[1]d make test-faults", r.seed, dir)
}
