package storage

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func TestConsumersSeeTheSameBeforeDuringAndAfterSealing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := startDev(t, dir)
	createTopic(t, d.Addr(), "t", 1, "segment.bytes=1048576", "segment.ms=1000")
	var during [][]seen
	want := writeTransactions(t, d.Addr(), "t", 12, func() { during = append(during, readAll(t, d.Addr(), "t", 0)) })
	for _, got := range during[1:] {
		rig.Same(t, want[:len(got)], got)
	}
	awaitAllSealed(t, dir)
	rig.Must(t, d.Close())

	d = startDev(t, dir) // with a cold cache
	admin := kadm.NewClient(connect(t, d.Addr()))
	target := want[len(want)/2]
	found, err := admin.ListOffsetsAfterMilli(rig.Patiently(t), target.Timestamp, "t")
	rig.Must(t, err)
	rig.Same(t, target.Offset, found["t"][0].Offset)
	rig.Same(t, want, readAll(t, d.Addr(), "t", 0))

	_, err = admin.DeleteTopic(rig.Patiently(t), "t")
	rig.Must(t, err)
	rig.Same(t, true, len(stored(dir, "/topics/")) > 0)
	_, err = admin.AlterBrokerConfigs(rig.Patiently(t), []kadm.AlterConfig{{Name: "millrace.undo.ms", Value: new("1000")}})
	rig.Must(t, err)
	rig.Eventually(t, "the bucket to be freed", func() error {
		if left := stored(dir, "/topics/"); len(left) > 0 {
			return errors.New(left[0])
		}
		return nil
	})
}

func TestReaderGetsPastATailThatCompactionEmptied(t *testing.T) {
	t.Parallel()
	d := startDev(t, t.TempDir())
	createTopic(t, d.Addr(), "t", 1, "cleanup.policy=compact", "segment.ms=1", "delete.retention.ms=0", "min.cleanable.dirty.ratio=0")
	producer := connect(t, d.Addr(), kgo.DefaultProduceTopic("t"))
	for _, r := range []*kgo.Record{kgo.KeyStringRecord("kept", "v"), kgo.KeyStringRecord("gone", "v"), {Key: []byte("gone")}} {
		rig.Must(t, producer.ProduceSync(rig.Patiently(t), r).FirstErr())
	}
	rig.Eventually(t, "the tombstone to go", func() error {
		if batches := fetchOnce(t, producer, 1); len(batches) != 61 { // one batch without records
			return errors.New("records are left")
		}
		return nil
	})
	last := kgo.KeyStringRecord("last", "v")
	rig.Must(t, producer.ProduceSync(rig.Patiently(t), last).FirstErr())
	got := readAll(t, d.Addr(), "t", 0)
	rig.Same(t, []seen{see(last)}, got[1:])
}

func TestEtcdFromAnOldSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	dir, snapshot := t.TempDir(), t.TempDir()
	etcd := filepath.Join(dir, "etcd")
	rig.Must(t, startDev(t, dir).Close())
	rig.Must(t, os.CopyFS(snapshot, os.DirFS(etcd)))
	d := startDev(t, dir)
	createTopic(t, d.Addr(), "t", 1)
	rig.Must(t, connect(t, d.Addr()).ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "t"}).FirstErr())
	rig.Must(t, d.Close())

	rig.Must(t, errors.Join(os.RemoveAll(etcd), os.CopyFS(etcd, os.DirFS(snapshot))))
	before := stored(dir, "/")
	if _, err := tryDev(t, dir); err == nil || !strings.Contains(err.Error(), "millrace recover") {
		t.Fatalf("got %v", err)
	}
	rig.Same(t, before, stored(dir, "/"))
}

func TestADevDirectoryCanBeMoved(t *testing.T) {
	t.Parallel()
	dir, moved := t.TempDir(), filepath.Join(t.TempDir(), "elsewhere")
	d := startDev(t, dir)
	createTopic(t, d.Addr(), "t", 1)
	r := &kgo.Record{Topic: "t", Value: []byte("kept")}
	rig.Must(t, connect(t, d.Addr()).ProduceSync(rig.Patiently(t), r).FirstErr())
	rig.Must(t, errors.Join(d.Close(), os.CopyFS(moved, os.DirFS(dir))))
	rig.Same(t, []seen{see(r)}, readAll(t, startDev(t, moved).Addr(), "t", 0))
}

// BenchmarkColdRead reads 1 GiB of one partition through an agent that has just started.
func BenchmarkColdRead(b *testing.B) {
	const records = 1 << 20
	dir := b.TempDir()
	d := startDev(b, dir)
	createTopic(b, d.Addr(), "t", 1)
	producer := connect(b, d.Addr(), kgo.DefaultProduceTopic("t"), kgo.ProducerLinger(10*time.Millisecond))
	for range records {
		producer.Produce(b.Context(), kgo.SliceRecord(slices.Grow(jsonValue(""), 1024)[:1024]), nil)
	}
	rig.Must(b, producer.Flush(b.Context()))
	rig.Eventually(b, "the full segments", func() error {
		if len(stored(dir, ".timeindex")) < 7 { // each runs a little over 128 MiB, so the eighth stays unsealed
			return errors.New("fewer are sealed")
		}
		return nil
	})
	for b.Loop() {
		b.StopTimer()
		rig.Must(b, d.Close())
		d = startDev(b, dir)
		b.StartTimer()
		rig.Same(b, records, len(readAll(b, d.Addr(), "t", 0)))
	}
	b.SetBytes(records << 10)
	gets := d.bucket.Count(objectstore.OpGet)
	if b.ReportMetric(float64(gets), "GETs/GiB"); gets > 300 {
		b.Errorf("a cold GiB took %d GETs", gets)
	}
}
