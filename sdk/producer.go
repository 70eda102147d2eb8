package sdk

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Producer sends records with keys of type K and values of type V. It is safe
// for many goroutines, and keeps the order of one goroutine's sends to a partition.
type Producer[K, V any] struct {
	encoder encoder[K, V]
	sender  *sender

	transacting chan struct{} // holds a token while a transaction runs
	fenced      error         // guarded by transacting

	mu         sync.Mutex
	unreported error // the first failure that had no callback to go to
}

// NewProducer checks the options and returns a producer, which connects on first use.
func NewProducer[K, V any](keys Serializer[K], values Serializer[V], options ...Option) (*Producer[K, V], error) {
	cfg, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	if err := cfg.checkProducer(); err != nil {
		return nil, err
	}
	sender, err := newSender(cfg)
	if err != nil {
		return nil, err
	}
	return &Producer[K, V]{encoder: newEncoder(keys, values), sender: sender, transacting: make(chan struct{}, 1)}, nil
}

// Send writes one message and waits for the acknowledgement. That takes an
// upload, so for throughput use [Producer.SendAsync] or many goroutines. If ctx
// ends first, the message stays on its way and the error matches [ErrMaybeWritten].
func (p *Producer[K, V]) Send(ctx context.Context, message Message[K, V]) (Receipt, error) {
	return await(ctx, message, p.SendAsync)
}

// SendAsync queues a message. It waits only while buffer.memory is full, and ctx
// bounds only that wait.
//
// done is called exactly once, in order within a partition; for a message that
// could not be queued, before SendAsync returns. It must be quick, and must not
// call the producer. If done is nil, the next Flush or Close reports a failure.
func (p *Producer[K, V]) SendAsync(ctx context.Context, message Message[K, V], done func(Receipt, error)) {
	if done == nil {
		done = p.remember
	}
	if p.sender.cfg.transactionalID != "" {
		done(unsent(message.Topic), configError("a producer with a transactional.id sends only inside Transact"))
		return
	}
	record, err := p.encoder.encode(&message)
	p.sender.enqueue(ctx, message.Topic, record, err, done)
}

// Flush sends what is queued without lingering, and waits until every callback
// has run. It returns the first failure, since the last Flush, of a send without a callback.
func (p *Producer[K, V]) Flush(ctx context.Context) error {
	return errors.Join(p.sender.flush(ctx), p.takeUnreported())
}

// Close flushes, for at most delivery.timeout.ms, and releases the producer.
func (p *Producer[K, V]) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), p.sender.cfg.deliveryTimeout)
	defer cancel()
	return p.Shutdown(ctx)
}

// Shutdown is Close with a limit of the caller's choosing. Messages that are
// still queued when ctx ends fail with [ErrClosed].
func (p *Producer[K, V]) Shutdown(ctx context.Context) error {
	return errors.Join(p.sender.close(ctx), p.takeUnreported())
}

func (p *Producer[K, V]) remember(_ Receipt, err error) {
	if err == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unreported == nil {
		p.unreported = err
	}
}

func (p *Producer[K, V]) takeUnreported() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.unreported
	p.unreported = nil
	return err
}

// enqueue sends a record, unless encoding it failed with err. Either way done is called.
func (s *sender) enqueue(ctx context.Context, topic string, record *kgo.Record, err error, done func(Receipt, error)) {
	if err == nil {
		err = s.send(ctx, record, done)
	}
	if err != nil {
		done(unsent(topic), wrap("send to "+topic, err))
	}
}

func unsent(topic string) Receipt { return Receipt{Topic: topic, Partition: -1, Offset: -1} }

// await turns an asynchronous send into a blocking one.
func await[K, V any](ctx context.Context, message Message[K, V], send func(context.Context, Message[K, V], func(Receipt, error))) (Receipt, error) {
	type outcome struct {
		receipt Receipt
		err     error
	}
	finished := make(chan outcome, 1)
	send(ctx, message, func(receipt Receipt, err error) { finished <- outcome{receipt, err} })
	select {
	case o := <-finished:
		return o.receipt, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-finished: // a known outcome is better than a doubt
		return o.receipt, o.err
	default:
		return unsent(message.Topic), wrapMaybeWritten("send to "+message.Topic, ctx.Err())
	}
}
