package table

import (
	"bytes"
	"encoding/binary"
	"math"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/column"
)

const (
	// lastWithFigures is the id of the last column that has statistics in manifests.
	lastWithFigures = 120
	// boundBytes is how much of text a bound holds.
	boundBytes = 16
)

// bounds gathers one column's statistics in one file.
type bounds struct {
	some, nulls, nans int64
	// Of these, the column's kind uses one pair. Text is cut just past boundBytes, and a decimal has its sign bit flipped.
	lowInt, highInt     int64
	lowFloat, highFloat float64
	low, high           []byte
}

func (b *bounds) note(kind column.Kind, v *column.Value, stored parquet.Value) {
	first := b.some == 0
	switch kind {
	case column.Float, column.Double:
		f := v.Float()
		if math.IsNaN(f) {
			b.nans++
			return
		} else if first {
			b.lowFloat, b.highFloat = f, f
		}
		b.lowFloat, b.highFloat = min(b.lowFloat, f), max(b.highFloat, f)
	case column.String, column.Binary, column.Decimal:
		var room [boundBytes + 1]byte
		head := room[:copy(room[:], stored.ByteArray())]
		if kind == column.Decimal {
			head[0] ^= 0x80
		}
		if first || bytes.Compare(head, b.low) < 0 {
			b.low = append(b.low[:0], head...)
		}
		if first || bytes.Compare(head, b.high) > 0 {
			b.high = append(b.high[:0], head...)
		}
	default:
		if first {
			b.lowInt, b.highInt = v.Int, v.Int
		}
		b.lowInt, b.highInt = min(b.lowInt, v.Int), max(b.highInt, v.Int)
	}
	b.some++
}

func (b *bounds) describe(t *column.Type, f *dataFile) {
	id := int32(t.ID)
	f.Values, f.Nulls = append(f.Values, figure[int64]{id, f.Rows}), append(f.Nulls, figure[int64]{id, b.nulls})
	if t.Kind == column.Float || t.Kind == column.Double {
		f.NaNs = append(f.NaNs, figure[int64]{id, b.nans})
	}
	if b.some == 0 || b.nans > 0 { // readers disagree on where NaN sorts
		return
	}
	low, high := encodeBound(t.Kind, b.lowInt, b.lowFloat, b.low, false), encodeBound(t.Kind, b.highInt, b.highFloat, b.high, true)
	if low != nil && high != nil {
		f.Lower, f.Upper = append(f.Lower, figure[[]byte]{id, low}), append(f.Upper, figure[[]byte]{id, high})
	}
}

// encodeBound returns nil if there is none.
func encodeBound(kind column.Kind, n int64, f float64, data []byte, upper bool) []byte {
	switch le := binary.LittleEndian; kind {
	case column.Boolean:
		return []byte{byte(n)}
	case column.Int, column.Date:
		return le.AppendUint32(nil, uint32(n))
	case column.Float:
		return le.AppendUint32(nil, math.Float32bits(float32(f)))
	case column.Double:
		return le.AppendUint64(nil, math.Float64bits(f))
	case column.Decimal:
		data[0] ^= 0x80
		return column.OfDigits(column.Digits(data), 0, 0).Bytes
	case column.Binary: // readers print these as text, and seldom ask by them
		return nil
	case column.String:
		return textBound(data, upper)
	default:
		return le.AppendUint64(nil, uint64(n))
	}
}

// textBound shortens text. An upper bound is then raised, at a character that stays valid and in order.
func textBound(text []byte, upper bool) []byte {
	if len(text) <= boundBytes {
		return append([]byte{}, text...)
	}
	for text = text[:boundBytes]; !utf8.Valid(text) || upper && len(text) > 0 && text[len(text)-1] >= 0x7e; {
		text = text[:len(text)-1]
	}
	if !upper {
		return text
	} else if len(text) == 0 {
		return nil
	}
	text[len(text)-1]++
	return text
}
