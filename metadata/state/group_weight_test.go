package state

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func (s *State) recountGroups() (weight int) {
	for id, g := range s.Groups {
		weight += groupWeight + len(id)
		for id, m := range g.Members {
			weight += m.Weight(id)
		}
		for _, offset := range g.Offsets {
			weight += offset.weight()
		}
		for _, offsets := range g.pending {
			for _, offset := range offsets {
				weight += offset.weight()
			}
		}
	}
	return weight
}

// A weight that drifted would in the end refuse every commit, or none.
func TestGroupWeightAndCheckpointsKeepUp(t *testing.T) {
	for seed := range uint64(30) {
		r, s := rand.New(rand.NewPCG(seed, 0)), New()
		for step := range uint64(300) {
			command := randomGroupCommand(r, s)
			entry, err := DecodeEntry(sampleEntry(step+1, command))
			if err == nil {
				_, err = s.Apply(entry)
			}
			if err != nil || s.groupBytes != s.recountGroups() {
				t.Fatalf("seed %d, after %+v: weight %d, recounted %d, error %v", seed, command, s.groupBytes, s.recountGroups(), err)
			}
			checkpoint := s.Checkpoint()
			if s, err = Restore(checkpoint); err != nil || !bytes.Equal(s.Checkpoint(), checkpoint) {
				t.Fatalf("seed %d, after %+v: the checkpoint does not read back: %v", seed, command, err)
			}
		}
	}
}

func randomGroupCommand(r *rand.Rand, s *State) Command {
	group, name, filler := strconv.Itoa(r.IntN(2)), strconv.Itoa(r.IntN(2)), strings.Repeat("x", r.IntN(9))
	partition, producer := PartitionID{Topic: s.lastTopic, Index: r.Int32N(2)}, NoProducer
	if t := s.Transactions[name]; t != nil {
		producer = t.Producer
	}
	commit := &CommitOffsets{Group: group, Claim: Claim{Generation: -1}, Offsets: map[PartitionID]GroupOffset{partition: {Metadata: filler}}}
	update := &UpdateGroup{Group: group, Header: GroupHeader{ProtocolType: ConsumerProtocolType}, Members: map[string]*GroupMember{name: nil}}
	if g := s.Groups[group]; g != nil {
		update.Follows = g.Version
	}
	if r.IntN(4) == 0 {
		update.Members[name] = &GroupMember{Topics: []string{filler}, Target: []PartitionID{partition}}
	}
	pending := *commit
	pending.In = &CommitTransaction{ID: name, Producer: producer, AddsGroup: true}
	choices := []Command{commit, commit, &pending, &pending, &pending, update, update,
		&EndTransaction{ID: name, Producer: producer, Commit: r.IntN(3) > 0, BumpsEpoch: true},
		&InitTransactions{ID: name, Current: NoProducer}, &DeleteGroup{Group: group},
		&DeleteOffsets{Group: group, Partitions: []PartitionID{partition}}, &ExpireOffsets{Through: s.Count - s.Count/20, BareThrough: s.Count},
		&CreateTopic{Name: "orders", Partitions: 2}, &CreateTopic{Name: "orders", Partitions: 2}, &DeleteTopic{Topic: s.lastTopic}}
	return choices[r.IntN(len(choices))]
}

func TestGroupCaps(t *testing.T) {
	s := New()
	commit := func(group, metadata string) Refusal {
		offsets := map[PartitionID]GroupOffset{{Topic: 1}: {Metadata: metadata}}
		return (&CommitOffsets{Group: group, Claim: Claim{Generation: -1}, Offsets: offsets}).apply(s).Refusal
	}
	(&CreateTopic{Name: "orders", Partitions: 1}).apply(s)
	for i := range MaxGroups {
		if r := commit(strconv.Itoa(i), ""); r != "" {
			t.Fatalf("group %d was refused: %s", i, r)
		}
	}
	if commit("one more", "") != OverCap || (&UpdateGroup{Group: "one more"}).apply(s).Refusal != OverCap {
		t.Error("a group past the cap was let in")
	}
	filler, filled := strings.Repeat("x", 1<<20), 0
	for commit(strconv.Itoa(filled), filler) == "" {
		filled++
	}
	if room := MaxGroupBytes - s.recountGroups(); room < 0 || room > len(filler) {
		t.Errorf("commits were refused with %d bytes to spare", room)
	}
	if commit("0", filler) != "" {
		t.Error("at the cap, a commit that adds nothing was refused")
	}
}
