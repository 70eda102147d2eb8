package migrate

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the tests mostly wait
	os.Exit(m.Run())
}

// site is a Millrace in this process, with a client.
type site struct {
	*testing.T
	config agent.Config
	agent  *agent.Agent
	bucket *objectstore.Faulty
	// login is the SDK's, and as the same for franz-go.
	login  []sdk.Option
	as     []kgo.Opt
	client *kgo.Client
	admin  *kadm.Client
}

func newSite(t *testing.T, adjust ...func(*site)) *site {
	s := &site{T: t, config: agent.DevConfig(t.TempDir())}
	s.config.Listen, s.config.HTTP = []string{rig.FreeAddr(t)}, rig.FreeAddr(t)
	s.config.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket {
		s.bucket = objectstore.NewFaulty(b)
		return s.bucket
	}
	for _, a := range adjust {
		a(s)
	}
	s.start()
	t.Cleanup(func() { _ = s.agent.Close() })
	return s
}

func (s *site) start() {
	var err error
	s.agent, err = agent.Start(s.Context(), s.config)
	rig.Must(s, err)
	s.client = s.connect()
	s.admin = kadm.NewClient(s.client)
}

func (s *site) connect(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(append([]kgo.Opt{
		kgo.SeedBrokers(s.agent.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10 * time.Millisecond),
	}, s.as...), options...)...)
	rig.Must(s, err)
	s.Cleanup(client.Close)
	return client
}

func (s *site) create(topic string, partitions int32, settings ...string) {
	s.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := s.admin.CreateTopic(rig.Patiently(s), partitions, 1, configs, topic)
	rig.Must(s, err)
}

func (s *site) delete(topic string) {
	_, err := s.admin.DeleteTopic(rig.Patiently(s), topic)
	rig.Must(s, err)
	s.client.PurgeTopicsFromClient(topic)
}

// numbered returns records with five keys in turn.
func numbered(topic string, partition int32, from, to int) (records []*kgo.Record) {
	for i := from; i < to; i++ {
		records = append(records, &kgo.Record{
			Topic: topic, Partition: partition, Key: fmt.Append(nil, i%5), Value: fmt.Append(nil, i), Headers: []kgo.RecordHeader{{Key: "n", Value: []byte{byte(i)}}},
		})
	}
	return records
}

func (s *site) write(records ...*kgo.Record) {
	s.Helper()
	rig.Must(s, s.client.ProduceSync(rig.Patiently(s), records...).FirstErr())
}

// begin leaves a transaction open, and returns what ends it.
func (s *site) begin(id string, records ...*kgo.Record) (end func(kgo.TransactionEndTry)) {
	producer := s.connect(kgo.TransactionalID(id), kgo.TransactionTimeout(rig.Patience))
	rig.Must(s, producer.BeginTransaction())
	rig.Must(s, producer.ProduceSync(rig.Patiently(s), records...).FirstErr())
	return func(how kgo.TransactionEndTry) { rig.Must(s, producer.EndTransaction(rig.Patiently(s), how)) }
}

func at(topic string, offset int64) (offsets kadm.Offsets) {
	offsets.AddOffset(topic, 0, offset, 7)
	return offsets
}

func (s *site) trim(topic string, before int64) {
	trimmed, err := s.admin.DeleteRecords(rig.Patiently(s), at(topic, before))
	rig.Must(s, err)
	rig.Must(s, trimmed.Error())
}

func (s *site) commit(group, topic string, offset int64) {
	rig.Must(s, s.admin.CommitAllOffsets(rig.Patiently(s), group, at(topic, offset)))
}

func (s *site) committed(group, topic string) kadm.Offset {
	offsets, _ := s.admin.FetchOffsets(rig.Patiently(s), group)
	return offsets[topic][0].Offset
}

func (s *site) settings(topic string) map[string]string {
	described, err := kadm.FirstE(s.admin.DescribeTopicConfigs(rig.Patiently(s), topic))
	rig.Must(s, err)
	own := map[string]string{}
	for _, config := range described.Configs {
		if isOwn(config) {
			own[config.Key] = config.MaybeValue()
		}
	}
	return own
}

// contents is one partition as a read_committed consumer finds it.
type contents struct {
	Start, End int64
	Records    []string
}

func (s *site) bounds(topic string, partition int32) contents {
	first, _ := s.admin.ListStartOffsets(rig.Patiently(s), topic)
	last, _ := s.admin.ListCommittedOffsets(rig.Patiently(s), topic)
	return contents{Start: first[topic][partition].Offset, End: last[topic][partition].Offset}
}

