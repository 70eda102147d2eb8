package kafka

import (
	"testing"
	"time"

	"github.com/millrace/millrace/metadata"
)

func TestAStrayPartitionIsServedForAWhileAndThenNever(t *testing.T) {
	self, other := &metadata.Member{NodeID: 1}, &metadata.Member{NodeID: 2}
	var r routes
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
