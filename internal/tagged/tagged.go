// Package tagged names the tagged fields by which Millrace's own tools ask more of an ordinary Kafka request. Each lies at the
// request's top level, and any other broker passes over it.
package tagged

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Field is a tag's number. Ours are far above those that Kafka gives out, which count from zero.
type Field uint32

const (
	// Copy fills a copy of another cluster's topic, and needs ALTER on it.
	//
	//	CreateTopics             makes one topic as a copy, in place of an empty one. The field holds its id, and then its source's name
	//	Produce                  writes any number of batches at the offsets that they carry, which must follow the partition's end
	//	DeleteRecords            raises the log start, even past the end
	//	OffsetCommit             stores offsets up to the partition's end, unless the group has committed its own in the topic.
	//	                         Each partition has the field too, with the offset that it is to replace
	//	IncrementalAlterConfigs  opens the topics for writing, after which none of these is taken
	Copy Field = 0x4d52
	// Undo reaches what was deleted within the grace, and needs DELETE on its topic.
	//
	//	CreateTopics  restores the deleted topic whose id the field holds, under the one name in the request
	//	Fetch         reads what lies below the log start, as if that were the log
	Undo Field = 0x4d55
	// Table, on a DeleteTopics without topics, holds the name of a table to drop.
	Table Field = 0x4d54
	// Report, on DescribeLogDirs, holds one of package report's questions. In the response it holds the answer.
	Report Field = 0x4d4c01
)

// Mark returns tagged fields that hold this one.
func (f Field) Mark(value []byte) (tags kmsg.Tags) {
	tags.Set(uint32(f), value)
	return tags
}

// Value returns the field, if it is there.
func (f Field) Value(tags *kmsg.Tags) (value []byte, marked bool) {
	tags.Each(func(key uint32, v []byte) {
		if key == uint32(f) {
			value, marked = v, true
		}
	})
	return value, marked
}

// In reports whether the field is there.
func (f Field) In(tags *kmsg.Tags) bool {
	_, marked := f.Value(tags)
	return marked
}

// MarkOffset is Mark for an offset.
func (f Field) MarkOffset(offset int64) kmsg.Tags {
	return f.Mark(binary.BigEndian.AppendUint64(nil, uint64(offset)))
}

// Offset returns what MarkOffset was given, or -1.
func (f Field) Offset(tags *kmsg.Tags) int64 {
	if value, _ := f.Value(tags); len(value) == 8 {
		return int64(binary.BigEndian.Uint64(value))
	}
	return -1
}
