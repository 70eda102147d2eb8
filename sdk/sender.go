package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/semaphore"
)

const (
	// batchOverhead is what a batch of one record takes besides its key, value and headers, rounded up.
	batchOverhead = 96
	// headerOverhead is the most that a header's two lengths take.
	headerOverhead = 10
	// hookHeaderRoom is kept free in a batch for the headers that a hook adds, such as a trace's.
	hookHeaderRoom = 256
	// minBatchLimit is the smallest batch that franz-go allows.
	minBatchLimit = 512
	// batchLimitStep rounds a raised batch limit, so that slowly growing records raise it seldom.
	batchLimitStep = 4 << 10
	// transactionalBatchLimit is the least limit of a transactional producer, whose limit cannot be
	// raised in mid-transaction. It is Kafka's default max.request.size, and fits a default topic.
	transactionalBatchLimit = 1 << 20
	// flushWhenFullAfter spares a flush, which visits every partition, while answers are freeing room record by record.
	flushWhenFullAfter = time.Millisecond
	// unknownTopicRetries gives a topic that is created on first use a few seconds to appear.
	unknownTopicRetries = 20
)

// sender is the untyped half of a producer. It adds three things to franz-go.
//
// It keeps buffer.memory itself, because franz-go ties the wait for room to a
// context that, once ended, also fails other callers' records.
//
// It sends records larger than batch.size, which franz-go refuses, by draining
// the client and replacing it with one whose batches just fit the record.
//
// It follows a topic that is deleted and made again: see stranded.
type sender struct {
	cfg       *config
	room      *semaphore.Weighted
	requests  atomic.Int64 // Produce requests written so far
	endings   atomic.Int64 // and EndTxn requests
	refused   atomic.Bool  // the broker found a batch too large: go back to batch.size
	closing   context.Context
	shut      context.CancelFunc
	abandoned context.Context // ends when closing has stopped waiting
	abandon   context.CancelFunc
	queued    sync.WaitGroup
	stranded  stranded

	deadlines deadlines
	dialError atomic.Pointer[error] // of the latest attempt to connect

	mu         sync.RWMutex // held for writing to replace the client
	client     *kgo.Client
	batchLimit int
}

func newSender(cfg *config) (s *sender, err error) {
	s = &sender{cfg: cfg, room: semaphore.NewWeighted(int64(cfg.bufferMemory))}
	s.batchLimit = s.baseBatchLimit()
	if s.client, err = s.newClient(s.batchLimit); err != nil {
		return nil, err
	}
	s.closing, s.shut = context.WithCancel(context.Background())
	s.abandoned, s.abandon = context.WithCancel(context.Background())
	return s, nil
}

func (s *sender) baseBatchLimit() int {
	least := minBatchLimit
	if s.cfg.transactionalID != "" {
		least = transactionalBatchLimit
	}
	return min(max(s.cfg.batchSize, least), s.cfg.maxRequestSize)
}

var kgoAcks = map[AckLevel]kgo.Acks{AckAll: kgo.AllISRAcks(), AckLeader: kgo.LeaderAck(), AckNone: kgo.NoAck()}

// compression turns Kafka's levels into the nearest of the Go libraries'.
func (c *config) compression() kgo.CompressionCodec {
	switch level := max(c.level, 0); c.codec {
	case Gzip:
		return kgo.GzipCompression().WithLevel(min(cmp.Or(c.gzipLevel, level), 9))
	case Snappy:
		return kgo.SnappyCompression()
	case LZ4:
		if level = cmp.Or(c.lz4Level, level); level > 0 {
			level = int(lz4.Level1) << (min(level, 9) - 1)
		}
		return kgo.Lz4Compression().WithLevel(level)
	case Zstd:
		if level = cmp.Or(c.zstdLevel, level); level != 0 {
			level = int(zstd.EncoderLevelFromZstd(level))
		}
		return kgo.ZstdCompression().WithLevel(level)
	}
	return kgo.NoCompression()
}

