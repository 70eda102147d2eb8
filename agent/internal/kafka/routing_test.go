package kafka

import (
	"testing"
	"time"

	"github.com/millrace/millrace/metadata"
)

func TestAStrayPartitionIsServedForAWhileAndThenNever(t *testing.T) {
	self, other := &metadata.Member{NodeID: 1}, &metadata.Member{NodeID: 2}
	r := routes{spreads: true}
	began := time.Now()
	for i, step := range []struct {
		leader        *metadata.Member
		at            time.Duration
		serve, hangUp bool
	}{
		{other, 0, true, false},
		{self, strayTolerance / 2, true, false}, // which starts the count again
		{other, strayTolerance, true, false},
		{other, 2*strayTolerance - 1, true, false},
		{other, 2 * strayTolerance, false, false},
		{other, 3 * strayTolerance, false, false},
		{self, 4 * strayTolerance, false, true},
	} {
		r.local = []*metadata.Member{step.leader}
		if serve, hangUp := r.judge(0, self.NodeID, began.Add(step.at)); serve != step.serve || hangUp != step.hangUp {
			t.Errorf("step %d: serve %v, hang up %v", i, serve, hangUp)
		}
	}
}

// KafkaJS sends nothing but Produce on most of its connections.
func TestAClientThatHasShownNothingOfItselfIsNeverAStray(t *testing.T) {
	r, began := routes{sole: &metadata.Member{NodeID: 2}}, time.Now()
	for _, at := range []time.Duration{0, 2 * strayTolerance} {
		if serve, hangUp := r.judge(0, 1, began.Add(at)); !serve || hangUp {
			t.Errorf("after %v: serve %v, hang up %v", at, serve, hangUp)
		}
	}
}
