// Package state is the deterministic state machine that every agent holds in memory. It changes only
// by applying journal entries, in order, and has no I/O, clock or goroutine. It is not offered to
// outside programs and may change in any release; the formats below may not.
//
// Exported fields are for reading. Slices and maps change in place on the next Apply, unless their
// comment says otherwise, so copy what must outlive the caller's lock.
//
// Integers are varints (zigzag if signed); strings, bytes, lists and maps start with their length.
//
//	entry:       format | writer (8 bytes, big-endian) | counter | floor | time | view | count | count × (kind | body)
//	view:        place | digest (8) | place up to which the bucket holds the journal
//	checkpoint:  "MRCP" | format | sections | CRC-32C of all before it (4)
//	section:     tag | length of body (8) | body
//	index page:  "MRIX" | format | its own object id | count | count × (extent | object) | CRC-32C of all before it (4)
//
// Format 1 has no view, and its sections are their bodies alone. A body is the fields that the code
// method of its command or section names, in that order. What Apply does with a command is part of the
// format too, caps and digest included, since old and new agents run side by side.
package state