func (s *sender) newClient(batchLimit int) (*kgo.Client, error) {
	cfg := s.cfg
	options := []kgo.Opt{
		kgo.RequiredAcks(kgoAcks[cfg.acks]),
		kgo.ProducerBatchCompression(cfg.compression()),
		kgo.ProducerBatchMaxBytes(int32(batchLimit)),
		kgo.BrokerMaxWriteBytes(int32(cfg.maxRequestSize)),
		kgo.ProducerLinger(cfg.linger),
		kgo.MaxBufferedRecords(math.MaxInt),
		kgo.RecordRetries(cfg.retries),
		kgo.UnknownTopicRetries(unknownTopicRetries),
		kgo.ProduceRequestTimeout(cfg.requestTimeout),
		kgo.RecordPartitioner(partitioner{sticky: cfg.sticky}),
		kgo.WithHooks(s),
	}
	if cfg.autoCreate || !cfg.given["allow.auto.create.topics"] {
		options = append(options, kgo.AllowAutoTopicCreation())
	}
	switch {
	case cfg.transactionalID != "":
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 5) // later ones name topics by id
		options = append(options, kgo.TransactionalID(cfg.transactionalID), kgo.TransactionTimeout(cfg.transactionTimeout), kgo.MaxVersions(versions))
	case cfg.idempotent:
		// Otherwise a record in doubt is retried for ever, whatever the settings say.
		options = append(options, kgo.AllowIdempotentProduceCancellation())
	default:
		options = append(options, kgo.DisableIdempotentWrite())
	}
	return cfg.newClient(options...)
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (s *sender) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	switch kmsg.Key(key) {
	case kmsg.Produce:
		s.requests.Add(1)
	case kmsg.EndTxn:
		s.endings.Add(1)
	}
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (s *sender) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	s.dialError.Store(&err)
	if err != nil && kindOf(err) == ErrNotAuthorized { // franz-go would try the same password until the time-out
		s.deadlines.expire(err)
	}
}

// outgoing is a record from its send until its callback.
type outgoing struct {
	record *kgo.Record
	done   func(Receipt, error)
	size   int
	wanted int32 // record.Partition before franz-go placed it
	again  bool  // it has been stranded once
}

