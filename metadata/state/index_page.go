package state

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/millrace/millrace/internal/format"
)

const pageMagic = "MRIX"

// EncodePage gives the bytes of an index page.
func EncodePage(id ObjectID, entries []PageEntry) []byte {
	c, version := &codec{buf: []byte(pageMagic)}, format.V2
	num(c, &version)
	codeObjectID(c, &id)
	codePageEntries(c, &entries)
	return c.seal()
}

// IsPage reports whether an object begins as an index page does.
func IsPage(head []byte) bool { return bytes.HasPrefix(head, []byte(pageMagic)) }

// DecodePage reads an index page.
func DecodePage(page []byte) (id ObjectID, entries []PageEntry, err error) {
	end := len(page) - crc32.Size
	if end < len(pageMagic) || !IsPage(page) || crc32.Checksum(page[:end], castagnoli) != binary.BigEndian.Uint32(page[end:]) {
		return id, nil, fmt.Errorf("%w: an index page fails its checksum", ErrDamaged)
	}
	var version format.Version
	c := &codec{buf: page[len(pageMagic):end], reading: true}
	if err := readFormat(c, &version); err != nil {
		return id, nil, err
	}
	codeObjectID(c, &id)
	if codePageEntries(c, &entries); c.damaged || len(c.buf) > 0 || len(entries) == 0 {
		return id, nil, fmt.Errorf("%w: an index page does not parse", ErrDamaged)
	}
	return id, entries, nil
}

func codePageEntries(c *codec, entries *[]PageEntry) {
	var previous Extent
	list(c, entries, func(c *codec, e *PageEntry) {
		codeExtent(c, &e.Extent, previous)
		codeObject(c, &e.Object)
		previous = e.Extent
	})
}
