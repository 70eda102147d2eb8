package groups

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/agent/internal/errcode"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// MaxOffsetMetadataBytes is Kafka's default. Past it, OFFSET_METADATA_TOO_LARGE.
	MaxOffsetMetadataBytes = 4096

	// commitInterval is the least time between two appends of commits, unless both come from one client
	// alone, which has nobody to share with. It holds an agent to 50 such appends a second.
	commitInterval = 20 * time.Millisecond
	// offsetBytes is the most that an offset takes in a command, besides its metadata.
	offsetBytes = 48
)

// commit is one request's offsets, on their way to the journal.
type commit struct {
	ctx    context.Context
	pieces []state.Command
	from   committer
	done   reply
}

type committer struct{ group, member string }

type commitQueue struct {
	mu      sync.Mutex
	commits []*commit
	waiting chan struct{}
}

// Commit stores offsets, if the state finds their sender entitled to, and returns an error code.
func (c *Coordinator) Commit(ctx context.Context, offsets *state.CommitOffsets) int16 {
	if code := c.Check(offsets.Group); code != 0 {
		return code
	}
	if max(len(offsets.MemberID), len(offsets.InstanceID)) > MaxNameBytes {
		return kerr.UnknownMemberID.Code
	}
	if offsets.In != nil && len(offsets.In.ID) > MaxNameBytes {
		return kerr.InvalidProducerIDMapping.Code
	}
	c.countAsHeartbeat(offsets)
	ctx, cancel := context.WithTimeout(ctx, journalTimeout)
	defer cancel()
	waiter := &commit{ctx, split(offsets), committer{offsets.Group, offsets.MemberID}, make(reply, 1)}
	c.commits.mu.Lock()
	c.commits.commits = append(c.commits.commits, waiter)
	c.commits.mu.Unlock()
	select {
	case c.commits.waiting <- struct{}{}:
	default:
	}
	select {
	case code := <-waiter.done:
		return code
	case <-ctx.Done():
	case <-c.ctx.Done():
	}
	return kerr.CoordinatorNotAvailable.Code
}

func (c *Coordinator) countAsHeartbeat(offsets *state.CommitOffsets) {
	if g := c.loaded(offsets.Group); g != nil && g.lock() {
		defer g.unlock()
		if m, code := g.current(offsets.MemberID, &offsets.InstanceID, offsets.Generation); code == 0 {
			g.keepAlive(m)
		}
	}
}

// split cuts a commit into commands that each fit an entry.
func split(whole *state.CommitOffsets) (pieces []state.Command) {
	var piece *state.CommitOffsets
	size := 0
	for id, offset := range whole.Offsets {
		if size += offsetBytes + len(offset.Metadata); piece == nil || size > pieceBytes {
			piece, size = new(*whole), offsetBytes+len(offset.Metadata)
			piece.Offsets, pieces = map[state.PartitionID]state.GroupOffset{}, append(pieces, piece)
		}
		piece.Offsets[id] = offset
	}
	return pieces
}

// take empties the queue, less the commits whose senders have been told to try again.
func (q *commitQueue) take() []*commit {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := slices.DeleteFunc(q.commits, func(w *commit) bool { return w.ctx.Err() != nil })
	q.commits = nil
	return taken
}

func (c *Coordinator) appendCommits() {
	var last []*commit
	var lastAt time.Time
	for {
		select {
		case <-c.commits.waiting:
		case <-c.ctx.Done():
			return
		}
		batch := c.commits.take()
		if len(batch) == 0 {
			continue
		}
		if alone := len(batch) == 1 && len(last) == 1 && batch[0].from == last[0].from; !alone {
			time.Sleep(time.Until(lastAt.Add(commitInterval)))
			batch = append(batch, c.commits.take()...)
		}
		last, lastAt = batch, time.Now()
		c.appendBatch(batch)
	}
}

func (c *Coordinator) appendBatch(batch []*commit) {
	var commands []state.Command
	for _, w := range batch {
		commands = append(commands, w.pieces...)
	}
	outcomes := c.append(commands...)
	for _, w := range batch {
		var code int16
		for _, outcome := range outcomes[:len(w.pieces)] {
			switch {
			case outcome.Err != nil:
				code = kerr.CoordinatorNotAvailable.Code
			case outcome.Refusal == state.OverCap:
				code = kerr.InvalidCommitOffsetSize.Code
			case outcome.Refusal != "":
				code = errcode.Of(outcome.Refusal)
			}
		}
		outcomes = outcomes[len(w.pieces):]
		w.done <- code
	}
}
