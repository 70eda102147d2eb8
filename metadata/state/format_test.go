package state

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/millrace/millrace/internal/format"
)

// populate gives every exported field a value of its own, so that a field that code leaves out, or two
// that it swaps, show in the bytes.
func populate(v reflect.Value, next *int64) {
	*next++
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(fmt.Sprint("s", *next))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem(), next)
	case reflect.Interface:
		v.Set(reflect.ValueOf(&Replace{}))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0), next)
	case reflect.Array:
		populate(v.Index(0), next)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		populate(key, next)
		populate(value, next)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				populate(v.Field(i), next)
			}
		}
		if batch, ok := v.Addr().Interface().(*Batch); ok {
			batch.Transaction = 1 // an index
		}
	default:
		if v.CanInt() {
			v.SetInt(*next % 100)
		} else {
			v.SetUint(uint64(*next % 100))
		}
	}
}

func sampleCommands() (samples []Command) {
	for _, kind := range slices.Sorted(maps.Keys(commands)) {
		command := commands[kind].blank()
		populate(reflect.ValueOf(command).Elem(), new(int64))
		if raise, ok := command.(*RaiseFormat); ok {
			raise.To = format.V2
		}
		samples = append(samples, command)
	}
	return samples
}

// sampleEntry is in the oldest format that can hold its commands.
func sampleEntry(counter uint64, commands ...Command) []byte {
	header := Header{Writer: 0x0102030405060708, Counter: counter, Floor: 1, TimeMs: 1_800_000_000_000, View: View{9, 0x1112131415161718, 8}}
	var encoded [][]byte
	for _, command := range commands {
		encoded, header.Format = append(encoded, EncodeCommand(command)), max(header.Format, FormatOf(command))
	}
	return EncodeEntry(header, encoded...)
}

func applySample(s *State, counter uint64, commands ...Command) error {
	entry, err := DecodeEntry(sampleEntry(counter, commands...))
	if err == nil {
		_, err = s.Apply(entry)
	}
	return err
}

