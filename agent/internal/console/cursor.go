package console

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"

	"github.com/millrace/millrace/metadata/state"
)

// unknownMs is the hint of a partition that nobody has looked into.
const unknownMs = -2

// mark is a place between two offsets of a partition. hintMs is about when the next record on the way is stamped.
type mark struct{ offset, hintMs int64 }

// cursor has a mark for each partition that is being read. The browser keeps it, and hands it back.
type cursor struct {
	topic state.TopicID
	marks []mark
}

func (c cursor) String() string {
	encoded, lastMs := c.topic[:], int64(0)
	for _, m := range c.marks {
		encoded, lastMs = binary.AppendVarint(binary.AppendVarint(encoded, m.offset), m.hintMs-lastMs), m.hintMs
	}
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// turned is the same place, for going the other way.
func (c cursor) turned() cursor {
	turned := cursor{c.topic, make([]mark, len(c.marks))}
	for i, m := range c.marks {
		turned.marks[i] = mark{m.offset, unknownMs}
	}
	return turned
}

// at gives a partition that has been added since its beginning.
func (c cursor) at(i int) mark {
	if i < len(c.marks) {
		return c.marks[i]
	}
	return mark{0, unknownMs}
}

func parseCursor(text string) (c cursor, err error) {
	errMangled := refuse(http.StatusBadRequest, "the link is not whole: open the topic's records afresh")
	encoded, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(encoded) < len(c.topic) {
		return c, errMangled
	}
	c.topic, encoded = state.TopicID(encoded), encoded[len(c.topic):]
	for lastMs := int64(0); len(encoded) > 0; {
		offset, n := binary.Varint(encoded)
		delta, m := binary.Varint(encoded[max(n, 0):])
		if n <= 0 || m <= 0 || len(c.marks) == maxMergedPartitions {
			return c, errMangled
		}
		lastMs += delta
		c.marks, encoded = append(c.marks, mark{offset, lastMs}), encoded[n+m:]
	}
	return c, nil
}
