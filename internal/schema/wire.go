package schema

import "encoding/binary"

// A value that carries a schema's id is a zero byte, the id in four big-endian bytes, and the payload.
const idBytes = 5

// Split returns a value's id and payload, if it has them.
func Split(value []byte) (id int32, payload []byte, ok bool) {
	if len(value) < idBytes || value[0] != 0 {
		return 0, nil, false
	}
	id = int32(binary.BigEndian.Uint32(value[1:]))
	return id, value[idBytes:], id > 0
}

// Join is the inverse of Split.
func Join(id int32, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32(make([]byte, 1, idBytes+len(payload)), uint32(id)), payload...)
}
