package compaction

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"testing"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

var writeGolden = flag.Bool("golden", false, "write the golden files of a new format version; never rewrite an old one")

func TestAdministrationIsBackedUpAtOnceAndRecordsAtTheInterval(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backups := func(want int) {
		t.Helper()
		c.front.run(c.front.backUpIfDue)
		same(t, want, len(c.names(backupPrefix)))
	}
	backups(1)
	id := c.createTopic("t", 1)[0]
	backups(2)
	c.send(id, "a")
	backups(2)
	c.advance(c.front.config.BackupInterval)
	backups(3)
	c.advance(c.front.config.BackupInterval)
	backups(3)
}

func TestBackupAgeGrowsWhileTheBucketIsDown(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.front.run(c.front.backUp)
	c.createTopic("t", 1)
	c.bucket.SetDown(true)
	c.advance(c.front.config.OrphanAge)
	if err := c.front.backUp(t.Context()); err == nil || c.front.Stats().BackupAge != c.front.config.OrphanAge {
		t.Fatalf("%v, %+v", err, c.front.Stats())
	}
	c.bucket.SetDown(false)
	c.front.run(c.front.backUp)
	same(t, int64(0), c.front.Stats().BackupAge.Milliseconds())
}

// goldenBackup is a backup object that holds one of each storage command.
const goldenBackup = "testdata/v1.backup"

func TestBackupV1StaysReadable(t *testing.T) {
	id, partition := state.ObjectID{Kind: state.Segment, Incarnation: 1, Session: 2, Counter: 3}, state.PartitionID{Topic: 4, Index: 5}
	want := Backup{BackupHeader: BackupHeader{BackupEntries, 1, 7, 99, 1_700_000_000_000}, Entries: []state.Entry{{
		Header: state.Header{Writer: 1, Counter: 2, Floor: 3, TimeMs: 4},
		Commands: []state.Command{
			&state.Replace{Object: id, Size: 900, Level: 2, Seen: 98, Ranges: []state.Replacement{{
				Partition: partition, Start: 11, Cuts: []state.Cut{{Offset: 15, Batches: 2, Bytes: 300}},
				Extent: state.Extent{Base: 10, End: 20, Position: 1, Length: 899, Bytes: 2000, MaxTimestamp: 12345},
			}}},
			&state.ExpireRecords{Starts: []state.LogStart{{Partition: partition, Offset: 20}}},
			&state.MarkClean{Partition: partition, Point: state.CleanPoint{Offset: 20, AgainMs: 6789}},
			&state.CondemnOrphans{Orphans: []state.Orphan{{ID: id, Home: &state.SegmentPath{Topic: "t", TopicID: state.TopicID{9}, Partition: 5, Base: 10}}}},
			&state.ForgetGarbage{Objects: []state.ObjectID{id}},
		},
	}}}
	if *writeGolden {
		var commands [][]byte
		for _, command := range want.Entries[0].Commands {
			commands = append(commands, state.EncodeCommand(command))
		}
		entry := state.EncodeEntry(want.Entries[0].Header, commands...)
		must(t, os.WriteFile(goldenBackup, encodeBackup(want.BackupHeader, append(be.AppendUint32(nil, uint32(len(entry))), entry...)), 0o644))
	}
	data, err := os.ReadFile(goldenBackup)
	must(t, err)
	got, err := DecodeBackup(data)
	must(t, err)
	same(t, want, got)
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 0x10
		for _, spoilt := range [][]byte{flipped, data[:i]} {
			if _, err := DecodeBackup(spoilt); !errors.Is(err, state.ErrDamaged) {
				t.Fatalf("byte %d: %v", i, err)
			}
		}
	}
}

func TestRecoveryRefusesABackupWithAHole(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, name := range []string{"a", "b", "c"} {
		c.createTopic(name, 1)
		c.front.run(c.front.backUp)
	}
	must(t, c.bucket.Delete(t.Context(), backupName(2)))
	puts := c.bucket.Count(objectstore.OpPut)
	if _, err := Recover(t.Context(), emptyEtcd{c}, c.home(), RecoverOptions{QuietPeriod: 1}); !errors.Is(err, objectstore.ErrNotFound) {
		t.Fatal(err)
	}
	same(t, puts, c.bucket.Count(objectstore.OpPut))
}
