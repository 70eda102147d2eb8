package sdk

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that a dead letter has besides the record's own. Their values are text.
const (
	HeaderDeadLetterTopic     = deadLetterPrefix + "topic"
	HeaderDeadLetterPartition = deadLetterPrefix + "partition"
	HeaderDeadLetterOffset    = deadLetterPrefix + "offset"
	HeaderDeadLetterTimestamp = deadLetterPrefix + "timestamp" // in milliseconds since 1970
	HeaderDeadLetterGroup     = deadLetterPrefix + "group"
	HeaderDeadLetterAttempts  = deadLetterPrefix + "attempts"
	HeaderDeadLetterError     = deadLetterPrefix + "error"
)

const (
	deadLetterPrefix = "dead-letter-"
	// maxErrorHeaderBytes keeps an error that quotes its record from making the letter too large.
	maxErrorHeaderBytes = 1024
)

// DeadLetters makes the guarantee loops copy a record to a topic and go on, when its handler fails
// for the last time or with a [Permanent] error. So does a record that does not decode, unless there
// is an [OnDecodeError]. If the copy cannot be written, the loop returns and the record is not committed.
func DeadLetters(topic string) Option {
	return func(c *config) error {
		if !legalName.MatchString(topic) {
			return errors.New("the option DeadLetters takes the name of a topic")
		}
		c.deadLetters = topic
		return nil
	}
}

// deadLetter is stamped with the present, so that retention does not take an old record's copy at once.
func (c *config) deadLetter(record *kgo.Record, why setback) *kgo.Record {
	letter := &kgo.Record{Topic: c.deadLetters, Partition: anyPartition, Key: record.Key, Value: record.Value}
	for _, header := range record.Headers {
		if !strings.HasPrefix(header.Key, deadLetterPrefix) { // from an earlier death
			letter.Headers = append(letter.Headers, header)
		}
	}
	reason := why.err.Error()
	for _, pair := range [][2]string{
		{HeaderDeadLetterTopic, record.Topic},
		{HeaderDeadLetterPartition, strconv.Itoa(int(record.Partition))},
		{HeaderDeadLetterOffset, strconv.FormatInt(record.Offset, 10)},
		{HeaderDeadLetterTimestamp, strconv.FormatInt(record.Timestamp.UnixMilli(), 10)},
		{HeaderDeadLetterGroup, c.group},
		{HeaderDeadLetterAttempts, strconv.Itoa(why.attempts)},
		{HeaderDeadLetterError, strings.ToValidUTF8(reason[:min(len(reason), maxErrorHeaderBytes)], "")},
	} {
		letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: pair[0], Value: []byte(pair[1])})
	}
	return letter
}

// postbox writes dead letters outside a Kafka transaction.
type postbox struct{ sender *sender }

func (c *config) openPostbox() (box postbox, err error) {
	if c.deadLetters == "" {
		return box, nil
	}
	// Whatever the application's producer does, a letter must be safe before its record is committed.
	// Hooks stay with the consumer, since one kprom.Metrics cannot serve two clients.
	own := *c
	own.acks, own.idempotent, own.transactionalID, own.hooks = AckAll, true, "", nil
	box.sender, err = newSender(&own)
	return box, err
}

func (b postbox) post(ctx context.Context, letter *kgo.Record) error {
	outcome := make(chan error, 1)
	err := b.sender.send(ctx, letter, func(_ Receipt, err error) { outcome <- err })
	if err == nil {
		select {
		case err = <-outcome:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return wrap("write a dead letter", err)
}

// close does not wait: a letter that is still on its way belongs to a record that will come again.
func (b postbox) close() {
	if b.sender != nil {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = b.sender.close(ended)
	}
}
