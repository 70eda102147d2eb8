package state

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/millrace/millrace/internal/format"
)

const checkpointMagic = "MRCP"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// section is one subject's part of a checkpoint.
type section struct {
	// tag is never reused.
	tag  uint8
	from format.Version
	code func(*State, *codec)
}

// sections is in the order of tags. Format 1 has its sections in this order too, without tag or length.
var sections = []section{
	{1, format.V1, (*State).codeJournal},
	{2, format.V1, (*State).codeTopics},
	{3, format.V1, (*State).codeTransactions},
	{4, format.V1, (*State).codeObjects},
	{5, format.V1, (*State).codeGroups},
	{6, format.V1, (*State).codeAccess},
	{7, format.V2, func(s *State, c *codec) { codeDigest(c, &s.Digest) }},
	{8, format.V2, (*State).codeTroubles},
	{9, format.V2, (*State).codeFlags},
	{12, format.V2, (*State).codeHistory},
	{13, format.V2, (*State).codeHidden},
	{14, format.V2, (*State).codeQuick},
	{20, format.V2, (*State).codeDropped},
	{30, format.V2, (*State).codeOwners},
	{35, format.V2, (*State).codeGroupConfigs},
	{36, format.V2, (*State).codeQueues},
	{37, format.V2, (*State).codeOffsetsTopic},
	{45, format.V2, (*State).codeQuotas},
	{50, format.V2, (*State).codeSchemas},
	{60, format.V2, (*State).codeDeleted},
	{63, format.V2, (*State).codeTables},
	{67, format.V2, (*State).codeLogins},
}

// Checkpoint encodes the whole state, in the cluster's format. Equal states give equal bytes.
func (s *State) Checkpoint() []byte {
	c := beginCheckpoint(s.Format)
	for _, part := range sections {
		if part.from <= s.Format {
			c.section(part.tag, func(c *codec) { part.code(s, c) })
		}
	}
	return c.seal()
}

func beginCheckpoint(v format.Version) *codec {
	c := &codec{buf: []byte(checkpointMagic), first: v == format.V1, pause: func() {}}
	num(c, &v)
	return c
}

func (c *codec) section(tag uint8, body func(*codec)) {
	if c.first {
		body(c)
		return
	}
	num(c, &tag)
	c.framed(body)
}

// seal ends a checkpoint.
func (c *codec) seal() []byte {
	return binary.BigEndian.AppendUint32(c.buf, crc32.Checksum(c.buf, castagnoli))
}

// Restore decodes a checkpoint.
func Restore(checkpoint []byte) (*State, error) {
	end := len(checkpoint) - crc32.Size
	if end < len(checkpointMagic) || !bytes.HasPrefix(checkpoint, []byte(checkpointMagic)) {
		return nil, fmt.Errorf("%w: not a checkpoint", ErrDamaged)
	}
	s, c := New(), &codec{buf: checkpoint[len(checkpointMagic):end], reading: true}
	if err := readFormat(c, &s.Format); err != nil {
		return nil, err
	}
	if crc32.Checksum(checkpoint[:end], castagnoli) != binary.BigEndian.Uint32(checkpoint[end:]) {
		return nil, fmt.Errorf("%w: a checkpoint fails its checksum", ErrDamaged)
	}
	c.first = s.Format == format.V1
	if s.readSections(c); c.damaged || len(c.buf) > 0 {
		return nil, fmt.Errorf("%w: a checkpoint does not parse", ErrDamaged)
	}
	s.SettingsChanged = s.Count
	s.indexOffsetsTopic()
	s.indexHeld()
	for id, t := range s.Transactions {
		if t.Open != nil {
			s.openTransactions[id] = t
		}
	}
	if err := s.indexPartitions(); err != nil {
		return nil, err
	}
	return s, nil
}

// readSections leaves a subject as it is in a new state if its section is absent. It stops at a tag that
// it does not know, since to pass over one would lose what it holds.
func (s *State) readSections(c *codec) {
	for _, part := range sections {
		switch {
		case part.from > s.Format:
		case c.first:
			part.code(s, c)
		case c.skip(part.tag):
			c.framed(func(c *codec) { part.code(s, c) })
		}
	}
}

func (s *State) codeJournal(c *codec) {
	num(c, &s.Incarnation)
	num(c, &s.Count)
	num(c, &s.lastTopic)
	num(c, &s.lastProducer)
	num(c, &s.lastTransaction)
	table(c, &s.Sessions, num, pointed(codeSession))
	list(c, &s.Ticks, codeTick)
}

func (s *State) codeTopics(c *codec) {
	table(c, &s.Defaults, text, text)
	s.codeTopicTable(c, &s.held, &s.keptTopics)
	s.keepPartitions(c)
}

func (s *State) codeTransactions(c *codec) {
	largeTable(c, &s.Transactions, &s.keptTransactions, strings.Compare, text, pointed(codeTransaction))
}
