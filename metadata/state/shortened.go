package state

import "cmp"

// After a recovery a quick topic may lack batches that were acknowledged, so their producer's next one skips
// sequences. But so does a batch that has overtaken one which is still to be sent again. A client that is refused
// goes back to its oldest batch, so a skip is taken only when the shortest one seen comes a second time.

type producerIn struct {
	partition PartitionID
	producer  Producer
}

func (a producerIn) compare(b producerIn) int {
	return cmp.Or(a.partition.Compare(b.partition), cmp.Compare(a.producer.ID, b.producer.ID), cmp.Compare(a.producer.Epoch, b.producer.Epoch))
}

type shortenedState struct {
	// shortened holds the topics that may have lost their last records, with the place of that recovery.
	shortened map[uint32]uint64
	// skips holds the shortest that each producer has asked for.
	skips map[producerIn]int32
}

func newShortenedState() shortenedState {
	return shortenedState{shortened: map[uint32]uint64{}, skips: map[producerIn]int32{}}
}

func (s *State) codeShortened(c *codec) {
	table(c, &s.shortened, num, num)
	tableBy(c, &s.skips, producerIn.compare, func(c *codec, k *producerIn) {
		codePartitionID(c, &k.partition)
		codeProducer(c, &k.producer)
	}, num)
}

// MaySkip reports whether a topic may take a batch that skips sequences.
func (s *State) MaySkip(topic uint32) bool { return s.shortened[topic] != 0 }

// checkSkip judges a batch that is not the next of its producer. It reports false if no recovery can explain that.
func (s *State) checkSkip(id PartitionID, p *Partition, b *Batch) (r Refusal, explained bool) {
	recovered, l := s.shortened[id.Topic], p.Producers[b.Producer.ID]
	distance, ahead := p.SequenceAhead(b.Producer, b.Sequence)
	if recovered == 0 || !ahead || distance == 0 || b.Transaction != 0 || l != nil && l.Active > recovered {
		return "", false
	}
	key := producerIn{id, b.Producer}
	switch shortest, asked := s.skips[key]; {
	case asked && distance == shortest:
		delete(s.skips, key)
		return "", true
	case asked && distance > shortest:
		return OutOfOrderSequence, true
	case !asked && len(s.skips) >= MaxProducerLogs:
		return OverCap, true
	}
	s.skips[key] = distance
	return SequenceInDoubt, true
}
