package record

import "bytes"

// NoHorizon tells Filter to set no delete horizon.
const NoHorizon = -1

// Filter returns b with only the records that keep accepts, at their old offsets, or nil if there are
// none. If a tombstone or marker stays and b has no delete horizon yet, it gets horizonMs as one.
// When nothing changes, the result is b itself.
func (b Batch) Filter(keep func(Record) bool, horizonMs int64) (Batch, error) {
	var (
		kept          []int64
		awaitsHorizon bool
	)
	err := b.Walk(func(r Record) bool {
		if keep(r) {
			kept = append(kept, r.Offset)
			awaitsHorizon = awaitsHorizon || r.Value == nil || b.Control()
		}
		return true
	})
	if err != nil || len(kept) == 0 {
		return nil, err
	}
	horizon, hasHorizon := b.DeleteHorizon()
	awaitsHorizon = awaitsHorizon && (hasHorizon || horizonMs != NoHorizon)
	if len(kept) == int(b.Count()) && (hasHorizon || !awaitsHorizon) {
		return b, nil
	}

	out := newBuilder()
	defer out.plain.release()
	header := Batch(bytes.Clone(b[:HeaderSize]))
	header.setAttributes(b.attributes() &^ deleteHorizonFlag)
	if awaitsHorizon {
		if !hasHorizon {
			horizon = horizonMs
		}
		out.hasBase, out.baseTimestamp = true, horizon
		header.setAttributes(b.attributes() | deleteHorizonFlag)
	}
	err = b.Walk(func(r Record) bool {
		if r.Offset == kept[0] {
			r.Offset -= b.BaseOffset()
			out.add(r)
			kept = kept[1:]
		}
		return len(kept) > 0
	})
	if err != nil {
		return nil, err
	}
	return out.finish(header, b.Codec(), Levels{})
}
