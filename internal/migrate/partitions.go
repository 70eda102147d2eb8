package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/internal/parallel"
)

type partitionKey struct {
	copyID [16]byte
	index  int32
}

// partition is what a copier knows of one. Its cursor belongs to the pump that holds it, and the copier's lock guards the rest.
type partition struct {
	cursor
	copyID [16]byte
	// users counts the pump that holds it, and its writes. Without any it is idle, and can be started.
	users   int
	stopped bool
	// checked is set once the copy's last records were found on the source, until reading that fails.
	checked bool
	// fresh is set from when this copier began it until it has caught up. Retention may well outrun that first pass.
	fresh    bool
	failure  error
	failedAt time.Time
	// The source has the offsets from start to stable. target was the latter when it was first seen.
	start, stable, target, stored int64
}

func (c *copier) tendPartitions(ctx context.Context, t *topic, busy map[*partition]bool) (err error) {
	parts, errs := make([]*partition, len(t.source.logs)), make([]error, len(t.source.logs))
	var idle []int
	c.mu.Lock()
	for index := range parts {
		var startable bool
		if parts[index], startable, errs[index] = c.observe(t, index, busy); startable {
			idle = append(idle, index)
		}
	}
	c.mu.Unlock()
	parallel.Each(len(idle), atOnce, func(_, i int) { errs[idle[i]] = c.check(ctx, t, idle[i], parts[idle[i]]) })

	// If one partition is not the one that was copied, the others may not be either. Nothing is added or dropped then.
	if index := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, errDiverged) }); index >= 0 {
		c.stop(parts)
		return inPartition(index, errs[index])
	}
	trims := map[int32]int64{}
	for index := range parts {
		_, startable := slices.BinarySearch(idle, index)
		if source, here := t.logs(index); errs[index] == nil && here.start < source.start && (startable || source.start <= here.end) {
			trims[int32(index)] = source.start
		}
	}
	if err := c.followStarts(ctx, t.name, trims); err != nil {
		return err
	}
	for _, index := range idle {
		if errs[index] == nil {
			errs[index] = c.start(ctx, t, index, parts[index])
		}
	}
	for index := range errs {
		err = worse(err, inPartition(index, errs[index]))
	}
	return err
}

func (c *copier) stop(parts []*partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, part := range parts {
		if part != nil {
			part.stopped, part.checked = true, false
		}
	}
}

// trouble leaves out the failure that only says that the partition is no longer where it was thought to be.
func (p *partition) trouble() error {
	if errors.Is(p.failure, kerr.OffsetOutOfRange) {
		return nil
	}
	return p.failure
}

// observe notes what a survey found of a partition, and reports whether to start it. The caller holds the lock.
func (c *copier) observe(t *topic, index int, busy map[*partition]bool) (part *partition, startable bool, err error) {
	source, here := t.logs(index)
	key := partitionKey{t.id, int32(index)}
	if part, err = c.partitions[key], cmp.Or(source.err, here.err); err != nil {
		return part, false, err
	}
	if part == nil {
		part = &partition{copyID: t.id, target: source.stable}
		c.partitions[key] = part
	}
	if here.end > part.stored {
		c.moved.Add(1) // perhaps by another copier
	}
	part.start, part.stable, part.stored = source.start, source.stable, max(part.stored, here.end)
	part.fresh = here.end == 0 || part.fresh && here.end < part.target
	if busy[part] || lasting(part.failure) && time.Since(part.failedAt) < refusalPause {
		return part, false, part.trouble()
	}
	if err = t.fits(index); errors.Is(err, errTrimmed) && (part.fresh || c.SkipTrimmed) {
		c.Note(fmt.Sprintf("%s: partition %d goes on from offset %d, since the source has dropped all before that", t.name, index, source.start))
		err = nil
	}
	return part, err == nil, err
}

// check makes sure that the source still has the records with which an idle partition's copy ends.
func (c *copier) check(ctx context.Context, t *topic, index int, part *partition) error {
	c.mu.Lock()
	checked := part.checked && part.epoch == t.source.logs[index].epoch
	c.mu.Unlock()
	if checked {
		return nil
	}
	err := c.compareTails(ctx, t, index)
	if err != nil {
		c.fail(part, err, true)
	}
	return err
}

// start gives an idle partition to its leader's pump. It returns the trouble that stopped it, until a write shows that to be over.
func (c *copier) start(ctx context.Context, t *topic, index int, part *partition) error {
	source, here := t.logs(index)
	c.mu.Lock()
	defer c.mu.Unlock()
	// With the epoch, a leader that may have truncated the log refuses the next fetch, and the partition is checked again.
	part.cursor = t.cursor(t.source, index, max(source.start, here.end))
	part.epoch, part.stored, part.users, part.stopped, part.checked = source.epoch, part.next, 1, false, true
	if part.next >= source.stable || lasting(part.failure) {
		part.failure = nil
	}
	if part.next > here.end {
		c.wake()
	}
	p := c.pumps[source.leader]
	if p == nil {
		p = &pump{copier: c, leader: int(source.leader), turns: make(chan struct{}, writesInFlight), arrived: make(chan struct{}, 1)}
		p.agent.Store(-1)
		c.pumps[source.leader] = p
		c.tasks.Go(func() { p.run(ctx) })
	}
	p.given = append(p.given, part)
	signal(p.arrived)
	return part.trouble()
}

// fail stops a partition. After a trouble with the source, it is checked again.
func (c *copier) fail(part *partition, err error, doubtsSource bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !part.stopped || lasting(err) || part.users == 0 { // the writes behind one that failed fail too, and say less
		part.failure, part.failedAt = err, time.Now()
	}
	part.stopped, part.checked = true, part.checked && !doubtsSource
}

// written takes a write's outcome for one partition.
func (c *copier) written(p piece, err error) {
	if err != nil {
		c.fail(p.partition, err, false)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		if c.untilEnd && p.stored < p.target && p.end >= p.target {
			c.wake()
		}
		if p.stored, c.bytes = max(p.stored, p.end), c.bytes+int64(len(p.batches)); !p.stopped {
			p.failure = nil
		}
		c.moved.Add(1)
	}
	c.release(p.partition)
}

// release is called with the lock held.
func (c *copier) release(part *partition) {
	if part.users--; part.users == 0 {
		c.wake()
	}
}
