package groups

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/metadata/state"
)

// TestAssignors lets members come and go, and checks each assignment. Even seeds subscribe all alike.
func TestAssignors(t *testing.T) {
	for name, assign := range assignors {
		for seed := range uint64(200) {
			r, alike, sizes := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0, map[uint32]int32{}
			for topic := range 1 + r.Uint32N(4) {
				sizes[topic] = 1 + r.Int32N(20)
			}
			var members []subscriber
			for range 20 {
				if len(members) > 1 && r.IntN(3) == 0 {
					leaver := r.IntN(len(members))
					members = slices.Delete(members, leaver, leaver+1)
				} else {
					var joiner subscriber
					for topic := range uint32(len(sizes)) {
						if alike || r.IntN(2) == 0 {
							joiner.topics = append(joiner.topics, topic)
						}
					}
					members = append(members, joiner)
				}
				shares := assign(members, sizes)
				problem := checkComplete(members, sizes, shares)
				if problem == "" && name == "uniform" {
					problem = checkUniform(members, shares, alike)
				}
				if problem != "" {
					t.Fatalf("%s, seed %d: %s\nmembers %v\nshares %v", name, seed, problem, members, shares)
				}
				for i := range members {
					members[i].had = shares[i]
				}
			}
		}
	}
}

func checkComplete(members []subscriber, sizes map[uint32]int32, shares [][]state.PartitionID) string {
	given, wanted := map[state.PartitionID]bool{}, 0
	for i, share := range shares {
		for _, id := range share {
			if given[id] || id.Index >= sizes[id.Topic] || !slices.Contains(members[i].topics, id.Topic) {
				return "a partition went out twice, does not exist, or went to one who does not subscribe"
			}
			given[id] = true
		}
	}
	for topic := range readersOf(members) {
		wanted += int(sizes[topic])
	}
	if len(given) != wanted {
		return "a partition was left out"
	}
	return ""
}

func checkUniform(members []subscriber, shares [][]state.PartitionID, alike bool) string {
	for i, share := range shares {
		kept := 0
		for _, id := range share {
			for j, other := range members {
				if len(shares[j])+2 <= len(share) && slices.Contains(other.topics, id.Topic) {
					return "a partition could go to one who has two fewer"
				}
			}
			if slices.Contains(members[i].had, id) {
				kept++
			}
		}
		if alike && kept != min(len(share), len(members[i].had)) {
			return "a member both lost and gained partitions"
		}
	}
	return ""
}
