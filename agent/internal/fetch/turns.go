package fetch

import (
	"math/rand/v2"

	"github.com/millrace/millrace/metadata/state"
)

// maxOwed bounds what one consumer's Turns remember. Past it, chance decides who joins the queue.
const maxOwed = 1024

// Turns keeps one consumer's partitions from starving. It goes by partition and not by position, since clients reorder their lists.
type Turns struct {
	// owed holds the partitions that had records and got none, each with its place in the queue.
	owed   map[state.PartitionID]uint64
	joined uint64
}

// Begin gives the request's first turn to the partition that has gone without for longest.
func (t *Turns) Begin(request *Request) {
	request.First = 0
	earliest := t.joined + 1
	for i := range request.Wants {
		if place, owed := t.owed[request.Wants[i].Partition]; owed && place < earliest {
			request.First, earliest = i, place
		}
	}
}

// End notes who went without in an answered request.
func (t *Turns) End(request *Request) {
	wants, from := request.Wants, request.First
	owed := func(w *Want) bool {
		return len(w.Records) == 0 && w.Refusal == "" && w.Err == nil && w.Offset < w.limit(request.ReadCommitted)
	}
	if len(t.owed) == maxOwed { // or those that are no longer asked for could keep the queue full
		asked := map[state.PartitionID]uint64{}
		for i := range wants {
			if place, known := t.owed[wants[i].Partition]; known {
				asked[wants[i].Partition] = place
			}
		}
		t.owed = asked
	}
	for i := range wants {
		if !owed(&wants[i]) || i == request.First { // one that cannot use its turn must not keep it
			delete(t.owed, wants[i].Partition)
		}
	}
	if len(wants) > maxOwed {
		from = rand.IntN(len(wants))
	}
	for i := range wants {
		w := &wants[(from+1+i)%len(wants)]
		if _, known := t.owed[w.Partition]; !known && owed(w) && len(t.owed) < maxOwed {
			if t.owed == nil {
				t.owed = map[state.PartitionID]uint64{}
			}
			t.joined++
			t.owed[w.Partition] = t.joined
		}
	}
}
