package state

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

const checkpointMagic = "MRCP"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checkpoint encodes the whole state. Equal states give equal bytes.
func (s *State) Checkpoint() []byte {
	c := &codec{buf: []byte(checkpointMagic)}
	format := uint64(FormatInitial)
	num(c, &format)
	s.code(c)
	return binary.BigEndian.AppendUint32(c.buf, crc32.Checksum(c.buf, castagnoli))
}

// Restore decodes a checkpoint.
func Restore(checkpoint []byte) (*State, error) {
	end := len(checkpoint) - crc32.Size
	if end < len(checkpointMagic) || !bytes.HasPrefix(checkpoint, []byte(checkpointMagic)) {
		return nil, fmt.Errorf("%w: not a checkpoint", ErrDamaged)
	}
	c := &codec{buf: checkpoint[len(checkpointMagic):end], reading: true}
	if err := readFormat(c); err != nil {
		return nil, err
	}
	if crc32.Checksum(checkpoint[:end], castagnoli) != binary.BigEndian.Uint32(checkpoint[end:]) {
		return nil, fmt.Errorf("%w: a checkpoint fails its checksum", ErrDamaged)
	}
	s := New()
	s.code(c)
	if c.damaged || len(c.buf) > 0 {
		return nil, fmt.Errorf("%w: a checkpoint does not parse", ErrDamaged)
	}
	for number, t := range s.Topics {
		t.Number = number
		s.indexTopic(t)
	}
	for id, t := range s.Transactions {
		if t.Open != nil {
			s.openTransactions[id] = t
		}
	}
	if err := s.indexObjects(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *State) code(c *codec) {
	num(c, &s.Incarnation)
	num(c, &s.Count)
	num(c, &s.lastTopic)
	num(c, &s.lastProducer)
	num(c, &s.lastTransaction)
	table(c, &s.Sessions, num, pointed(codeSession))
	list(c, &s.Ticks, codeTick)
	table(c, &s.Defaults, text, text)
	table(c, &s.Topics, num, pointed(codeTopic))
	table(c, &s.Transactions, text, pointed(codeTransaction))
	s.codeObjects(c)
	s.codeGroups(c)
	s.codeAccess(c)
}
