package console

import (
	"net/http"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/offsetspec"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxResetPartitions bounds a preview, of which seeksAtOnce are sought by time side by side.
	maxResetPartitions, seeksAtOnce = 5000, 8
)

// move is one step of a reset. The browser sends the preview's back, so what is applied is what was shown.
type move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`

	id state.PartitionID
}

type resetForm struct {
	Name string
	// To, and Topic and Partition if they are set, ask for a preview. Moves apply one.
	To, Topic string
	Partition *int32
	Moves     []move
}

func (c *Console) previewReset(call *call, form resetForm) (any, error) {
	to, err := offsetspec.Parse(form.To, c.Journal.Now())
	if err != nil {
		return nil, refusal{http.StatusBadRequest, err}
	}
	var moves []move
	c.Journal.Walk(func(s *state.State, pause func()) {
		if !call.mayHave(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, form.Name) {
			return
		}
		progress := c.Lag.Look(s, form.Name, call.seesTopic, pause).Progress
		for _, id := range state.SortedPartitions(progress) {
			at, p := progress[id], s.Partition(id)
			if p != nil && at.Committed >= 0 && (form.Topic == "" || form.Topic == at.Topic) && (form.Partition == nil || *form.Partition == id.Index) {
				moves = append(moves, move{at.Topic, id.Index, at.Committed, target(to, at.Committed, p.Start, p.End), id})
			}
			pause()
		}
	})
	switch {
	case len(moves) == 0:
		return nil, refuse(http.StatusNotFound, "the group has no offsets there that you may see")
	case len(moves) > maxResetPartitions:
		return nil, refuse(http.StatusBadRequest, "that is over %d partitions: choose a topic, or use `millrace group reset`", maxResetPartitions)
	case to.Kind != offsetspec.AtTime:
		return moves, nil
	}
	seeks, ctx := errgroup.WithContext(call.Context())
	seeks.SetLimit(seeksAtOnce)
	for i := range moves {
		seeks.Go(func() error {
			found, err := c.Reader.FirstAtOrAfter(ctx, moves[i].id, max(to.Time.UnixMilli(), 0))
			if found.Offset >= 0 {
				moves[i].To = found.Offset
			}
			return err
		})
	}
	return moves, seeks.Wait()
}

// target is the end for a time, which is where that leads if no record is as late.
func target(to offsetspec.Spec, committed, start, end int64) int64 {
	switch to.Kind {
	case offsetspec.Earliest:
		return start
	case offsetspec.AtOffset:
		return min(max(to.Offset, start), end)
	case offsetspec.Shift:
		return to.Shifted(committed, start, end)
	}
	return end
}

func (c *Console) reset(call *call, form resetForm) (any, error) {
	offsets, current := map[state.PartitionID]int64{}, len(form.Moves) > 0 && call.seesGroup(form.Name)
	c.Journal.Walk(func(s *state.State, pause func()) {
		progress := c.Lag.Look(s, form.Name, call.seesTopic, pause).Progress
		for _, m := range form.Moves {
			var id state.PartitionID
			if t := s.TopicNamed(m.Topic); t != nil {
				id = state.PartitionID{Topic: t.Number, Index: m.Partition}
			}
			at, known := progress[id]
			offsets[id], current = m.To, current && known && at.Committed == m.From && m.To >= 0 && m.To <= at.End
			pause()
		}
	})
	if !current {
		return nil, refuse(http.StatusConflict, "the group has moved since the preview: stop its consumers, and preview again")
	}
	code, err := c.Broker.ResetAs(call.Context(), call.caller, clientID, form.Name, offsets)
	if err != nil {
		err = outcome(code, new(err.Error()))
	}
	return struct{}{}, err
}
