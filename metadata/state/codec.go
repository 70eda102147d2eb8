package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
)

// ErrDamaged means that bytes are not a valid entry or checkpoint.
var ErrDamaged = errors.New("damaged metadata")

// codec writes or reads, so that one code method per type states its format and the two directions
// cannot drift apart. Writing never stores through a pointer: readers may share the value.
// After a failed read every further one gives zero values.
type codec struct {
	buf     []byte
	reading bool
	damaged bool
	// first is set in a checkpoint of format 1.
	first bool
	// frozen is set during Freeze, and the others during the encoding that follows.
	frozen *Frozen
	pause  func()
	aside  func(work func())
}

type integer interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

func (c *codec) fail() {
	c.damaged, c.buf = true, nil
}

func (c *codec) take(n int) []byte {
	if n > len(c.buf) {
		c.fail()
		return make([]byte, n)
	}
	taken := c.buf[:n]
	c.buf = c.buf[n:]
	return taken
}

// num codes an integer of any width.
func num[T integer](c *codec, v *T) {
	signed := ^T(0) < 0
	if !c.reading {
		if signed {
			c.buf = binary.AppendVarint(c.buf, int64(*v))
		} else {
			c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		}
		return
	}
	raw, size := binary.Uvarint(c.buf)
	if signed {
		raw = raw>>1 ^ -(raw & 1)
	}
	if size <= 0 || uint64(T(raw)) != raw {
		c.fail()
		*v = 0
		return
	}
	c.buf, *v = c.buf[size:], T(raw)
}

// delta codes v as its distance from base, which is shorter where the two are close.
func delta(c *codec, v *int64, base int64) {
	distance := *v - base
	num(c, &distance)
	if c.reading {
		*v = base + distance
	}
}

// length codes the size of something whose items take a byte or more each, so that damaged input
// cannot ask for more items than it has bytes.
func (c *codec) length(n int) int {
	size := uint64(n)
	num(c, &size)
	if c.reading && size > uint64(len(c.buf)) {
		c.fail()
		return 0
	}
	return int(size)
}

// present codes whether something optional follows.
func (c *codec) present(is bool) bool {
	flag(c, &is)
	return is
}

func flag(c *codec, v *bool) {
	var bit uint8
	if *v {
		bit = 1
	}
	num(c, &bit)
	if c.reading {
		*v = bit != 0
	}
}

func text(c *codec, v *string) {
	if n := c.length(len(*v)); c.reading {
		*v = string(c.take(n))
	} else {
		c.buf = append(c.buf, *v...)
	}
}

// blob codes bytes. Empty reads back as nil.
func blob(c *codec, v *[]byte) {
	if n := c.length(len(*v)); c.reading {
		*v = append([]byte(nil), c.take(n)...)
	} else {
		c.buf = append(c.buf, *v...)
	}
}

// fixed codes bytes whose length both sides know.
func fixed(c *codec, v []byte) {
	if c.reading {
		copy(v, c.take(len(v)))
	} else {
		c.buf = append(c.buf, v...)
	}
}

// fixed64 codes an integer that is as good as random, in 8 big-endian bytes.
func fixed64(c *codec, v *uint64) {
	if c.reading {
		*v = binary.BigEndian.Uint64(c.take(8))
	} else {
		c.buf = binary.BigEndian.AppendUint64(c.buf, *v)
	}
}

// framed codes what body does, after its length in 8 bytes. A body that reads more or less is damage.
func (c *codec) framed(body func(*codec)) {
	var size uint64
	if fixed64(c, &size); !c.reading {
		start := len(c.buf)
		body(c)
		binary.BigEndian.PutUint64(c.buf[start-8:], uint64(len(c.buf)-start))
		return
	}
	if size > uint64(len(c.buf)) {
		c.fail()
		return
	}
	inner := &codec{buf: c.take(int(size)), reading: true}
	if body(inner); inner.damaged || len(inner.buf) > 0 {
		c.fail()
	}
}

// skip reads a tag, if it is the next thing.
func (c *codec) skip(tag uint8) (found bool) {
	c.buf, found = bytes.CutPrefix(c.buf, binary.AppendUvarint(nil, uint64(tag)))
	return found
}

// list codes a slice. Empty reads back as nil.
func list[T any](c *codec, v *[]T, item func(*codec, *T)) {
	if n := c.length(len(*v)); c.reading && n > 0 {
		*v = make([]T, n)
	}
	for i := range *v {
		item(c, &(*v)[i])
	}
}

// pointed turns the coder of a value into that of a pointer to one, which is never nil.
func pointed[T any](item func(*codec, *T)) func(*codec, **T) {
	return func(c *codec, v **T) {
		if c.reading {
			*v = new(T)
		}
		item(c, *v)
	}
}

// optional codes a pointer that may be nil.
func optional[T any](c *codec, v **T, item func(*codec, *T)) {
	if c.present(*v != nil) {
		pointed(item)(c, v)
	}
}

// table codes a map in key order, so that equal states give equal bytes. Empty leaves *m as it is.
func table[K cmp.Ordered, V any](c *codec, m *map[K]V, key func(*codec, *K), value func(*codec, *V)) {
	tableBy(c, m, cmp.Compare[K], key, value)
}

// tableBy is table for keys that need their own order.
func tableBy[K comparable, V any](c *codec, m *map[K]V, order func(K, K) int, key func(*codec, *K), value func(*codec, *V)) {
	n := c.length(len(*m))
	if n == 0 {
		return
	}
	var k, noKey K
	var v, noValue V
	if !c.reading {
		for _, k = range slices.SortedFunc(maps.Keys(*m), order) {
			v = (*m)[k]
			key(c, &k)
			value(c, &v)
		}
		return
	}
	*m = make(map[K]V, n)
	for range n {
		k, v = noKey, noValue
		key(c, &k)
		value(c, &v)
		(*m)[k] = v
	}
}

// nothing codes the values of a set.
func nothing(*codec, *struct{}) {}
