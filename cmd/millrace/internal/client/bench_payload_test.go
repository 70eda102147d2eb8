package client

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// BenchmarkCompressingThePayload shows what a frame for each batch costs, by the batch's size.
func BenchmarkCompressingThePayload(b *testing.B) {
	const records = 8 << 10
	var values []byte
	p := newPayloads(1024, false, records)
	for sequence := range int64(records) {
		values = append(values, p.make(sequence, time.Duration(sequence)*4321).bytes...)
	}
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	room := make([]byte, 2<<20)
	for name, compress := range map[string]func([]byte) []byte{
		"zstd": func(frame []byte) []byte { return encoder.EncodeAll(frame, room[:0]) },
		"s2":   func(frame []byte) []byte { return s2.Encode(room, frame) },
	} {
		for _, kib := range []int{1, 16, 32, 1024} {
			b.Run(fmt.Sprint(name, "/", kib, "KiB"), func(b *testing.B) {
				stored := 0
				for b.Loop() {
					for frame := range slices.Chunk(values, kib<<10) {
						stored += len(compress(frame))
					}
				}
				b.ReportMetric(float64(b.N*len(values))/float64(stored), "ratio")
				b.ReportMetric(b.Elapsed().Seconds()/float64(b.N*len(values))*(1<<30), "s/GiB")
			})
		}
	}
}