// raisedState is sampleState, at a format.
func raisedState(t testing.TB, to format.Version) *State {
	s := sampleState(t)
	if to > s.Format {
		if err := applySample(s, 2, &RaiseFormat{To: to}, &NewProducer{}); err != nil {
			t.Fatal(err)
		}
		if err := applySample(s, 3, &NoteDamage{Object: ObjectID{Intake, 1, 1, 1}}, &NoteStuck{Chore{PartitionID{1, 1}, "seal"}, "why"},
			&RememberFlag{Setting: "s", Ms: 5}, &ClaimSlot{Slot: 7, Tenure: 9}); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// sampleState has something in every part of a checkpoint.
func sampleState(t testing.TB) *State {
	first, app := PartitionID{Topic: 1}, Producer{ID: 1}
	write := func(counter uint64, epoch int16) Command {
		batch := Batch{Records: 2, Bytes: 90, MaxTimestamp: 5, Producer: Producer{ID: 1, Epoch: epoch}, Transaction: 1, AddsPartition: true}
		return &Produce{
			Object: ObjectID{Intake, 1, 1, counter}, Size: 200, TransactionalIDs: []string{"app"},
			Runs: []Run{{Partition: first, Length: 70, Batches: []Batch{batch}}},
		}
	}
	s := New()
	err := applySample(s, 1,
		&CreateTopic{ID: TopicID{1}, Name: "orders", Partitions: 2, Configs: map[string]string{"retention.ms": "5"}},
		&AlterConfigs{Changes: []ConfigChange{{Name: "log.retention.ms", Value: "9"}}},
		&InitTransactions{ID: "app", TimeoutMs: 1000, Current: NoProducer},
		write(1, 0), write(2, 0), &EndTransaction{ID: "app", Producer: app, BumpsEpoch: true}, write(3, 1),
		&CommitOffsets{Group: "readers", Claim: Claim{Generation: -1}, Offsets: map[PartitionID]GroupOffset{first: {Offset: 1, Metadata: "m"}}},
		&AlterUser{Name: "ada", Set: map[int8]Credential{1: {Iterations: 4096, Salt: []byte{1}, StoredKey: []byte{2}, ServerKey: []byte{3}}}},
		&CreateACL{ACL{ResourceType: 2, Pattern: 3, Resource: "orders", Principal: "User:ada", Host: "*", Operation: 3, Permission: 3}},
		&MarkTime{ElapsedMs: 60_000})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// TestGoldenFormat pins each format. A change to a line of a released one's file breaks stored clusters.
func TestGoldenFormat(t *testing.T) {
	for v := format.V1; v <= format.Newest; v++ {
		added := slices.DeleteFunc(sampleCommands(), func(command Command) bool { return FormatOf(command) != v })
		datadriven.RunTest(t, fmt.Sprintf("testdata/format%d.golden", v), func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			switch d.Cmd {
			case "entry":
				var command Command = &RaiseFormat{To: v}
				if v == format.V1 {
					command = &NewProducer{}
				}
				fmt.Fprintf(&out, "%x\n", sampleEntry(3, command))
			case "commands":
				for _, command := range added {
					fmt.Fprintf(&out, "%s %x\n", NameOf(command), EncodeCommand(command))
				}
			case "checkpoint":
				for line := range slices.Chunk(raisedState(t, v).Checkpoint(), 48) {
					fmt.Fprintln(&out, hex.EncodeToString(line))
				}
			}
			return out.String()
		})
	}
}

func TestTheFormatOnlyRisesAndOnlyWhenTold(t *testing.T) {
	s := sampleState(t)
	unannounced, _ := DecodeEntry(EncodeEntry(Header{Format: format.V2, Writer: 5, Counter: 1}))
	if _, err := s.Apply(unannounced); !errors.Is(err, ErrDamaged) || s.Format != format.V1 || s.Count != 1 {
		t.Fatalf("an entry of format 2 before the switch gave %v", err)
	}
	disguised := EncodeEntry(Header{Format: format.V1, Writer: 5, Counter: 1}, EncodeCommand(&RaiseFormat{To: format.V2}))
	if _, err := DecodeEntry(disguised); !errors.Is(err, ErrDamaged) {
		t.Fatalf("a switch that an older build would not stop at gave %v", err)
	}
	s = raisedState(t, format.V2)
	// The last is from a writer that has not seen the switch yet.
	if err := errors.Join(applySample(s, 4, &RaiseFormat{To: format.V1}), applySample(s, 5, &NewProducer{})); err != nil || s.Format != format.V2 {
		t.Fatalf("the format is %d after %v", s.Format, err)
	}
}

func TestSectionsStandAlone(t *testing.T) {
	s, all := raisedState(t, format.Newest), sections
	defer func() { sections = all }()
	sections = append(slices.Clone(all), section{200, format.V2, (*State).codeTopics})
	withUnknown := s.Checkpoint()
	sections = slices.Delete(slices.Clone(all), 5, 6)
	withoutAccess := s.Checkpoint()
	sections = all
	if _, err := Restore(withUnknown); !errors.Is(err, ErrDamaged) {
		t.Errorf("a section that nobody knows gave %v", err)
	}
	if restored, err := Restore(withoutAccess); err != nil || len(restored.Users) != 0 || restored.Digest != s.Digest || len(restored.Groups) != 1 {
		t.Errorf("a checkpoint from before a subject was added gave %v", err)
	}
}

func TestTheDigestTellsStatesApart(t *testing.T) {
	after := func(spoil func(*State), command Command) Digest {
		s := raisedState(t, format.V2)
		spoil(s)
		if err := errors.Join(applySample(s, 4, command), applySample(s, 5)); err != nil {
			t.Fatal(err)
		}
		return s.Digest
	}
	sound := func(*State) {}
	want := after(sound, &NewProducer{})
	for name, got := range map[string]Digest{
		"another entry":  after(sound, &EndSessions{}),
		"another result": after(func(s *State) { s.lastProducer++ }, &NewProducer{}),
		"a lost object":  after(func(s *State) { clear(s.Objects) }, &NewProducer{}),
	} {
		if got == want {
			t.Errorf("%s gives the same digest", name)
		}
	}
	restored := after(func(s *State) { again, _ := Restore(s.Checkpoint()); *s = *again }, &NewProducer{})
	if restored != want {
		t.Error("a restored state gives another digest")
	}
}

func TestCommandsReadBack(t *testing.T) {
	for _, command := range sampleCommands() {
		entry, err := DecodeEntry(sampleEntry(1, command))
		if err != nil || !bytes.Equal(EncodeCommand(entry.Commands[0]), EncodeCommand(command)) {
			t.Errorf("%T does not read back: %v", command, err)
		}
	}
}

func TestUnreadableIsRefusedWhole(t *testing.T) {
	entry, checkpoint := sampleEntry(1, sampleCommands()...), raisedState(t, format.Newest).Checkpoint()
	for size := range len(entry) {
		if _, err := DecodeEntry(entry[:size]); !errors.Is(err, ErrDamaged) {
			t.Fatalf("an entry cut to %d bytes gave %v", size, err)
		}
	}
	for at := range checkpoint {
		damaged := bytes.Clone(checkpoint)
		damaged[at] ^= 0x10
		if _, err := Restore(damaged); err == nil {
			t.Fatalf("a checkpoint with byte %d changed was read", at)
		}
	}
	entry[0], checkpoint[len(checkpointMagic)] = byte(format.Newest+1), byte(format.Newest+1)
	_, entryErr := DecodeEntry(entry)
	if _, err := Restore(checkpoint); !errors.Is(err, format.ErrNewer) || !errors.Is(entryErr, format.ErrNewer) {
		t.Fatalf("a newer format gave %v and %v", err, entryErr)
	}
}

func TestAGapChangesNothing(t *testing.T) {
	s := sampleState(t)
	before := s.Checkpoint()
	for _, counter := range []uint64{1, 3} {
		entry, _ := DecodeEntry(sampleEntry(counter, &DeleteTopic{Topic: 1}))
		if _, err := s.Apply(entry); !errors.Is(err, ErrGap) || !bytes.Equal(before, s.Checkpoint()) {
			t.Errorf("entry %d after entry 1 gave %v", counter, err)
		}
	}
}

func FuzzDecodeEntry(f *testing.F) {
	for _, command := range sampleCommands() {
		f.Add(sampleEntry(2, command))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		entry, err := DecodeEntry(raw)
		if err != nil {
			return
		}
		if _, err := DecodeEntry(sampleEntry(2, entry.Commands...)); err != nil {
			t.Fatalf("what was read cannot be written: %v", err)
		}
	})
}

func FuzzRestore(f *testing.F) {
	for v := format.V1; v <= format.Newest; v++ {
		checkpoint := raisedState(f, v).Checkpoint()
		f.Add(checkpoint[:len(checkpoint)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := Restore(binary.BigEndian.AppendUint32(bytes.Clone(body), crc32.Checksum(body, castagnoli)))
		if err != nil {
			return
		}
		if _, err := Restore(s.Checkpoint()); err != nil {
			t.Fatalf("what was read cannot be written: %v", err)
		}
	})
}

func FuzzDecodeProvenance(f *testing.F) {
	f.Add((&Provenance{Birth: 1, Place: 2, History: 3, Carried: Stretch{1, [][]byte{sampleEntry(2)}, []History{4, 5}}}).Encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		p, err := DecodeProvenance(raw)
		if err != nil || p == nil {
			return
		}
		p.Carried.From(p.Place)
		if again, err := DecodeProvenance(p.Encode()); err != nil || !reflect.DeepEqual(p, again) {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
	})
}

func FuzzDecodePage(f *testing.F) {
	var unwrap Unwrap
	populate(reflect.ValueOf(&unwrap).Elem(), new(int64))
	page := EncodePage(unwrap.Page, unwrap.Entries)
	f.Add(page[:len(page)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		id, entries, err := DecodePage((&codec{buf: slices.Clip(body)}).seal())
		if err != nil {
			return
		}
		againID, again, err := DecodePage(EncodePage(id, entries))
		if err != nil || againID != id || !reflect.DeepEqual(entries, again) {
			t.Fatalf("%+v came back as %+v, %v", entries, again, err)
		}
	})
}