// read goes by fetches of its own, since a consumer cannot tell when it has passed a last gap.
func (s *site) read(topic string, partition int32) contents {
	s.Helper()
	c := s.bounds(topic, partition)
	m := &Migration{}
	var err error
	m.here, err = connect(s.Context(), "", "", s.options())
	rig.Must(s, err)
	defer m.here.close()
	sides, err := m.here.topics(s.Context(), m.selects, topic)
	rig.Must(s, err)
	r := reader{cursor: cursor{topic: topic, id: sides[topic].id, index: partition, epoch: -1, next: c.Start}, m: m, in: m.here, leader: sides[topic].logs[0].leader, until: c.End, maxBytes: 1 << 20}
	for ; ; r.take() {
		next, err := r.peek(rig.Patiently(s))
		if rig.Must(s, err); next == nil {
			return c
		}
		c.Records = append(c.Records, fmt.Sprintf("%d %d/%d %q=%.20q %v", next.Offset, next.Timestamp.UnixMilli(), next.Attrs.TimestampType(), next.Key, next.Value, next.Headers))
	}
}

func (s *site) options() []sdk.Option {
	return append([]sdk.Option{sdk.Brokers(s.agent.Addr())}, s.login...)
}

// move is a migration between two sites.
type move struct {
	*testing.T
	from, to *site
	config   Config
	// release, if set, is the Kafka whose request versions the source is asked in.
	release *kversion.Versions
	mu      sync.Mutex
	notes   string
}

func newMove(t *testing.T, adjust ...func(*site)) *move {
	t.Parallel()
	return &move{T: t, from: newSite(t, adjust...), to: newSite(t, adjust...)}
}

// connect is what each run of a command does.
func (m *move) connect() *Migration {
	config := m.config
	config.Source, config.Here, config.Note = m.from.options(), m.to.options(), func(text string) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.notes += text + "\n"
	}
	migration, err := Connect(rig.Patiently(m), config)
	rig.Must(m, err)
	m.Cleanup(migration.Close)
	if s := migration.source; m.release != nil {
		s.bulk.Close()
		s.client, s.bulk = m.from.connect(kgo.MaxVersions(m.release)), m.from.connect(kgo.MaxVersions(m.release))
		s.admin = kadm.NewClient(s.client)
	}
	return migration
}

func (m *move) awaitNote(part string) {
	m.Helper()
	rig.Eventually(m, "a note", func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return has(m.notes, part)
	})
}

func has(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("%q lacks %q", text, part)
	}
	return nil
}

func unwatched(func() Progress) {}

func (m *move) tryCopy() []Failure {
	m.Helper()
	failures, err := m.connect().Copy(rig.Patiently(m), true, unwatched)
	rig.Must(m, err)
	return failures
}

func (m *move) copy() {
	m.Helper()
	rig.Same(m, []Failure{}, m.tryCopy())
}

// follow copies until the test ends, or stop is called.
func (m *move) follow() (stop func()) {
	ctx, cancel := context.WithCancel(m.Context())
	var running sync.WaitGroup
	migration := m.connect()
	running.Go(func() { _, _ = migration.Copy(ctx, false, unwatched) })
	stop = func() { cancel(); running.Wait() }
	m.Cleanup(stop)
	return stop
}

func (m *move) finish() Outcome {
	m.Helper()
	outcome, err := m.connect().Finish(rig.Patiently(m), time.Millisecond, func([]string) error { return nil }, unwatched)
	rig.Must(m, err)
	return outcome
}

// verify returns the problems.
func (m *move) verify() (problems string) {
	m.Helper()
	results, err := m.connect().Verify(rig.Patiently(m), func(func() (int64, int64)) {})
	rig.Must(m, err)
	for _, r := range results {
		problems += r.Problem
	}
	return problems
}

func (m *move) same(topic string, partitions int32) {
	m.Helper()
	for partition := range partitions {
		rig.Eventually(m, "the copy's bounds", func() error { return rig.Differs(m.from.bounds(topic, partition), m.to.bounds(topic, partition)) })
		rig.Same(m, m.from.read(topic, partition), m.to.read(topic, partition))
	}
}

// holdOffset leaves an offset in an open transaction of the id "holder".
func (s *site) holdOffset(group, topic string) {
	id, epoch, err := s.connect(kgo.TransactionalID("holder"), kgo.TransactionTimeout(rig.Patience)).ProducerID(s.Context())
	rig.Must(s, err)
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.Group, request.ProducerID, request.ProducerEpoch = "holder", group, id, epoch
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}}}}
	response, err := request.RequestWith(s.Context(), s.client)
	rig.Must(s, err)
	rig.Same(s, 0, response.Topics[0].Partitions[0].ErrorCode)
}
