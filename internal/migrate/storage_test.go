package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/embeddedetcd"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// These tests write to a copy by themselves, with offsets and times that no source would give in the time of a test.

var tableID = [16]byte{1, 2, 3}

func (s *site) beginTable(settings ...string) error {
	asked := kmsg.CreateTopicsRequestTopic{Topic: "table", NumPartitions: 1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	response, err := (&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{asked}, UnknownTags: tagged.Copy.Mark(append(tableID[:], "old"...))}).RequestWith(s.Context(), s.client)
	rig.Must(s, err)
	return answered(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage)
}

func (s *site) put(batches []byte) error {
	request := &kmsg.ProduceRequest{TimeoutMillis: requestTimeoutMs, UnknownTags: tagged.Copy.Mark(nil), Topics: []kmsg.ProduceRequestTopic{
		{Topic: "table", TopicID: tableID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batches}}},
	}}
	response, err := request.RequestWith(s.Context(), s.client.SeedBrokers()[0])
	rig.Must(s, err)
	return answered(response.Topics[0].Partitions[0].ErrorCode, response.Topics[0].Partitions[0].ErrorMessage)
}

// sparse returns batches from an offset on, with an old record of one of three keys at each of the others.
func sparse(t *testing.T, from int64, offsets ...int64) []byte {
	r := run{end: from}
	for _, offset := range offsets {
		b, err := record.BuildAt(record.None, false, record.Record{Offset: offset, Timestamp: 1000, Key: fmt.Append(nil, offset%3), Value: fmt.Append(nil, offset)})
		rig.Must(t, cmp.Or(err, r.add(b)))
	}
	r.close()
	return r.batches
}

func (s *site) offsets() (offsets []int64) {
	for _, text := range s.read("table", 0).Records {
		var offset int64
		_, _ = fmt.Sscan(text, &offset)
		offsets = append(offsets, offset)
	}
	return offsets
}

func (s *site) open() {
	m, err := Connect(s.Context(), Config{Here: s.options()})
	rig.Must(s, err)
	defer m.Close()
	outcome, err := m.OpenAsTheyAre(s.Context(), func([]string) error { return nil })
	rig.Must(s, err)
	rig.Same(s, []string{"table"}, outcome.Opened)
}

func (s *site) alter(name, value string) {
	altered, err := kadm.FirstE(s.admin.AlterTopicConfigs(s.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, "table"))
	rig.Must(s, cmp.Or(err, altered.Err))
}

// awaitExtents waits until the backup shows that the table lies in sound objects of a kind.
func (s *site) awaitExtents(kind state.ExtentKind) {
	s.Helper()
	load := func(ctx context.Context) (*state.State, error) { return backup.Load(ctx, s.bucket) }
	rig.Eventually(s, fmt.Sprint("extents of kind ", kind), func() error {
		now, err := load(s.Context())
		if err != nil || now.TopicNamed("table") == nil {
			return cmp.Or(err, errors.New("no topic yet"))
		}
		extents := now.TopicNamed("table").Partitions[0].Extents
		if rest := slices.DeleteFunc(slices.Clone(extents), func(e state.Extent) bool { return e.Kind() == kind || e.Kind() == state.InIndex }); len(rest) > 0 || len(extents) == 0 {
			return fmt.Errorf("%d of %d are others", len(rest), len(extents))
		}
		found, err := inspect.Verify(s.Context(), load, s.bucket, func(inspect.Verification) {})
		return cmp.Or(err, rig.Differs(0, len(found.Problems)))
	})
}

// loseEtcd goes on from the bucket as it is now, so that the agent's stop adds nothing to it.
func (s *site) loseEtcd() backup.Report {
	dir, ctx := s.TempDir(), rig.Patiently(s)
	s.bucket.SetDown(true)
	_ = s.agent.Close()
	rig.Must(s, os.CopyFS(filepath.Join(dir, "bucket"), os.DirFS(filepath.Join(s.config.DataDir, "bucket"))))
	etcd, err := embeddedetcd.Start(ctx, filepath.Join(dir, "etcd"), embeddedetcd.Options{Listen: "127.0.0.1:0"})
	rig.Must(s, err)
	client, err := metadata.Connect(ctx, metadata.Endpoints{URLs: []string{etcd.URL()}}, s.config.Etcd.Prefix)
	rig.Must(s, err)
	url := "file://" + filepath.Join(dir, "bucket")
	bucket, err := objectstore.Open(ctx, url, objectstore.Options{})
	rig.Must(s, err)
	report, err := backup.Recover(ctx, metadata.NewEtcd(client, s.config.Etcd.Prefix), backup.Nameplate{Bucket: bucket, URL: url},
		backup.RecoverOptions{QuietPeriod: time.Millisecond, NoAgents: true})
	rig.Must(s, errors.Join(err, client.Close()))
	etcd.Close()
	s.config.DataDir = dir
	s.start()
	return report
}

func (s *site) stopBackups() {
	s.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		return objectstore.Fault{Fail: strings.HasPrefix(r.Name, "backup/")}
	})
}

