package record

import (
	"fmt"
	"math"
	"runtime"
	"slices"
)

// Rules is what the request and the topic's config ask of a produced batch. Start from DefaultRules:
// zero is a meaningful limit.
type Rules struct {
	ProduceVersion       int16
	MaxMessageBytes      int
	Compression          string // compression.type; "producer" or "" keeps the batch's codec
	Levels               Levels
	LogAppendTime        bool
	NowMs                int64
	RivalMs              int64 // how far ahead of NowMs lies another time that timestamps may be in range of
	Compacted            bool  // every record needs a key
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64
	// CheckValue, if set, sees each value that is not null. Its error reads on from the word "record".
	CheckValue func([]byte) error
}

// DefaultRules returns the rules of a topic with Kafka 4's default config.
func DefaultRules(produceVersion int16, nowMs int64) Rules {
	return Rules{
		ProduceVersion:       produceVersion,
		MaxMessageBytes:      1<<20 + framingSize,
		NowMs:                nowMs,
		TimestampBeforeMaxMs: math.MaxInt64,
		TimestampAfterMaxMs:  60 * 60 * 1000,
	}
}

// The first Produce versions that demand magic 2, and that allow zstd.
const (
	firstBatchVersion = 3
	firstZstdVersion  = 7
)

// codecSlots bounds how many produced batches are inflated at once, and so their memory, however
// many connections there are. The work is all CPU, so more would be no faster.
var codecSlots = make(chan struct{}, runtime.GOMAXPROCS(0)+1)

// Prepare checks one partition's bytes from a Produce request, and returns the batch to store. That
// is records itself, perhaps with its header patched, unless it has to be converted or recompressed.
func Prepare(records []byte, rules Rules) (Batch, error) {
	if _, err := framedSize(records); err != nil {
		return nil, err
	}
	if records[magicAt] < currentMagic {
		if rules.ProduceVersion >= firstBatchVersion {
			return nil, fmt.Errorf("%w: Produce v%d allows only magic 2", ErrInvalid, rules.ProduceVersion)
		}
		codecSlots <- struct{}{}
		defer func() { <-codecSlots }()
		return prepareLegacy(records, rules)
	}
	b, rest, err := Next(records)
	if err != nil {
		if len(records) >= HeaderSize && Batch(records).LastOffsetDelta() < 0 {
			return nil, fmt.Errorf("%w: it holds no records", ErrInvalid)
		}
		return nil, err
	}
	if len(rest) > 0 {
		return nil, fmt.Errorf("%w: a Produce request takes exactly one batch for each partition", ErrInvalid)
	}
	if err := rules.checkHeader(b); err != nil {
		return nil, err
	}
	target := rules.target(b.Codec())
	if b.Codec() != None || target != None {
		codecSlots <- struct{}{}
		defer func() { <-codecSlots }()
	}
	plain, buf, err := decompress(b.Codec(), b[HeaderSize:], produced)
	if err != nil {
		return nil, err
	}
	defer buf.release()
	return rules.admit(b, plain, target)
}

// framedSize returns the size of the batch or message, of any magic, that data starts with.
func framedSize(data []byte) (int, error) {
	if len(data) <= magicAt {
		return 0, fmt.Errorf("%w: %d bytes hold no whole batch", ErrInvalid, len(data))
	}
	length := int64(int32(be.Uint32(data[lengthAt:])))
	switch {
	case length < minMessageLength:
		return 0, fmt.Errorf("%w: its length is %d", ErrCorrupt, length)
	case data[magicAt] > currentMagic:
		return 0, fmt.Errorf("%w: magic %d", ErrCorrupt, data[magicAt])
	case length+framingSize > int64(len(data)):
		return 0, fmt.Errorf("%w: it is cut short at %d of %d bytes", ErrInvalid, len(data), length+framingSize)
	}
	return int(length) + framingSize, nil
}

func (r *Rules) target(source Codec) Codec {
	if i := slices.Index(codecNames, r.Compression); i >= 0 {
		return Codec(i)
	}
	return source
}

func (r *Rules) checkSize(size int) error {
	if size > r.MaxMessageBytes {
		return fmt.Errorf("%w: %d bytes exceed the topic's max.message.bytes of %d", ErrTooLarge, size, r.MaxMessageBytes)
	}
	return nil
}

