package sdk

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Tx sends records within one transaction. It is safe for many goroutines, and
// valid until the function that was given it returns.
type Tx[K, V any] struct {
	producer *Producer[K, V]
	gate     sync.RWMutex // keeps a late send out of the next transaction
	ended    bool

	mu     sync.Mutex
	wrote  bool
	failed error
}

// Send queues a message. There is no need to wait or check: the commit waits for
// every send, and if any fails the transaction aborts and reports it. The error
// only tells early that this is going to happen.
func (tx *Tx[K, V]) Send(ctx context.Context, message Message[K, V]) error {
	tx.gate.RLock()
	defer tx.gate.RUnlock()
	if tx.ended {
		return failure("send to "+message.Topic, ErrClosed, "the transaction has ended")
	}
	tx.producer.enqueue(ctx, &message, tx.note)
	_, err := tx.outcome()
	return err
}

func (tx *Tx[K, V]) note(_ Receipt, err error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.wrote = true
	if tx.failed == nil && err != nil {
		// The abort removes any doubt about the write.
		tx.failed = &opError{op: "transaction aborted", kind: kindOf(err), cause: withoutDoubt(err)}
	}
}

func (tx *Tx[K, V]) outcome() (wrote bool, err error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.wrote, tx.failed
}

func (tx *Tx[K, V]) end() {
	tx.gate.Lock()
	defer tx.gate.Unlock()
	tx.ended = true
}

func withoutDoubt(err error) error {
	if op, ok := err.(*opError); ok {
		return &opError{op: op.op, kind: op.kind, cause: op.cause}
	}
	return err
}

// Transact runs fn in a transaction. It commits if fn returns nil and every send
// succeeds, and aborts on an error or a panic. It needs [TransactionalID].
// Transactions of one producer run one at a time.
//
// An error means that nothing was committed, unless it matches [ErrMaybeWritten].
// After [ErrFenced], close the producer.
func (p *Producer[K, V]) Transact(ctx context.Context, fn func(*Tx[K, V]) error) error {
	return p.transact(ctx, fn, nil)
}

// transact calls beforeCommit, if any, once all of fn's sends have been acknowledged.
func (p *Producer[K, V]) transact(ctx context.Context, fn func(*Tx[K, V]) error, beforeCommit func(wrote bool) error) (err error) {
	if err := p.checkTransactional(); err != nil {
		return err
	}
	select {
	case p.transacting <- struct{}{}:
		defer func() { <-p.transacting }()
	case <-ctx.Done():
		return wrap("begin transaction", ctx.Err())
	}
	if err := p.begin(ctx); err != nil {
		return err
	}

	client, tx := p.sender.current(), &Tx[K, V]{producer: p}
	var returned, committed bool // fn returned nil; the commit succeeded
	defer func() {
		if committed {
			return
		}
		tx.end()
		// franz-go would take the id back on the next transaction, and so fence the rightful owner.
		if _, sendErr := tx.outcome(); kindOf(sendErr) == ErrFenced || returned && kindOf(err) == ErrFenced {
			p.fenced = withoutDoubt(cmp.Or(sendErr, err))
		} else if abortErr := p.abort(ctx); abortErr != nil {
			err = errors.Join(err, abortErr)
		}
	}()

	if err := fn(tx); err != nil {
		return err
	}
	returned = true
	tx.end()
	if err := client.Flush(ctx); err != nil {
		return wrap("transaction aborted", err)
	}
	wrote, err := tx.outcome()
	if err == nil && beforeCommit != nil {
		err = beforeCommit(wrote)
	}
	if err != nil {
		return err
	}
	// Giving up halfway would only leave the outcome unknown.
	ending, cancel := p.sender.cfg.detach(ctx)
	defer cancel()
	endingsBefore := p.sender.endings.Load()
	switch err := client.EndTransaction(ending, kgo.TryCommit); {
	case err == nil:
		committed = true
		return nil
	case isAny(err, kerr.OperationNotAttempted, kerr.TransactionAbortable),
		kindOf(err) == ErrFenced && p.sender.endings.Load()-endingsBefore <= 1: // no earlier attempt can have landed
		return wrap("transaction aborted", err)
	default:
		return wrapMaybeWritten("commit transaction", err)
	}
}

func (p *Producer[K, V]) checkTransactional() error {
	if p.sender.cfg.transactionalID == "" {
		return configError("transactions need a transactional.id")
	}
	return nil
}

func (p *Producer[K, V]) begin(ctx context.Context) error {
	const op = "begin transaction"
	if p.sender.closing.Err() != nil {
		return wrap(op, ErrClosed)
	}
	if p.fenced != nil {
		return p.fenced
	}
	// Finish an abort that could not reach the broker earlier. Without one this does nothing.
	if err := p.abort(ctx); err != nil {
		return err
	}
	client := p.sender.current()
	// This fences older producers now, and bounds the wait by ctx; it fails again below unless it is recoverable.
	if _, _, err := client.ProducerID(ctx); ctx.Err() != nil {
		return wrap(op, ctx.Err())
	} else if kindOf(err) == ErrFenced {
		p.fenced = wrap(op, err)
		return p.fenced
	}
	return wrap(op, client.BeginTransaction())
}

func (p *Producer[K, V]) abort(ctx context.Context) error {
	ctx, cancel := p.sender.cfg.detach(ctx)
	defer cancel()
	client := p.sender.current()
	err := client.AbortBufferedRecords(ctx)
	if err == nil {
		err = client.EndTransaction(ctx, kgo.TryAbort)
	}
	if err = wrap("abort transaction", err); kindOf(err) == ErrFenced {
		p.fenced = err
	}
	return err
}

// detach returns a context for cleaning up after ctx may have ended.
func (c *config) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), c.requestTimeout)
}

// membership is what lets the broker refuse the offsets of a member that has lost its partitions.
type membership struct {
	group, member string
	generation    int32
}

// sendOffsets makes a group's offsets part of the open transaction.
func (s *sender) sendOffsets(ctx context.Context, from membership, offsets map[TopicPartition]kgo.EpochOffset) error {
	const op = "add offsets to the transaction"
	client := s.current()
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		return wrap(op, err)
	}
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = s.cfg.transactionalID, id, epoch, from.group
	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch = s.cfg.transactionalID, id, epoch
	commit.Group, commit.MemberID, commit.Generation = from.group, from.member, from.generation
	for name, partitions := range nest(offsets) {
		topic := kmsg.NewTxnOffsetCommitRequestTopic()
		topic.Topic = name
		for number, at := range partitions {
			partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
			partition.Partition, partition.Offset, partition.LeaderEpoch = number, at.Offset, at.Epoch
			topic.Partitions = append(topic.Partitions, partition)
		}
		commit.Topics = append(commit.Topics, topic)
	}

	return s.cfg.retry(ctx, func() error {
		added, err := add.RequestWith(ctx, client)
		if err != nil {
			return wrap(op, err)
		}
		if added.ErrorCode != 0 {
			return wrap(op, kerr.ErrorForCode(added.ErrorCode))
		}
		committed, err := commit.RequestWith(ctx, client)
		if err != nil {
			return wrap(op, err)
		}
		for _, topic := range committed.Topics {
			for _, partition := range topic.Partitions {
				if partition.ErrorCode != 0 {
					return wrap(op, kerr.ErrorForCode(partition.ErrorCode))
				}
			}
		}
		return nil
	})
}
