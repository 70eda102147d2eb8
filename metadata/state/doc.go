// Package state is the deterministic state machine that every agent holds in memory. It changes only
// by applying journal entries, in order, and has no I/O, clock or goroutine. It is not offered to
// outside programs and may change in any release; the formats below may not.
//
// Exported fields are for reading. Slices and maps change in place on the next Apply, unless their
// comment says otherwise, so copy what must outlive the caller's lock.
//
// Integers are varints (zigzag if signed); strings, bytes, lists and maps start with their length.
//
//	entry:       format | writer (8 bytes, big-endian) | counter | floor | time | count | count × (kind | body)
//	checkpoint:  "MRCP" | format | state | CRC-32C of all before it (4 bytes, big-endian)
//
// A body is the fields that the command's code method names, in that order. What Apply does with a
// command is part of the format too, caps included, since old and new agents run side by side.
package state

// Format versions of entries and checkpoints.
const (
	// FormatInitial is the first format.
	FormatInitial = 1
	// NewestFormat is the highest that this build reads.
	NewestFormat = FormatInitial
)