func TestACopyOutlastsMergesSealsAndARestartAndIsCleanedOnceFinished(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	rig.Must(t, s.beginTable("cleanup.policy=compact,delete", "retention.ms=1", "min.cleanable.dirty.ratio=0"))
	s.create("neighbour", 1001)
	var want []int64
	// Together the small steps span more than a segment can, and the large one does by itself.
	for i, from := 0, int64(0); i < 12; i++ {
		next := from + map[bool]int64{false: 700_000_000, true: 5_000_000_000}[i == 9]
		s.client.Produce(t.Context(), numbered("neighbour", 0, i, i+1)[0], nil) // which may share the flush
		rig.Must(t, s.put(sparse(t, from, from, from+2, next)))
		want, from = append(want, from, from+2, next), next+1
	}
	rig.Same(t, want, s.offsets())
	for range 20 { // so many extents make a merge due
		var wide []*kgo.Record
		for partition := range int32(1000) {
			wide = append(wide, &kgo.Record{Topic: "neighbour", Partition: 1 + partition})
		}
		s.write(wide...)
	}
	s.awaitExtents(state.InPack)
	rig.Same(t, want, s.offsets())
	s.alter("segment.ms", "1")
	s.awaitExtents(state.InSegment)
	rig.Must(t, s.agent.Close())
	s.start()
	rig.Same(t, want, s.offsets())
	rig.Same(t, 12, len(s.read("neighbour", 0).Records))

	s.alter("retention.ms", "-1")
	s.open()
	rig.Must(t, has(s.put(sparse(t, want[35]+1, want[35]+1)).Error(), "open for writing"))
	latest := map[int64]int64{}
	for _, offset := range want {
		latest[offset%3] = offset
	}
	rig.Eventually(t, "key compaction", func() error { return rig.Differs(slices.Sorted(maps.Values(latest)), s.offsets()) })
	s.alter("retention.ms", "1")
	rig.Eventually(t, "retention", func() error {
		return rig.Differs(contents{Start: want[35] + 1, End: want[35] + 1}, s.bounds("table", 0))
	})
}

func TestARecoveryHonoursACopysOffsets(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.stopBackups()
	rig.Must(t, s.beginTable())
	rig.Must(t, s.put(sparse(t, 0, 5, 6)))
	if err := s.put(sparse(t, 0, 5, 6, 7)); !errors.Is(err, kerr.OffsetOutOfRange) { // by another copier
		t.Fatalf("got %v", err)
	}
	rig.Must(t, s.put(sparse(t, 7, 7, 3_000_000_000, 9_000_000_000))) // in several runs, whose commit is in no object
	report := s.loseEtcd()
	rig.Same(t, 3, report.ReplayedRecords)
	rig.Same(t, 0, len(report.Gaps))
	rig.Same(t, []int64{5, 6, 7, 3_000_000_000, 9_000_000_000}, s.offsets())

	// It is still a copy, and then stays open.
	s.stopBackups()
	rig.Must(t, s.put(sparse(t, 9_000_000_001, 9_000_000_002)))
	s.open()
	own := &kgo.Record{Topic: "table"}
	s.write(own)
	s.loseEtcd()
	rig.Same(t, []int64{9_000_000_002, own.Offset}, s.offsets()[5:])
	s.write(own)
	rig.Same(t, 9_000_000_004, own.Offset)
}

func TestAnAgentTakesOnlySoundBatchesForACopy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	rig.Must(t, s.beginTable())
	owned, err := record.Build(record.Producer{ID: 1}, record.None, record.Record{})
	rig.Must(t, err)
	overfull, err := record.Build(record.Anonymous, record.Zstd, record.Record{}, record.Record{})
	rig.Must(t, err)
	overfull.Disown(1)
	damaged := sparse(t, 0, 0)
	damaged[len(damaged)-1]++
	for want, batches := range map[string][]byte{
		"no producer": owned, "or delete horizon": record.Marker(0, -1, -1, true, 0), "lies outside": overfull, "CRC": damaged, "there is none": nil,
		"the one before it ends at 0": slices.Concat(sparse(t, 0, 0), sparse(t, 2, 2)), "OFFSET_OUT_OF_RANGE": sparse(t, 1, 1), "from -1": record.Empty(-1, 4),
	} {
		rig.Must(t, has(fmt.Sprint(s.put(batches)), want))
	}
	rig.Same(t, contents{}, s.read("table", 0))
	rig.Must(t, has(fmt.Sprint(s.client.ProduceSync(t.Context(), &kgo.Record{Topic: "table"}).FirstErr()), "POLICY_VIOLATION"))

	// kafka-go cannot read two empty batches in a row.
	rig.Must(t, errors.Join(s.put(record.Empty(0, 3)), s.put(record.Empty(3, 5))))
	answers, _, err := fetch(t.Context(), s.client.SeedBrokers()[0], []*cursor{{topic: "table", id: tableID, epoch: -1}}, 1<<20)
	rig.Must(t, err)
	rig.Same(t, []byte(record.Empty(0, 5)), answers[0].RecordBatches)
}
