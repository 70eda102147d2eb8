package kafka

import (
	"context"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/record"
)

// conversion is a partition's part of an answer in a message format from before Kafka 0.11.
type conversion struct {
	want *fetch.Want
	// end is the offset after the last record that goes, and bytes is the size of those that do.
	end   int64
	bytes int
}

// downConvert turns a fetch's batches into messages. A batch may inflate a thousandfold, so
// they are first measured against the client's limits, and charged. The first goes whatever its size.
func downConvert(ctx context.Context, c *Call, read *fetch.Request, magic byte) {
	var conversions []conversion
	total := 0
	for i := range read.Wants {
		v := conversion{want: &read.Wants[(read.First+i)%len(read.Wants)]}
		v.measure(magic, min(v.want.MaxBytes, read.MaxBytes-total), total == 0)
		conversions, total = append(conversions, v), total+v.bytes
	}
	var messages []byte
	err := c.Tab.Charge(ctx, c.Answers, int64(total))
	if err == nil {
		messages = budget.Buffer(total)
		c.Tab.OnSettle(func() { budget.Recycle(messages) })
	}
	for _, v := range conversions {
		w, start := v.want, len(messages)
		for batch := range record.Split(w.Records) {
			if err == nil && w.Err == nil && v.bytes > 0 && batch.BaseOffset() < v.end {
				messages, w.Err = record.AppendLegacy(messages, batch, magic, w.Offset, v.end)
			}
		}
		w.Records = messages[start:len(messages):len(messages)]
	}
}

func (v *conversion) measure(magic byte, room int, first bool) {
	w, full := v.want, false
	for batch, err := range record.Split(w.Records) {
		if err == nil && !batch.Control() {
			err = batch.Walk(func(r record.Record) bool {
				if r.Offset < w.Offset {
					return true
				}
				size := record.LegacyBytes(batch, r, magic)
				if full = v.bytes+size > room && (!first || v.bytes > 0); !full {
					v.end, v.bytes = r.Offset+1, v.bytes+size
				}
				return !full
			})
		}
		if err != nil {
			w.Err = err
		}
		if full || err != nil {
			break
		}
	}
}
