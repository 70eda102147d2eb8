package record

import (
	"errors"
	"fmt"
)

// MaxBadRecords is how many of a batch's records are named before the rest go unchecked.
const MaxBadRecords = 1000

// BadRecord is one of a produced batch that breaks a rule.
type BadRecord struct {
	Index int32
	// Reason reads on from the word "record".
	Reason string
}

func (b BadRecord) String() string { return fmt.Sprintf("record %d %s", b.Index, b.Reason) }

// BadRecords is why a batch is refused for some of its records. As on Kafka, it is ErrTimestamp if any of them
// has a bad time, and otherwise ErrInvalid.
type BadRecords struct {
	Records []BadRecord
	kind    error
}

func (b *BadRecords) add(kind error, index int64, format string, args ...any) {
	if !errors.Is(b.kind, ErrTimestamp) {
		b.kind = kind
	}
	b.Records = append(b.Records, BadRecord{int32(index), fmt.Sprintf(format, args...)})
}

func (b *BadRecords) Unwrap() error { return b.kind }

func (b *BadRecords) Error() string {
	text := fmt.Sprintf("%v: %v", b.kind, b.Records[0])
	if len(b.Records) > 1 {
		text += fmt.Sprintf(" (and %d more records are bad)", len(b.Records)-1)
	}
	return text
}