func payloadBytes(record *kgo.Record) int {
	size := len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// send either queues the record, and done is called later, or returns why not.
func (s *sender) send(ctx context.Context, record *kgo.Record, done func(Receipt, error)) error {
	size := batchOverhead + payloadBytes(record)
	if err := s.checkSize(size); err != nil {
		return err
	}
	if err := s.reserve(ctx, int64(size)); err != nil {
		return err
	}
	needed := size
	if len(s.cfg.hooks) > 0 {
		record.Context, needed = context.WithoutCancel(ctx), size+hookHeaderRoom
	}
	if err := s.lockClientFor(ctx, needed); err != nil {
		s.room.Release(int64(size))
		return err
	}
	defer s.mu.RUnlock()
	s.queued.Add(1)
	s.produce(outgoing{record: record, done: done, size: size, wanted: record.Partition})
	return nil
}

// produce hands a record to the client. The caller holds mu.
func (s *sender) produce(o outgoing) {
	requestsBefore, deadline := s.requests.Load(), s.deadlines.next(s.cfg.deliveryTimeout)
	s.client.Produce(deadline, o.record, func(_ *kgo.Record, err error) {
		switch {
		case err == nil:
			s.finish(o, nil)
		case errors.Is(err, kerr.UnknownTopicID) && !o.again && s.cfg.transactionalID == "":
			s.strand(o)
		default:
			s.finish(o, s.explain(deadline, o.record, err, s.requests.Load()-requestsBefore))
		}
	})
}

func (s *sender) finish(o outgoing, err error) {
	defer s.queued.Done()
	s.room.Release(int64(o.size))
	receipt := Receipt{Topic: o.record.Topic, Partition: max(o.record.Partition, -1), Offset: o.record.Offset, Timestamp: o.record.Timestamp}
	if err != nil || s.cfg.acks == AckNone {
		receipt.Offset = -1
	}
	o.done(receipt, err)
}

func (s *sender) checkSize(size int) error {
	name, limit := "max.request.size", s.cfg.maxRequestSize
	if s.cfg.bufferMemory < limit {
		name, limit = "buffer.memory", s.cfg.bufferMemory
	}
	if s.cfg.transactionalID != "" && s.baseBatchLimit() < limit {
		name, limit = "batch.size", s.baseBatchLimit()
	}
	if size > limit {
		return failure("record too large", ErrRecordTooLarge, "it takes %d bytes and the limit is %d: raise %s", size, limit, name)
	}
	return nil
}

// explain decides whether a failed record may be in the log all the same.
func (s *sender) explain(deadline context.Context, record *kgo.Record, err error, requestsSince int64) error {
	op := "send to " + record.Topic
	if errors.Is(err, kerr.MessageTooLarge) {
		s.refused.Store(true)
		return failure(op, ErrRecordTooLarge, "%w Check the topic's max.message.bytes against the record and batch.size", err)
	}
	if record.Partition < anyPartition && strings.Contains(err.Error(), "partitioning choice") { // franz-go has no sentinel for it
		return failure(op, ErrNotFound, "the topic has no partition %d", flipNamed(record.Partition))
	}
	if errors.Is(err, context.Canceled) {
		// Without a cause of its own, it failed along with an earlier record that timed out.
		err = cmp.Or(context.Cause(deadline), context.DeadlineExceeded)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = explained{err, "not acknowledged within delivery.timeout.ms"}
		if last := s.dialError.Load(); last != nil && *last != nil {
			err = fmt.Errorf("%w: %w", err, *last)
		}
	}
	neverQueued := record.Partition < 0
	neverValid := isAny(err, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.UnsupportedCompressionType)
	// A refusal speaks for the last attempt alone, so it settles the matter only if there was no other.
	_, answered := errors.AsType[*kerr.Error](err)
	refusedOnce := answered && requestsSince <= 1 && s.cfg.acks != AckNone &&
		(kindOf(err) == ErrNotAuthorized || kindOf(err) == ErrFenced || kindOf(err) == ErrNotFound)
	if neverQueued || neverValid || refusedOnce {
		return wrap(op, err)
	}
	return wrapMaybeWritten(op, err)
}

func (s *sender) reserve(ctx context.Context, size int64) error {
	if err := ctx.Err(); err != nil || s.room.TryAcquire(size) {
		return err
	}
	ctx, cancel := s.untilClosing(ctx)
	defer cancel()
	// Lingering batches can grow no further, so they should leave.
	client := s.current()
	defer time.AfterFunc(flushWhenFullAfter, func() { _ = client.Flush(ctx) }).Stop()
	if s.room.Acquire(ctx, size) != nil {
		return wrap("buffer.memory is full", context.Cause(ctx))
	}
	return nil
}

// lockClientFor read-locks a client whose batches hold a record of the given size.
func (s *sender) lockClientFor(ctx context.Context, size int) error {
	for {
		s.mu.RLock()
		if s.closing.Err() != nil {
			s.mu.RUnlock()
			return ErrClosed
		}
		if s.stranded.waiting.Load() { // the client that they go to must get them first
			s.mu.RUnlock()
			if _, err := s.awaitResend(ctx); err != nil {
				return err
			}
			continue
		}
		if s.batchLimit == s.batchLimitFor(size) {
			return nil
		}
		s.mu.RUnlock()
		if err := s.replaceClient(ctx, size); err != nil {
			return err
		}
	}
}

func (s *sender) batchLimitFor(size int) int {
	limit := s.batchLimit
	if s.refused.Load() {
		limit = s.baseBatchLimit()
	}
	if size <= limit || s.cfg.transactionalID != "" {
		return limit
	}
	return min((size+batchLimitStep-1)/batchLimitStep*batchLimitStep, s.cfg.maxRequestSize)
}

func (s *sender) replaceClient(ctx context.Context, size int) error {
	ctx, cancel := s.untilClosing(ctx)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batchLimit == s.batchLimitFor(size) {
		return nil
	}
	// The new client must not overtake the old.
	if s.client.Flush(ctx) != nil || s.closing.Err() != nil {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	if err := s.renewClient(s.batchLimitFor(size)); err != nil {
		return err
	}
	s.refused.Store(false)
	return nil
}

// renewClient closes the old client first, since a hook such as kprom's serves one at a time. The caller holds mu.
func (s *sender) renewClient(batchLimit int) error {
	s.client.Close()
	client, err := s.newClient(batchLimit)
	if err == nil {
		s.client, s.batchLimit = client, batchLimit
	}
	return err
}

func (s *sender) untilClosing(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.closing, func() { cancel(ErrClosed) })
	return ctx, func() { stop(); cancel(nil) }
}

func (s *sender) current() *kgo.Client {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.client
}

func (s *sender) flush(ctx context.Context) error {
	for {
		client := s.current()
		err, resent := client.Flush(ctx), false
		if err == nil {
			resent, err = s.awaitResend(ctx)
		}
		if err != nil {
			return wrapMaybeWritten("flush", err)
		}
		if !resent && client == s.current() {
			return nil
		}
	}
}

func (s *sender) close(ctx context.Context) error {
	s.shut()
	defer context.AfterFunc(ctx, s.abandon)()
	s.mu.Lock()
	s.mu.Unlock() //nolint:staticcheck // it waits for the sends that got past the check
	err := s.flush(ctx)
	s.abandon()
	s.current().Close()
	s.queued.Wait()
	s.deadlines.expire(ErrClosed)
	return err
}
