package state

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var (
	// ErrNewerFormat means that a later release wrote the entry or checkpoint.
	ErrNewerFormat = errors.New("metadata in a newer format")
	// ErrGap means that an entry does not follow its writer's last one: some were missed or repeated.
	ErrGap = errors.New("gap in the journal")
)

// Header says who wrote an entry, and when.
type Header struct {
	// Writer is the session's etcd lease.
	Writer uint64
	// Counter numbers the writer's entries from 1. The first one opens its session.
	Counter uint64
	// Floor is the writer's lowest unfinished object counter. It takes effect after the commands.
	Floor uint64
	// TimeMs is the writer's wall clock. It is shown to people and stamped on markers; nothing expires by it.
	TimeMs int64
}

func codeHeader(c *codec, h *Header) {
	writer := binary.BigEndian.AppendUint64(nil, h.Writer)
	fixed(c, writer)
	if c.reading {
		h.Writer = binary.BigEndian.Uint64(writer)
	}
	num(c, &h.Counter)
	num(c, &h.Floor)
	num(c, &h.TimeMs)
}

// Entry is one decoded journal entry.
type Entry struct {
	Header
	Commands []Command
}

// EncodeCommand gives a command's bytes, for EncodeEntry.
func EncodeCommand(command Command) []byte {
	var c codec
	kind := command.kind()
	num(&c, &kind)
	command.code(&c)
	return c.buf
}

// EncodeEntry joins encoded commands into an entry.
func EncodeEntry(h Header, encoded ...[]byte) []byte {
	var c codec
	format := uint64(FormatInitial)
	num(&c, &format)
	codeHeader(&c, &h)
	c.length(len(encoded))
	for _, command := range encoded {
		c.buf = append(c.buf, command...)
	}
	return c.buf
}

// DecodeEntry reads an entry whole, so that a damaged one is refused before any of it is applied.
func DecodeEntry(raw []byte) (Entry, error) {
	c := &codec{buf: raw, reading: true}
	if err := readFormat(c); err != nil {
		return Entry{}, err
	}
	var e Entry
	codeHeader(c, &e.Header)
	for range c.length(0) {
		var kind commandKind
		num(c, &kind)
		blank, ok := commands[kind]
		if !ok {
			return Entry{}, fmt.Errorf("%w: an entry holds a command of unknown kind %d", ErrDamaged, kind)
		}
		command := blank()
		command.code(c)
		e.Commands = append(e.Commands, command)
	}
	if c.damaged || len(c.buf) > 0 {
		return Entry{}, fmt.Errorf("%w: an entry of %d bytes does not parse", ErrDamaged, len(raw))
	}
	return e, nil
}

func readFormat(c *codec) error {
	var format uint64
	num(c, &format)
	switch {
	case format == 0:
		return fmt.Errorf("%w: no format version", ErrDamaged)
	case format > NewestFormat:
		return fmt.Errorf("%w: found version %d, and this build reads up to %d: upgrade Millrace", ErrNewerFormat, format, NewestFormat)
	}
	return nil
}

// Apply applies the next entry and returns a result for each command. With ErrGap nothing has changed.
// The state keeps parts of the entry, so an entry is applied to one state only.
func (s *State) Apply(e Entry) ([]Result, error) {
	session := s.Sessions[e.Writer]
	var last uint64
	if session != nil {
		last = session.Counter
	}
	if e.Counter != last+1 {
		return nil, fmt.Errorf("%w: entry %d of writer %x follows its entry %d", ErrGap, e.Counter, e.Writer, last)
	}
	s.Count++
	if session == nil {
		session = &Session{Number: s.Count}
		s.Sessions[e.Writer] = session
	}
	session.Counter = e.Counter

	s.writer, s.nowMs, s.grown = session, e.TimeMs, s.grown[:0]
	results := make([]Result, len(e.Commands))
	for i, command := range e.Commands {
		results[i] = command.apply(s)
	}
	s.writer, s.nowMs = nil, 0
	session.Floor = max(session.Floor, e.Floor)
	return results, nil
}
