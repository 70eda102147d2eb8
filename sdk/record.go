package sdk

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Message is a record to be sent. Only Topic is required.
type Message[K, V any] struct {
	Topic string
	// Key picks the partition. A nil slice is no key, and so is an empty string without KeepEmptyKey.
	Key   K
	Value V
	// Headers keep their order, and may repeat a key.
	Headers []Header
	// Timestamp is kept to the millisecond. Zero means now.
	Timestamp time.Time
	// Partition, if not nil, overrides the key: new(int32(3)).
	Partition *int32
	// NoKey sends no key, for types such as int whose zero value is a key.
	NoKey bool
	// Tombstone sends a null value, which deletes the key from a compacted topic.
	Tombstone bool
	// KeepEmptyKey sends an empty Key as a key of no bytes.
	KeepEmptyKey bool
}

// Receipt says where a message was written.
type Receipt struct {
	Topic     string
	Partition int32
	// Offset is -1 with acks=0, and after an error.
	Offset    int64
	Timestamp time.Time
}

// Record is a record that was read.
type Record[K, V any] struct {
	Topic     string
	Partition int32
	Offset    int64
	Key       K
	Value     V
	Headers   []Header
	Timestamp time.Time
	// NoKey and Tombstone report a null key and a null value, which leave Key and Value zero.
	NoKey, Tombstone bool
}

// Message returns the record as a message for a topic, with the same key, value, headers and timestamp.
func (r Record[K, V]) Message(topic string) Message[K, V] {
	return Message[K, V]{
		Topic: topic, Key: r.Key, Value: r.Value, Headers: slices.Clone(r.Headers), Timestamp: r.Timestamp,
		NoKey: r.NoKey, KeepEmptyKey: !r.NoKey, Tombstone: r.Tombstone,
	}
}

// Header is a named value that travels with a record.
type Header struct {
	Key   string
	Value []byte
}

// TopicPartition names one partition.
type TopicPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

func (tp TopicPartition) label() string { return fmt.Sprintf("%s/%d", tp.Topic, tp.Partition) }

func sortedPartitions[T any](byPartition map[TopicPartition]T) []TopicPartition {
	return slices.SortedFunc(maps.Keys(byPartition), func(a, b TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
}

func byTopic(partitions []TopicPartition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, tp := range partitions {
		topics[tp.Topic] = append(topics[tp.Topic], tp.Partition)
	}
	return topics
}

func flatten[T any](topics map[string][]int32, value T) map[TopicPartition]T {
	flat := map[TopicPartition]T{}
	for topic, partitions := range topics {
		for _, partition := range partitions {
			flat[TopicPartition{topic, partition}] = value
		}
	}
	return flat
}

func nest[T any](flat map[TopicPartition]T) map[string]map[int32]T {
	topics := map[string]map[int32]T{}
	for tp, value := range flat {
		if topics[tp.Topic] == nil {
			topics[tp.Topic] = map[int32]T{}
		}
		topics[tp.Topic][tp.Partition] = value
	}
	return topics
}
