package record

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
)

// Record is one record of a batch. A nil Key or Value is null; an empty one is not nil.
type Record struct {
	Offset    int64
	Timestamp int64
	Key       []byte
	Value     []byte

	headers []byte // as on the wire, from their count on; nil means none
}

// Headers yields the record's headers in order.
func (r Record) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		f := fields{rest: r.headers}
		for n := f.varint(); n > 0 && yield(f.bytes(), f.bytes()); n-- {
		}
	}
}

// AddHeader appends a header to a record that is being built.
func (r *Record) AddHeader(key string, value []byte) {
	f := fields{rest: r.headers}
	headers := binary.AppendVarint(nil, f.varint()+1)
	headers = append(headers, f.rest...)
	headers = append(binary.AppendVarint(headers, int64(len(key))), key...)
	r.headers = appendBytes(headers, value)
}

// Walk calls visit for each record until it returns false. A record's bytes are valid only during the call.
func (b Batch) Walk(visit func(Record) bool) error {
	if b.Count() == 0 {
		return nil
	}
	plain, buf, err := decompress(b.Codec(), b[HeaderSize:], stored)
	if err != nil {
		return err
	}
	defer buf.release()
	c := newCursor(b, plain)
	stamped := b.LogAppendTime()
	for c.next() {
		if stamped {
			c.record.Timestamp = b.MaxTimestamp()
		}
		if !visit(c.record) {
			return nil
		}
	}
	return c.err
}

// FirstAtOrAfter finds the first record whose timestamp is at least ms and whose offset is at least from.
func (b Batch) FirstAtOrAfter(ms, from int64) (offset, timestamp int64, found bool, err error) {
	if b.MaxTimestamp() < ms || b.EndOffset() <= from {
		return 0, 0, false, nil
	}
	err = b.Walk(func(r Record) bool {
		if r.Timestamp >= ms && r.Offset >= from {
			offset, timestamp, found = r.Offset, r.Timestamp, true
		}
		return !found
	})
	return offset, timestamp, found, err
}

// cursor steps through the uncompressed records of a batch, checking their structure.
type cursor struct {
	record Record
	err    error

	rest                      []byte
	left                      int32
	baseOffset, baseTimestamp int64
}

func newCursor(b Batch, plain []byte) cursor {
	return cursor{rest: plain, left: b.Count(), baseOffset: b.BaseOffset(), baseTimestamp: b.BaseTimestamp()}
}

func (c *cursor) next() bool {
	if c.left <= 0 || len(c.rest) == 0 {
		if c.left != 0 || len(c.rest) != 0 {
			c.err = fmt.Errorf("%w: its record count does not match its records", ErrInvalid)
		}
		return false
	}
	outer := fields{rest: c.rest}
	body := outer.bytes()
	if len(body) == 0 {
		c.err = fmt.Errorf("%w: a record's length does not fit the batch", ErrInvalid)
		return false
	}
	f := fields{rest: body[1:]} // the record's attributes are unused
	c.record.Timestamp = c.baseTimestamp + f.varlong()
	c.record.Offset = c.baseOffset + f.varint()
	c.record.Key = f.bytes()
	c.record.Value = f.bytes()
	c.record.headers = f.rest
	headers := f.varint()
	for ; headers > 0 && !f.broken && f.bytes() != nil; headers-- {
		f.bytes()
	}
	if f.broken || headers != 0 || len(f.rest) != 0 {
		c.err = fmt.Errorf("%w: a record's fields do not add up to its length", ErrInvalid)
		return false
	}
	c.rest = outer.rest
	c.left--
	return true
}

// fields reads zigzag varints and the byte strings that they measure. After a fault it reads zeros.
type fields struct {
	rest   []byte
	broken bool
}

func (f *fields) fail() { f.rest, f.broken = nil, true }

func (f *fields) varlong() int64 {
	v, n := binary.Varint(f.rest)
	if n <= 0 {
		f.fail()
		return 0
	}
	f.rest = f.rest[n:]
	return v
}

// varint refuses what Java's 32-bit reader would, since a stored batch must be readable by every client.
func (f *fields) varint() int64 {
	v, n := binary.Varint(f.rest)
	if n <= 0 || n > binary.MaxVarintLen32 || v > math.MaxInt32 || v < math.MinInt32 {
		f.fail()
		return 0
	}
	f.rest = f.rest[n:]
	return v
}

func (f *fields) bytes() []byte { return f.take(f.varint()) }

func (f *fields) take(n int64) []byte {
	if n == -1 {
		return nil
	}
	if n < 0 || n > int64(len(f.rest)) {
		f.fail()
		return nil
	}
	out := f.rest[:n:n]
	f.rest = f.rest[n:]
	return out
}
