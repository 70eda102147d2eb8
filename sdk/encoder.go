package sdk

import (
	"fmt"
	"math"
	"reflect"

	"github.com/twmb/franz-go/pkg/kgo"
)

// encoder turns messages into franz-go's records.
type encoder[K, V any] struct {
	keys       Serializer[K]
	values     Serializer[V]
	stringKeys bool
}

func newEncoder[K, V any](keys Serializer[K], values Serializer[V]) encoder[K, V] {
	return encoder[K, V]{keys, values, reflect.TypeFor[K]().Kind() == reflect.String}
}

func (e *encoder[K, V]) encode(message *Message[K, V]) (record *kgo.Record, err error) {
	if message.Topic == "" {
		return nil, configError("the message names no topic")
	}
	record = &kgo.Record{Topic: message.Topic, Timestamp: message.Timestamp, Partition: anyPartition}
	if named := message.Partition; named != nil {
		if *named < 0 || *named == math.MaxInt32 {
			return nil, fmt.Errorf("partition %d: %w", *named, ErrNotFound)
		}
		record.Partition = flipNamed(*named)
	}
	if !message.NoKey {
		if record.Key, err = e.keys.Serialize(message.Topic, message.Key); err != nil {
			return nil, failure("key", ErrSerialization, "%w", err)
		}
		if len(record.Key) == 0 && message.KeepEmptyKey {
			record.Key = []byte{}
		} else if len(record.Key) == 0 && e.stringKeys { // as when Key is left out
			record.Key = nil
		}
	}
	if !message.Tombstone {
		if record.Value, err = e.values.Serialize(message.Topic, message.Value); err != nil {
			return nil, failure("value", ErrSerialization, "%w", err)
		}
	}
	if len(message.Headers) > 0 {
		record.Headers = make([]kgo.RecordHeader, len(message.Headers))
		for i, header := range message.Headers {
			record.Headers[i] = kgo.RecordHeader(header)
		}
	}
	return record, nil
}
