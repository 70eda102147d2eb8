package search

import (
	"hash/crc32"
	"hash/fnv"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// LikelyPartitions returns where the common clients put a key, Java's choice first. It is only a guess: a producer may
// choose for itself, and the topic may have grown since. A nil key has none.
func LikelyPartitions(key []byte, partitions int) (likely []int32) {
	if key == nil || partitions < 1 {
		return nil
	}
	fnv1a := fnv.New32a()
	fnv1a.Write(key)
	sarama := int(int32(fnv1a.Sum32())) % partitions
	for _, p := range []int{
		kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: key}, partitions), // murmur2: Java, franz-go, KafkaJS, kafka-python
		int(crc32.ChecksumIEEE(key) % uint32(partitions)),                                       // librdkafka, and all that is built on it
		max(sarama, -sarama), // Sarama and kafka-go
	} {
		if !slices.Contains(likely, int32(p)) {
			likely = append(likely, int32(p))
		}
	}
	return likely
}
