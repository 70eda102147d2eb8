package sdk

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Until franz-go has placed a record, its Partition is negative: anyPartition,
// or below that for one that the user named. So a failed record also tells
// whether it ever reached a partition's queue.
const anyPartition = -1

// flipNamed turns a named partition into its negative form, and back.
func flipNamed(partition int32) int32 { return anyPartition - 1 - partition }

type partitioner struct{ sticky bool }

func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	// franz-go hashes keys as Java does, and is sticky without one.
	java := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	// Short-lived producers must not all start at partition 0.
	base := &topicPartitioner{java: java, sticky: p.sticky, turn: uint(rand.Uint32())}
	if p.sticky {
		return stickyTopicPartitioner{base, java.(kgo.TopicPartitionerOnNewBatch)}
	}
	return base
}

type topicPartitioner struct {
	java   kgo.TopicPartitioner
	sticky bool
	turn   uint
	named  bool // whether the record being placed named its partition
}

type stickyTopicPartitioner struct {
	*topicPartitioner
	kgo.TopicPartitionerOnNewBatch
}

// RequiresConsistency makes franz-go offer all partitions, so that an index is a partition's number.
func (p *topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	return r.Key != nil || r.Partition < anyPartition
}

func (p *topicPartitioner) Partition(r *kgo.Record, n int) int {
	// A sticky partitioner is asked again when its choice opens a batch, with that choice filled in.
	if r.Partition < 0 {
		p.named = r.Partition < anyPartition
	} else if p.named {
		return int(r.Partition)
	}
	switch {
	case p.named:
		return int(flipNamed(r.Partition))
	case r.Key != nil || p.sticky:
		return p.java.Partition(r, n)
	}
	p.turn++
	return int(p.turn % uint(n))
}