func (r *Rules) checkHeader(b Batch) error {
	if b.Codec() == Zstd && r.ProduceVersion < firstZstdVersion {
		return fmt.Errorf("%w: zstd needs Produce v%d or later", ErrUnsupportedCompression, firstZstdVersion)
	}
	if b.BaseOffset() != 0 {
		return fmt.Errorf("%w: its base offset is %d, not 0", ErrInvalid, b.BaseOffset())
	}
	if err := r.checkSize(len(b)); err != nil {
		return err
	}
	if err := b.CheckCRC(); err != nil {
		return err
	}
	switch {
	case b.Codec() > Zstd:
		return fmt.Errorf("%w: %s", ErrUnsupportedCompression, b.Codec())
	case int64(b.Count()) != b.Span():
		return fmt.Errorf("%w: it counts %d records, but spans %d offsets", ErrInvalid, b.Count(), b.Span())
	case b.Control():
		return fmt.Errorf("%w: clients may not write control batches", ErrInvalid)
	case b.ProducerID() >= 0 && (b.BaseSequence() < 0 || b.ProducerEpoch() < 0):
		return fmt.Errorf("%w: producer %d sent a negative sequence or epoch", ErrInvalid, b.ProducerID())
	case b.ProducerID() < 0 && b.Transactional():
		return fmt.Errorf("%w: it is transactional, but has no producer id", ErrInvalid)
	case b.LogAppendTime() && !r.LogAppendTime:
		return fmt.Errorf("%w: producers may not set the timestamp type to LogAppendTime", ErrTimestamp)
	}
	return nil
}

// admit checks b's uncompressed records, and gives b its final timestamp and codec.
func (r *Rules) admit(b Batch, plain []byte, target Codec) (Batch, error) {
	maxTimestamp, err := r.checkRecords(b, plain)
	if err != nil {
		return nil, err
	}
	attributes := b.attributes() &^ deleteHorizonFlag // only key compaction may set it
	if r.LogAppendTime {
		attributes, maxTimestamp = attributes|logAppendTimeFlag, r.NowMs
	}
	patched := attributes != b.attributes() || maxTimestamp != b.MaxTimestamp()
	if patched {
		b.setAttributes(attributes)
		b.setMaxTimestamp(maxTimestamp)
	}
	if target == None {
		if err := r.checkSize(HeaderSize + len(plain)); err != nil { // before it is copied
			return nil, err
		}
	}
	if target != b.Codec() {
		if b, err = withRecords(b, target, r.Levels, plain); err != nil {
			return nil, err
		}
	} else if patched {
		b.finish()
	}
	if err := r.checkSize(len(b)); err != nil {
		return nil, err
	}
	return b, nil
}

func (r *Rules) checkRecords(b Batch, plain []byte) (maxTimestamp int64, err error) {
	maxTimestamp = NoTimestamp
	c := newCursor(b, plain)
	var bad BadRecords
	for i := int64(0); len(bad.Records) < MaxBadRecords && c.next(); i++ {
		switch ts := c.record.Timestamp; {
		case c.record.Offset != i:
			bad.add(ErrInvalid, i, "has offset delta %d", c.record.Offset)
		case r.Compacted && c.record.Key == nil:
			bad.add(ErrInvalid, i, "has no key, which a compacted topic needs")
		case !r.LogAppendTime && ts != NoTimestamp && !r.timestampInRange(ts, r.NowMs) && !r.timestampInRange(ts, r.NowMs+r.RivalMs):
			bad.add(ErrTimestamp, i, "has timestamp %d at broker time %d; check the producer's clock, or the "+
				"topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms", ts, r.NowMs)
		case r.CheckValue != nil && c.record.Value != nil:
			if err := r.CheckValue(c.record.Value); err != nil {
				bad.add(ErrInvalid, i, "%s", err)
			}
		}
		maxTimestamp = max(maxTimestamp, c.record.Timestamp)
	}
	if c.err == nil && len(bad.Records) > 0 {
		return 0, new(bad)
	}
	return maxTimestamp, c.err
}

// timestampInRange subtracts without sign, since the distance between two int64 may overflow one.
func (r *Rules) timestampInRange(ms, nowMs int64) bool {
	if ms > nowMs {
		return uint64(ms)-uint64(nowMs) <= uint64(r.TimestampAfterMaxMs)
	}
	return uint64(nowMs)-uint64(ms) <= uint64(r.TimestampBeforeMaxMs)
}
