package sdk

import "github.com/twmb/franz-go/pkg/kgo"

// positions returns how far the program has come in the partitions where that is known.
func (s *session) positions() map[TopicPartition]kgo.EpochOffset { return s.progress(true) }

// settled is what an automatic commit may cover: it leaves out what the latest poll handed out.
func (s *session) settled() map[TopicPartition]kgo.EpochOffset { return s.progress(false) }

// settle takes the program's word that it has dealt with all that was handed out.
func (s *session) settle() map[TopicPartition]kgo.EpochOffset {
	s.r.mu.Lock()
	s.r.round++
	s.r.mu.Unlock()
	return s.positions()
}

func (s *session) progress(withInHand bool) map[TopicPartition]kgo.EpochOffset {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	positions := make(map[TopicPartition]kgo.EpochOffset, len(s.partitions))
	for tp, p := range s.partitions {
		if !withInHand && p.inHand > 0 && p.inHand == s.r.round {
			positions[tp] = p.before
		} else if p.position.Offset >= 0 {
			positions[tp] = p.position
		}
	}
	if s.r.pool != nil {
		s.r.pool.holdBack(positions)
	}
	return positions
}

// span returns how many pending entries the next n records take, with the markers that follow them.
func (s *session) span(n int) int {
	for i, record := range s.pending {
		if isMarker(record) {
			continue
		}
		if n == 0 {
			return i
		}
		n--
	}
	return len(s.pending)
}

// after returns the positions that advance(n) would reach, in the partitions that it would move.
func (s *session) after(n int) map[TopicPartition]kgo.EpochOffset {
	return positionsAfter(s.pending[:s.span(n)])
}

// advance counts the next n records as finished, or as the workers' concern.
func (s *session) advance(n int) { s.move(n, false) }

// handOut counts the next n records as in the program's hands until it asks for more.
func (s *session) handOut(n int) { s.move(n, true) }

func (s *session) move(n int, inHand bool) {
	passed := s.pending[:s.span(n)]
	if len(passed) == 0 {
		return
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	for _, to := range runsOf(passed) {
		if p := s.lookUp(partitionOf(passed[to-1])); p != nil && !p.moved {
			if inHand && p.inHand != s.r.round {
				p.inHand, p.before = s.r.round, p.position
			}
			p.position = positionAfter(passed[to-1])
		}
	}
	s.pending = s.pending[len(passed):]
}

// lookUp spares the map for a run of records from one partition. The caller holds r.mu.
func (s *session) lookUp(tp TopicPartition) *partition {
	if s.recent == nil || s.recentName != tp {
		s.recent, s.recentName = s.partitions[tp], tp
	}
	return s.recent
}
