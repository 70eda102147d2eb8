//go:build servers

package storage

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// offsetGaps is how dump-log reports a log that skips offsets. That is no fault at the start of a
// segment, where it says "-1 is followed by", or after key compaction.
var offsetGaps = regexp.MustCompile(`(?m)^(Non-consecutive offsets in .*|  -1 is followed by \d+)\n`)
var compactedGaps = regexp.MustCompile(`(?m)^  \d+ is followed by \d+\n`)

// dumpLog has Kafka check logs and their indexes. It exits 0 on a wrong index, and complains on standard error.
func dumpLog(t *testing.T, compacted bool, dirs ...string) string {
	t.Helper()
	var files []string
	for _, dir := range dirs {
		for _, pattern := range []string{"*.log", "*index"} {
			matches, err := filepath.Glob(filepath.Join(dir, pattern))
			rig.Must(t, err)
			files = append(files, matches...)
		}
	}
	stdout, stderr, err := rig.Try(rig.Kafka4.Tool(t, "dump-log", "--deep-iteration", "--files", strings.Join(files, ",")))
	if stderr = offsetGaps.ReplaceAllString(stderr, ""); compacted {
		stderr = compactedGaps.ReplaceAllString(stderr, "")
	}
	if err != nil || stderr != "" || strings.Contains(stdout, "isvalid: false") || strings.Contains(stdout, "invalid bytes") {
		t.Fatalf("dump-log: %v\n%.2000s", err, stderr)
	}
	return stdout
}

func TestKafkaReadsOurSegmentsAndExports(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := startDev(t, dir)
	createTopic(t, d.Addr(), "t", 1, "segment.bytes=3000000", "segment.ms=2000")
	createTopic(t, d.Addr(), "keyed", 1, "cleanup.policy=compact", "segment.ms=1")
	writeTransactions(t, d.Addr(), "keyed", 3, func() {})
	want := writeTransactions(t, d.Addr(), "t", 12, func() {})
	awaitAllSealed(t, dir)
	createTopic(t, d.Addr(), "young", 1)
	young := writeTransactions(t, d.Addr(), "young", 2, func() {})
	rig.Must(t, d.Close())

	segments := map[bool][]string{} // by whether they are compacted
	for _, log := range stored(dir, ".log.zst") {
		if len(stored(dir, strings.TrimSuffix(log[len(dir):], ".log.zst")+".timeindex")) == 1 { // not one that the stop cut short
			copied := t.TempDir()
			rig.Must(t, os.CopyFS(copied, os.DirFS(filepath.Dir(log))))
			rig.Run(t, rig.Command(t, "zstd", "-q", "-d", filepath.Join(copied, filepath.Base(log))))
			compacted := strings.Contains(log[len(dir):], "keyed")
			segments[compacted] = append(segments[compacted], copied)
		}
	}
	dumpLog(t, true, segments[true]...)
	dump := dumpLog(t, false, segments[false]...)
	for _, r := range []seen{want[0], want[len(want)-1]} {
		if line := fmt.Sprintf("| offset: %d CreateTime: %d ", r.Offset, r.Timestamp); !strings.Contains(dump, line) {
			t.Errorf("dump-log did not print %q", line)
		}
	}
	if !strings.Contains(dump, "endTxnMarker: ABORT") || !strings.Contains(dump, "lastStableOffset") {
		t.Error("dump-log saw no abort, or no transaction index")
	}

	// As docs/operations.md has it: make the topics, stop Kafka, and swap the files.
	logs := t.TempDir()
	kafka := rig.Kafka4.StartBroker(t, "log.dirs="+logs)
	exports := map[string]string{"t": t.TempDir(), "young": t.TempDir()}
	for topic := range exports {
		createTopic(t, kafka.Addr, topic, 1)
		readAll(t, kafka.Addr, topic, 0)
	}
	kafka.Terminate()
	for topic, export := range exports {
		rig.Run(t, rig.Millrace(t, "segment", "export", topic, "0", export, "--store", "file://"+filepath.Join(dir, "bucket")))
		empty, err := filepath.Glob(filepath.Join(logs, topic+"-0", "0*"))
		rig.Must(t, err)
		for _, path := range empty {
			rig.Must(t, os.Remove(path))
		}
		rig.Must(t, os.CopyFS(filepath.Join(logs, topic+"-0"), os.DirFS(export)))
	}
	dumpLog(t, false, exports["t"], exports["young"])
	kafka.Restart()
	rig.Same(t, want, readAll(t, kafka.Addr, "t", 0))
	rig.Same(t, young, readAll(t, kafka.Addr, "young", 0))
	target := want[len(want)/2]
	found, err := kadm.NewClient(connect(t, kafka.Addr)).ListOffsetsAfterMilli(rig.Patiently(t), target.Timestamp, "t")
	rig.Must(t, err)
	rig.Same(t, target.Offset, found["t"][0].Offset)
}

func TestZstdAndKafkaReadASegmentOfCopiedFrames(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := startDev(t, dir)
	createTopic(t, d.Addr(), "t", 1, "segment.ms=2000")
	producer := connect(t, d.Addr())
	for i := range 4 {
		rig.Must(t, producer.ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "t", Value: bytes.Repeat(fmt.Append(nil, "record ", i), 80_000)}).FirstErr())
	}
	awaitAllSealed(t, dir)
	rig.Must(t, d.Close())
	var dump string
	for _, log := range stored(dir, ".log.zst") {
		copied := t.TempDir()
		rig.Must(t, os.CopyFS(copied, os.DirFS(filepath.Dir(log))))
		if data, err := os.ReadFile(log); err != nil || !bytes.Contains(data, []byte("MLRC\x02")) {
			t.Fatalf("%s is not of version 2 (%v)", log, err)
		}
		rig.Run(t, rig.Command(t, "zstd", "-q", "-d", filepath.Join(copied, filepath.Base(log))))
		dump += dumpLog(t, false, copied)
	}
	rig.Same(t, 4, strings.Count(dump, "isvalid: true"))
}
