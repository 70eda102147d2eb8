package server

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/kafka"
)

const (
	// responseHeaderBytes is the most that comes before a response: its length, correlation id and tags.
	responseHeaderBytes = sizeBytes + 4 + 1
	// uncopiedBytes is the size from which a partition's records are sent from where they lie.
	uncopiedBytes = 128 << 10
	// lengthBytes is the most that a length takes.
	lengthBytes = binary.MaxVarintLen32
)

// standIn is encoded instead of such records. No client can know it, so it occurs nowhere else.
var standIn = []byte(rand.Text())

// respond writes a request's response, if it has one.
func (c *conn) respond(call *kafka.Call, correlation int32, response kmsg.Response) error {
	if response == nil || c.ctx.Err() != nil { // the socket may not have been closed yet
		return nil
	}
	uncopied := setAside(response)
	size := responseHeaderBytes + encodedBytes(response)
	// What was not foreseen, such as the members that a group's leader is told of, is charged now.
	if key := kmsg.Key(response.Key()); key != kmsg.Fetch && key != kmsg.ShareFetch && int64(size) > call.Tab.Total() && !slices.Contains(call.Tab.Budgets(), call.Answers) {
		if err := call.Tab.Charge(c.ctx, call.Answers, int64(size)); err != nil {
			return err
		}
	}
	buffer := budget.Buffer(size)[:8]
	defer budget.Recycle(buffer)
	binary.BigEndian.PutUint32(buffer[sizeBytes:], uint32(correlation))
	if response.IsFlexible() && kmsg.Key(response.Key()) != kmsg.ApiVersions {
		buffer = append(buffer, 0) // no tagged fields; a client reads ApiVersions before it knows of them
	}
	parts, length := splice(response.AppendTo(buffer), uncopied, response.IsFlexible()), -sizeBytes
	for _, part := range parts {
		length += len(part)
	}
	binary.BigEndian.PutUint32(parts[0], uint32(length))
	for _, part := range parts {
		if err := c.write(part, call.Tab.Budgets()); err != nil {
			return err
		}
	}
	return nil
}

// setAside takes large records out of a response, in the order of the wire.
func setAside(response kmsg.Response) (uncopied [][]byte) {
	if fetched, ok := response.(*kmsg.FetchResponse); ok {
		for _, t := range fetched.Topics {
			for i := range t.Partitions {
				if p := &t.Partitions[i]; len(p.RecordBatches) >= uncopiedBytes {
					uncopied, p.RecordBatches = append(uncopied, p.RecordBatches), standIn
				}
			}
		}
	}
	if fetched, ok := response.(*kmsg.ShareFetchResponse); ok {
		for _, t := range fetched.Topics {
			for i := range t.Partitions {
				if p := &t.Partitions[i]; len(p.Records) >= uncopiedBytes {
					uncopied, p.Records = append(uncopied, p.Records), standIn
				}
			}
		}
	}
	return uncopied
}

// splice cuts an encoded response at each stand-in, and puts the records between the parts.
func splice(encoded []byte, uncopied [][]byte, flexible bool) (parts [][]byte) {
	for _, records := range uncopied {
		before, after, _ := bytes.Cut(encoded, standIn)
		// The true length is longer than the stand-in's, and is written over the two.
		if flexible {
			before = kbin.AppendUvarint(before[:len(before)-1], uint32(len(records)+1))
		} else {
			before = kbin.AppendInt32(before[:len(before)-4], int32(len(records)))
		}
		parts, encoded = append(parts, before, records), after
	}
	return append(parts, encoded)
}

// encodedBytes is at least the length of a response at any version, so that its buffer need not grow.
func encodedBytes(response kmsg.Response) int {
	fetched, ok := response.(*kmsg.FetchResponse)
	if !ok {
		return encodedBytesOf(reflect.ValueOf(response))
	}
	const perItem = 64 // these are too many and too large for reflection
	size := perItem + encodedBytesOf(reflect.ValueOf(fetched.Brokers))
	for _, t := range fetched.Topics {
		size += perItem + len(t.Topic)
		for i := range t.Partitions {
			size += perItem + len(t.Partitions[i].RecordBatches) + perItem*len(t.Partitions[i].AbortedTransactions)
		}
	}
	return size
}

func encodedBytesOf(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return 3 + v.Len()
	case reflect.Pointer:
		if v.IsNil() {
			return 2
		}
		return 1 + encodedBytesOf(v.Elem())
	case reflect.Map: // of tagged fields
		return 2 * v.Len()
	case reflect.Slice:
		if kind := v.Type().Elem().Kind(); kind < reflect.Array {
			return lengthBytes + v.Len()*int(v.Type().Elem().Size())
		}
		for i := range v.Len() {
			size += encodedBytesOf(v.Index(i))
		}
		return lengthBytes + size
	case reflect.Struct:
		for i := range v.NumField() {
			size += encodedBytesOf(v.Field(i))
		}
		return 1 + size
	}
	return int(v.Type().Size())
}
