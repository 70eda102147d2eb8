package sdk

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Two questions to ask of any error, with errors.Is.
var (
	// ErrRetriable matches an error that may pass by itself. The client has
	// already retried as often as its settings allow.
	ErrRetriable = errors.New("retriable")
	// ErrMaybeWritten matches a failed send or transaction that may have taken
	// effect all the same. One that does not match certainly did not.
	ErrMaybeWritten = errors.New("it may have been written")
)

// Causes that match [ErrRetriable].
var (
	ErrLeaderNotAvailable = errors.New("leader not available")
	ErrNotController      = errors.New("not controller")
	ErrNetwork            = errors.New("network error")
	ErrTimeout            = errors.New("timed out")
	// ErrRebalanced means that the consumer's partitions may have gone to another member.
	ErrRebalanced = errors.New("the group has rebalanced")
)

// Causes that a retry does not cure.
var (
	ErrConfig         = errors.New("invalid configuration")
	ErrRecordTooLarge = errors.New("record too large")
	ErrSerialization  = errors.New("serialization failed")
	// ErrFenced means that a newer producer has taken the transactional id, the transaction timed
	// out, or the broker has forgotten the producer. For a consumer, another has its group.instance.id.
	ErrFenced = errors.New("producer fenced")
	// ErrNotAuthorized covers a failed login, an untrusted certificate and a missing ACL.
	ErrNotAuthorized = errors.New("not authorized")
	// ErrNotFound means that a topic, partition, group or user does not exist.
	ErrNotFound      = errors.New("not found")
	ErrAlreadyExists = errors.New("already exists")
	// ErrNoOffset means that a partition has no valid position and auto.offset.reset is none.
	ErrNoOffset = errors.New("no valid offset")
	ErrClosed   = errors.New("client closed")
)

// ErrEnd is what [Consumer.Poll] returns once a consumer made with [UntilEnd] has read everything.
var ErrEnd = errors.New("end of the partitions")

// DecodeError is a record that its [Serializer] could not read. It matches [ErrSerialization].
type DecodeError struct {
	// Record is the record as stored, ready for a dead-letter topic.
	Record Record[[]byte, []byte]
	Err    error
}

func (e *DecodeError) Error() string {
	return fmt.Sprintf("decode topic %s partition %d offset %d: %v", e.Record.Topic, e.Record.Partition, e.Record.Offset, e.Err)
}

// Unwrap returns [ErrSerialization] and the serializer's error.
func (e *DecodeError) Unwrap() []error { return []error{ErrSerialization, e.Err} }

var (
	retriableKinds = []error{ErrLeaderNotAvailable, ErrNotController, ErrNetwork, ErrTimeout, ErrRebalanced}

	causesByKind = []struct {
		kind   error
		causes []error
	}{
		{ErrRecordTooLarge, []error{kerr.MessageTooLarge, kerr.RecordListTooLarge}},
		{ErrFenced, []error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.FencedInstanceID, kerr.UnreleasedInstanceID}},
		{ErrNotAuthorized, []error{
			kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
			kerr.TransactionalIDAuthorizationFailed, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		}},
		{ErrNotFound, []error{kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.GroupIDNotFound, kerr.ResourceNotFound}},
		{ErrAlreadyExists, []error{kerr.TopicAlreadyExists}},
		{ErrNoOffset, []error{kerr.OffsetOutOfRange}},
		{ErrClosed, []error{kgo.ErrClientClosed}},
		{ErrLeaderNotAvailable, []error{kerr.LeaderNotAvailable, kerr.NotLeaderForPartition}},
		{ErrNotController, []error{kerr.NotController}},
		{ErrRebalanced, []error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch}},
		{ErrTimeout, []error{kerr.RequestTimedOut, kgo.ErrRecordTimeout, context.DeadlineExceeded}},
		{ErrNetwork, []error{kerr.NetworkException, kgo.ErrRecordRetries, io.EOF, io.ErrUnexpectedEOF}},
	}
)

// opError is a failed operation, sorted into one of the exported causes.
type opError struct {
	op           string
	kind         error // nil if no exported cause fits
	cause        error
	maybeWritten bool
}

func (e *opError) Error() string {
	text := e.op + ": " + e.cause.Error()
	if e.maybeWritten {
		text += " (" + ErrMaybeWritten.Error() + ")"
	}
	return text
}

func (e *opError) Unwrap() error { return e.cause }

func (e *opError) Is(target error) bool {
	switch target {
	case ErrMaybeWritten:
		return e.maybeWritten
	case ErrRetriable:
		return slices.Contains(retriableKinds, e.kind) || e.kind == nil && (kerr.IsRetriable(e.cause) || errors.Is(e.cause, kerr.ConcurrentTransactions))
	}
	return target == e.kind
}

// wrap names the operation that err ended, and passes nil through.
func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &opError{op: op, kind: kindOf(err), cause: err}
}

func wrapMaybeWritten(op string, err error) error {
	return &opError{op: op, kind: kindOf(err), cause: err, maybeWritten: true}
}

func failure(op string, kind error, format string, args ...any) error {
	return &opError{op: op, kind: kind, cause: fmt.Errorf(format, args...)}
}

func configError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrConfig, fmt.Errorf(format, args...))
}

// brokerError prefers the broker's own explanation to the generic one of its error code.
func brokerError(op string, err error, message string) error {
	if err == nil || message == "" {
		return wrap(op, err)
	}
	return wrap(op, explained{err, message})
}

type explained struct {
	error
	message string
}

func (e explained) Error() string { return e.message }
func (e explained) Unwrap() error { return e.error }

func kindOf(err error) error {
	if known, ok := errors.AsType[*opError](err); ok {
		return known.kind
	}
	for _, entry := range causesByKind {
		if isAny(err, entry.causes...) {
			return entry.kind
		}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return ErrNotAuthorized
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" { // how crypto/tls reports a refused handshake
		return ErrNotAuthorized
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return ErrTimeout
	} else if ok || kgo.IsRetryableBrokerErr(err) {
		return ErrNetwork
	}
	return nil
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
