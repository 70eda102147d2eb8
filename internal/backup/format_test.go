package backup

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

var writeGolden = flag.Bool("golden", false, "write the golden files of a new format version; never rewrite an old one")

func TestBackupV1StaysReadable(t *testing.T) { checkGolden(t, "testdata/v1.backup", format.V1, 0) }
func TestBackupV2StaysReadable(t *testing.T) {
	checkGolden(t, "testdata/v2.backup", format.V2, 0x0102030405060708)
}

// checkGolden reads a backup object that holds one of each of format 1's storage commands.
func checkGolden(t *testing.T, goldenBackup string, version format.Version, history state.History) {
	id, partition := state.ObjectID{Kind: state.Segment, Incarnation: 1, Session: 2, Counter: 3}, state.PartitionID{Topic: 4, Index: 5}
	want := Object{Header: Header{Entries, 1, 7, 99, 1_700_000_000_000, version, history}, Entries: []state.Entry{{
		Header: state.Header{Format: version, Writer: 1, Counter: 2, Floor: 3, TimeMs: 4},
		Commands: []state.Command{
			&state.Replace{Object: id, Size: 900, Level: 2, Seen: 98, Ranges: []state.Replacement{{
				Partition: partition, Floor: 11, Cuts: []state.Cut{{Offset: 15, Batches: 2, Bytes: 300}},
				Extent: state.Extent{Base: 10, End: 20, Position: 1, Length: 899, Bytes: 2000, MaxTimestamp: 12345},
			}}},
			&state.ExpireRecords{Starts: []state.LogStart{{Partition: partition, Offset: 20}}},
			&state.MarkClean{Partition: partition, Point: state.CleanPoint{Offset: 20, AgainMs: 6789}},
			&state.CondemnOrphans{Orphans: []state.Orphan{{ID: id, Path: &state.SegmentPath{Topic: "t", TopicID: state.TopicID{9}, Partition: 5, Base: 10}}}},
			&state.ForgetGarbage{Objects: []state.ObjectID{id}},
		},
	}}}
	if *writeGolden {
		var commands [][]byte
		for _, command := range want.Entries[0].Commands {
			commands = append(commands, state.EncodeCommand(command))
		}
		entry := state.EncodeEntry(want.Entries[0].Header, commands...)
		rig.Must(t, os.WriteFile(goldenBackup, encode(want.Header, append(be.AppendUint32(nil, uint32(len(entry))), entry...)), 0o644))
	}
	data, err := os.ReadFile(goldenBackup)
	rig.Must(t, err)
	got, err := Decode(data)
	rig.Must(t, err)
	rig.Same(t, "", cmp.Diff(want, got, cmpopts.IgnoreUnexported(state.Entry{}, state.Replace{})))
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 0x10
		for _, spoilt := range [][]byte{flipped, data[:i]} {
			if _, err := Decode(spoilt); !errors.Is(err, state.ErrDamaged) {
				t.Fatalf("byte %d: %v", i, err)
			}
		}
	}
}
