package client

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	// payloadPoolBytes is the amount of distinct content, enough that no compressor sees it repeat.
	payloadPoolBytes = 32 << 20
	// valuesPerBody covers what the default buffer.memory holds.
	valuesPerBody = 2
	// A value starts with {"id":"RUN SEQUENCE DUE", in 8, 16 and 16 hex digits.
	payloadPrefix = `{"id":"`
	stampBytes    = 4 + 8 + 8
	payloadHead   = len(payloadPrefix) + 2*stampBytes

	minRecordSize = 64
	maxRecordSize = 8 << 20
)

// payloads makes values that say which record they are, so that each can be checked without keeping it.
type payloads struct {
	run    uint32
	size   int
	bodies [][]byte
	// values holds some for each body. They are used in turn, so that a record costs no copy and no garbage.
	values []reusedValue
}

type reusedValue struct {
	bytes []byte
	busy  atomic.Bool
}

func newPayloads(size int, random bool, most int64) *payloads {
	p := &payloads{run: rand.Uint32(), size: size}
	n := int64(payloadPoolBytes / size)
	if most > 0 {
		n = min(n, most)
	}
	source := rand.NewChaCha8([32]byte{}) // the same content in every run, so that runs compare
	for range n {
		if random {
			body := make([]byte, size-payloadHead)
			_, _ = source.Read(body) // never fails
			p.bodies = append(p.bodies, body)
		} else {
			p.bodies = append(p.bodies, jsonBody(rand.New(source), size-payloadHead))
		}
	}
	p.values = make([]reusedValue, valuesPerBody*n)
	return p
}

// jsonBody completes the head to an object of exactly that size, which compresses about as well as real events.
func jsonBody(rng *rand.Rand, size int) []byte {
	actions := []string{"view", "click", "search", "add_to_cart", "checkout", "login", "logout", "refund"}
	regions := []string{"eu-west", "eu-north", "us-east", "us-west", "ap-south"}
	const closing = `],"pad":"`
	body, separator := []byte(`","e":[`), ""
	for {
		event := fmt.Sprintf(`%s{"user":%d,"action":%q,"region":%q,"path":"/items/%d","cents":%d,"ok":%t}`, separator,
			rng.IntN(1_000_000), actions[rng.IntN(len(actions))], regions[rng.IntN(len(regions))], rng.IntN(50_000), rng.IntN(20_000), rng.IntN(10) > 0)
		if len(body)+len(event)+len(closing)+len(`"}`) > size {
			break
		}
		body, separator = append(body, event...), ","
	}
	if len(body)+len(closing)+len(`"}`) > size {
		body = []byte(`","pad":"`)
	} else {
		body = append(body, closing...)
	}
	return append(append(body, bytes.Repeat([]byte("x"), size-len(body)-len(`"}`))...), `"}`...)
}

func (p *payloads) body(sequence int64) []byte {
	return p.bodies[uint64(sequence)%uint64(len(p.bodies))]
}

// make returns record number sequence, which is due that long after the start. It stays as it is until release is called.
func (p *payloads) make(sequence int64, due time.Duration) *reusedValue {
	var stamp [stampBytes]byte
	binary.BigEndian.PutUint32(stamp[:], p.run)
	binary.BigEndian.PutUint64(stamp[4:], uint64(sequence))
	binary.BigEndian.PutUint64(stamp[12:], uint64(due))
	v := &p.values[uint64(sequence)%uint64(len(p.values))]
	if v.busy.Swap(true) {
		v = new(reusedValue)
	}
	if v.bytes == nil {
		v.bytes = append(append(make([]byte, 0, p.size), payloadPrefix...)[:payloadHead], p.body(sequence)...)
	}
	hex.Encode(v.bytes[len(payloadPrefix):], stamp[:])
	return v
}

func (v *reusedValue) release() { v.busy.Store(false) }

// read returns what make was given, unless the value is not from this run.
func (p *payloads) read(value []byte) (sequence int64, due time.Duration, ours bool) {
	var stamp [stampBytes]byte
	if len(value) < payloadHead || !bytes.HasPrefix(value, []byte(payloadPrefix)) {
		return 0, 0, false
	}
	if _, err := hex.Decode(stamp[:], value[len(payloadPrefix):payloadHead]); err != nil {
		return 0, 0, false
	}
	return int64(binary.BigEndian.Uint64(stamp[4:])), time.Duration(binary.BigEndian.Uint64(stamp[12:])), binary.BigEndian.Uint32(stamp[:]) == p.run
}

// checker follows a run in which record n goes to partition n modulo their count.
type checker struct {
	payloads *payloads
	seen     []int64 // records so far, by partition
}

// check passes over others' records, and fails at the first of ours that is not the next one, intact.
func (c *checker) check(r rawRecord) (due time.Duration, ours bool, err error) {
	sequence, due, ours := c.payloads.read(r.Value)
	if !ours {
		return 0, false, nil
	}
	problem := ""
	switch want := c.seen[r.Partition]*int64(len(c.seen)) + int64(r.Partition); {
	case sequence < want:
		problem = fmt.Sprintf("record %d came twice", sequence)
	case sequence > want:
		problem = fmt.Sprintf("record %d is missing or out of order", want)
	case !bytes.Equal(r.Value[payloadHead:], c.payloads.body(sequence)):
		problem = fmt.Sprintf("record %d is damaged", sequence)
	default:
		c.seen[r.Partition]++
		return due, true, nil
	}
	return 0, true, fmt.Errorf("check failed at partition %d offset %d: %s", r.Partition, r.Offset, problem)
}
