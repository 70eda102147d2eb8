// Package copytag marks the Kafka requests by which `millrace migrate` fills a copy of another cluster's topic.
// Each is an ordinary request with one tagged field at its top level, and needs ALTER on its topics.
//
//	CreateTopics             makes one topic as a copy, in place of an empty one. The field holds its id, and then its source's name
//	Produce                  writes any number of batches at the offsets that they carry, which must follow the partition's end
//	DeleteRecords            raises the log start, even past the end
//	OffsetCommit             stores offsets up to the partition's end, unless the group has committed its own in the topic.
//	                         Each partition has the field too, with the offset that it is to replace
//	IncrementalAlterConfigs  opens the topics for writing, after which none of these is taken
package copytag

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// number is far above those that Kafka gives out, which count from zero.
const number = 0x4d52

// Mark returns the tagged fields of such a request.
func Mark(value []byte) (tags kmsg.Tags) {
	tags.Set(number, value)
	return tags
}

// Value returns the field of a request that has it.
func Value(tags *kmsg.Tags) (value []byte, marked bool) {
	tags.Each(func(key uint32, v []byte) {
		if key == number {
			value, marked = v, true
		}
	})
	return value, marked
}

// In reports whether a request has the field.
func In(tags *kmsg.Tags) bool {
	_, marked := Value(tags)
	return marked
}

// MarkOffset returns tagged fields that hold an offset.
func MarkOffset(offset int64) kmsg.Tags {
	return Mark(binary.BigEndian.AppendUint64(nil, uint64(offset)))
}

// Offset returns what MarkOffset was given, or -1.
func Offset(tags *kmsg.Tags) int64 {
	if value, _ := Value(tags); len(value) == 8 {
		return int64(binary.BigEndian.Uint64(value))
	}
	return -1
}
