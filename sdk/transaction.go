package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Tx sends records within one transaction. It is safe for many goroutines, and
// valid until the function that was given it returns.
type Tx[K, V any] struct {
	encoder encoder[K, V]
	core    *transaction
}

// WithTypes returns the same transaction, for sending keys and values of other types.
func WithTypes[K, V, OldK, OldV any](tx *Tx[OldK, OldV], keys Serializer[K], values Serializer[V]) *Tx[K, V] {
	return &Tx[K, V]{newEncoder(keys, values), tx.core}
}

// Send queues a message. There is no need to wait or check: the commit waits for
// every send, and if any fails the transaction aborts and reports it. The error
// only tells early that this is going to happen.
func (tx *Tx[K, V]) Send(ctx context.Context, message Message[K, V]) error {
	record, err := tx.encoder.encode(&message)
	return tx.core.send(ctx, message.Topic, record, err)
}

// transaction is the untyped half of a Tx.
type transaction struct {
	sender *sender
	gate   sync.RWMutex // keeps a late send out of the next transaction
	ended  bool

	// The broker's clock starts at the first send.
	first   sync.Once
	began   time.Time
	onFirst func()

	mu     sync.Mutex
	wrote  bool
	failed error
	remade map[string]bool // topics that franz-go knows by an old id
}

func (tx *transaction) send(ctx context.Context, topic string, record *kgo.Record, unencoded error) error {
	tx.gate.RLock()
	defer tx.gate.RUnlock()
	if tx.ended {
		return failure("send to "+topic, ErrClosed, "the transaction has ended")
	}
	tx.first.Do(func() {
		if tx.began = time.Now(); tx.onFirst != nil {
			tx.onFirst()
		}
	})
	tx.sender.enqueue(ctx, topic, record, unencoded, tx.note)
	_, err := tx.outcome()
	return err
}

func (tx *transaction) note(receipt Receipt, err error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.wrote = true
	if tx.failed == nil && err != nil {
		// The abort removes any doubt about the write.
		tx.failed = &opError{op: "transaction aborted", kind: kindOf(err), cause: withoutDoubt(err)}
	}
	if errors.Is(err, kerr.UnknownTopicID) {
		tx.remade[receipt.Topic] = true
	}
}

func (tx *transaction) outcome() (wrote bool, err error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.wrote, tx.failed
}

func (tx *transaction) end() {
	tx.gate.Lock()
	defer tx.gate.Unlock()
	tx.ended = true
}

// forgetRemade lets the next transaction write to topics that were made again.
func (tx *transaction) forgetRemade() {
	tx.mu.Lock()
	topics := slices.Collect(maps.Keys(tx.remade))
	tx.mu.Unlock()
	tx.sender.current().PurgeTopicsFromProducing(topics...)
}

// errOverdue ends a transaction that was aborted just before the broker would have timed it out.
var errOverdue = errors.New("the transaction ran out of time")

// guard aborts tx when nine tenths of its time are gone, since the broker's own abort would fence the producer.
// It returns a function that ends tx and the watch, and reports whether that was too late.
func (p *Producer[K, V]) guard(ctx context.Context, tx *transaction, overdue func()) func() bool {
	var timer *time.Timer
	aborted := make(chan struct{})
	if overdue != nil {
		tx.onFirst = func() {
			timer = time.AfterFunc(p.sender.cfg.transactionTimeout/10*9, func() {
				defer close(aborted)
				overdue()
				tx.end()
				_ = p.abort(ctx) // transact aborts again, and reports that
			})
		}
	}
	return sync.OnceValue(func() bool {
		if tx.end(); timer == nil || timer.Stop() {
			return false
		}
		<-aborted
		return true
	})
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
	return p.transact(ctx, nil, fn, nil)
}

// transact calls beforeCommit, if any, once all of fn's sends have been acknowledged.
// With overdue, it calls that and returns errOverdue rather than let the broker time fn out.
func (p *Producer[K, V]) transact(ctx context.Context, overdue func(), fn func(*Tx[K, V]) error, beforeCommit func(wrote bool) error) (err error) {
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

	client, tx := p.sender.current(), &transaction{sender: p.sender, remade: map[string]bool{}}
	endedLate := p.guard(ctx, tx, overdue)
	var returned, committed bool // fn returned nil; the commit succeeded
	defer func() {
		if committed {
			return
		}
		endedLate()
		// franz-go would take the id back on the next transaction, and so fence the rightful owner.
		if _, sendErr := tx.outcome(); kindOf(sendErr) == ErrFenced || returned && kindOf(err) == ErrFenced {
			p.fenced = withoutDoubt(cmp.Or(sendErr, err))
		} else if abortErr := p.abort(ctx); abortErr != nil {
			err = errors.Join(err, abortErr)
		}
		if p.fenced == nil && errors.Is(err, kerr.InvalidProducerIDMapping) {
			err = errors.Join(p.checkID(ctx, "transaction"), err)
		}
		tx.forgetRemade()
		if limit := p.sender.cfg.transactionTimeout; errors.Is(err, ErrFenced) && !tx.began.IsZero() && time.Since(tx.began) > limit {
			err = fmt.Errorf("%w; it outlasted transaction.timeout.ms (%v)", err, limit)
		}
	}()

	if err := fn(&Tx[K, V]{p.encoder, tx}); endedLate() {
		return errOverdue
	} else if err != nil {
		return err
	}
	returned = true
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
	// This fences older producers now, and bounds the wait by ctx; it fails again below unless it is recoverable.
	if err := cmp.Or(p.checkID(ctx, op), wrap(op, ctx.Err())); err != nil {
		return err
	}
	return wrap(op, p.sender.current().BeginTransaction())
}

// checkID returns an error only if the producer has lost its id for good. Call it after an abort, in which
// franz-go gets a new one where the broker's protocol allows that.
func (p *Producer[K, V]) checkID(ctx context.Context, op string) error {
	switch _, _, err := p.sender.current().ProducerID(ctx); {
	case kindOf(err) == ErrFenced:
		p.fenced = wrap(op, err)
	case errors.Is(err, kerr.InvalidProducerIDMapping):
		p.fenced = failure(op, ErrFenced, "the broker no longer knows this producer, as after a recovery or a long idleness: make a new one: %w", err)
	}
	return p.fenced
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
