package groups

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/errcode"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// MaxOffsetMetadataBytes is Kafka's default. Past it, OFFSET_METADATA_TOO_LARGE.
	MaxOffsetMetadataBytes = 4096

	// A client that commits again within briskGap of an answer, or in a transaction, is taken to stand still until
	// the next, so its commit goes as soon as the append before has returned. One that commits on a timer loses nothing
	// by waiting for company: appends of only such commits are held to one each leisurelyInterval, after a burst.
	briskGap          = 100 * time.Millisecond
	leisurelyInterval = 20 * time.Millisecond
	leisurelyBurst    = 10
	// offsetBytes is the most that an offset takes in a command, besides its metadata.
	offsetBytes = 48
)

// commit is one request's offsets, on their way to the journal.
type commit struct {
	ctx           context.Context
	pieces        []state.Command
	from          committer
	inTransaction bool
	done          reply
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
	waiter := &commit{ctx, split(offsets), committer{offsets.Group, offsets.MemberID}, offsets.In != nil, make(reply, 1)}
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

// pace tells the commits that hold their senders up from the others.
type pace struct {
	answered map[committer]time.Time
	swept    time.Time
}

func (p *pace) pressing(w *commit) bool {
	return w.inTransaction || time.Since(p.answered[w.from]) < briskGap
}

func (p *pace) note(batch []*commit) {
	now := time.Now()
	if now.Sub(p.swept) >= briskGap {
		maps.DeleteFunc(p.answered, func(_ committer, at time.Time) bool { return now.Sub(at) >= briskGap })
		p.swept = now
	}
	for _, w := range batch {
		p.answered[w.from] = now
	}
}

func (c *Coordinator) appendCommits() {
	clients := pace{answered: map[committer]time.Time{}}
	turns := rate.NewLimiter(rate.Every(leisurelyInterval), leisurelyBurst)
	var batch []*commit
	var turn <-chan time.Time // set while the batch waits for company
	for {
		select {
		case <-c.commits.waiting:
			arrived := c.commits.take()
			if batch = append(batch, arrived...); !slices.ContainsFunc(arrived, clients.pressing) {
				if len(batch) > 0 && turn == nil {
					turn = time.After(turns.Reserve().Delay())
				}
				continue
			}
		case <-turn:
			turn = nil
		case <-c.ctx.Done():
			return
		}
		if len(batch) > 0 { // or a pressing commit took it along
			c.appendBatch(batch)
			clients.note(batch)
			batch = nil
		}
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
