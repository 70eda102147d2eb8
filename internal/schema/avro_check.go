package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

// Decoding a value only to check it would cost more than all the rest of a write. So a check walks its bytes, and allocates nothing.

func (s *avroSchema) check(payload []byte) error {
	if s.bare() {
		return nil
	}
	w := avroWalk{rest: payload, steps: baseSteps + stepsPerByte*len(payload)}
	if err := w.pass(s.shape, 0); err != nil {
		return err
	}
	if len(w.rest) > 0 {
		return fmt.Errorf("%d bytes are left over", len(w.rest))
	}
	return nil
}

type avroWalk struct {
	rest  []byte
	steps int
}

var errOutOfRange = errors.New("a number is out of range")

func (w *avroWalk) number(least, most int64) (int64, error) {
	n, size := binary.Varint(w.rest)
	switch {
	case size == 0:
		return 0, errCutShort
	case size < 0 || n < least || n > most:
		return 0, errOutOfRange
	}
	w.rest = w.rest[size:]
	return n, nil
}

func (w *avroWalk) take(n int64) (taken []byte, err error) {
	if n > int64(len(w.rest)) {
		return nil, errCutShort
	}
	taken, w.rest = w.rest[:n], w.rest[n:]
	return taken, nil
}

func (w *avroWalk) sized(text bool) error {
	n, err := w.number(0, math.MaxInt32)
	if err != nil {
		return err
	}
	taken, err := w.take(n)
	if text && !utf8.Valid(taken) {
		return errNotUTF8
	}
	return err
}

func (w *avroWalk) pass(shape *avroShape, depth int) (err error) {
	if w.steps--; w.steps < 0 {
		return errTooCostly
	} else if depth > MaxValueNesting {
		return errTooDeep
	}
	switch shape.kind {
	case avroFixed:
		_, err = w.take(shape.size)
	case avroBoolean:
		var b []byte
		if b, err = w.take(1); err == nil && b[0] > 1 {
			err = errOutOfRange
		}
	case avroInt:
		_, err = w.number(math.MinInt32, math.MaxInt32)
	case avroLong:
		_, err = w.number(math.MinInt64, math.MaxInt64)
	case avroBytes, avroString:
		err = w.sized(shape.kind == avroString)
	case avroEnum:
		_, err = w.number(0, shape.size-1)
	case avroUnion:
		var branch int64
		if branch, err = w.number(0, int64(len(shape.parts))-1); err == nil {
			err = w.pass(shape.parts[branch], depth+1)
		}
	case avroRecord:
		for i, field := range shape.parts {
			if err := w.pass(field, depth+1); err != nil {
				return within(shape.fields[i], err)
			}
		}
	case avroArray, avroMap:
		err = w.blocks(shape, depth+1)
	}
	return err
}

func (w *avroWalk) blocks(shape *avroShape, depth int) error {
	for {
		count, err := w.number(-math.MaxInt32, math.MaxInt32)
		if count == 0 {
			return err
		}
		size := int64(-1)
		if count < 0 { // such a block says how long it is
			count = -count
			size, err = w.number(0, math.MaxInt32)
		}
		before := len(w.rest)
		for ; count > 0 && err == nil; count-- {
			if shape.kind == avroMap {
				err = w.sized(true)
			}
			if err == nil {
				err = w.pass(shape.parts[0], depth)
			}
		}
		if err != nil {
			return err
		}
		if size >= 0 && size != int64(before-len(w.rest)) {
			return errors.New("a block is not as long as it says")
		}
	}
}
