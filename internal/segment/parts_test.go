package segment

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func partsBatches(t testing.TB) []record.Batch {
	return []record.Batch{batchOf(t, 1, 10, now), batchOf(t, 3, 200, now), batchOf(t, 2, 300, now), batchOf(t, 7, 10_000, now)}
}

// everyPart is a chunk of partition 0 with partsBatches, each in another kind of part.
func everyPart(t testing.TB) []byte {
	var chunks [][]byte
	for i, p := range []Packing{{}, {}, {Light: true}, {Apart: true}} {
		chunk, _ := p.AppendChunk(nil, orders.ID, 0, partsBatches(t)[i:i+1])
		chunks = append(chunks, chunk)
	}
	joined, err := JoinChunks(nil, orders.ID, 0, chunks)
	rig.Must(t, err)
	return joined
}

// sealSkimmed seals chunks of partition 0 without decoding them.
func sealSkimmed(t testing.TB, chunks ...[]byte) files {
	bucket, err := objectstore.Open(t.Context(), "file://"+t.TempDir(), objectstore.Options{})
	rig.Must(t, err)
	w, base := NewWriter(t.Context(), bucket, sealedAt), sealedAt.Base
	defer w.Abort()
	for _, chunk := range chunks {
		run, err := DecodeChunk(chunk, orders.ID, 0)
		rig.Must(t, err)
		end := base
		for b := range record.Split(run) {
			end += b.Span()
		}
		batches, err := Skim(chunk, orders.ID, 0, 0, base, end)
		rig.Must(t, err)
		for _, b := range batches {
			rig.Must(t, w.AppendPacked(b, 5))
		}
		base = end
	}
	_, err = w.Close(base, nil)
	rig.Must(t, err)
	f := files{}
	for _, file := range Files[:3] {
		f[sealedAt.Name(file)], err = bucket.Get(t.Context(), sealedAt.Name(file), 0, objectstore.ToEnd)
		rig.Must(t, err)
	}
	return f
}

// asSealed is the Kafka file that sealSkimmed stands for.
func asSealed(batches []record.Batch) (log []byte) {
	base := sealedAt.Base
	for _, b := range batches {
		log = append(log, b...)
		patched := record.Batch(log[len(log)-len(b):])
		patched.SetBaseOffset(base)
		patched.SetLeaderEpoch(5)
		base += b.Span()
	}
	return log
}

func chunksOf(p Packing, batches []record.Batch) (chunks [][]byte) {
	for some := range slices.Chunk(batches, 3) {
		chunk, _ := p.AppendChunk(nil, orders.ID, 0, some)
		chunks = append(chunks, chunk)
	}
	return chunks
}

// wordy makes batches of about these sizes. With a small vocabulary each compresses as well alone as beside others.
func wordy(t testing.TB, vocabulary int, sizes ...int) (batches []record.Batch) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range sizes {
		var value []byte
		for len(value) < size {
			word := rand.NewPCG(uint64(random.IntN(vocabulary)), 0)
			value = fmt.Appendf(value, "%x%x %d ", word.Uint64(), word.Uint64(), random.IntN(1e6))
		}
		b, err := record.Build(record.Anonymous, record.None, record.Record{Timestamp: now, Value: value})
		rig.Must(t, err)
		batches = append(batches, b)
	}
	return batches
}

func TestPartsStayReadable(t *testing.T) {
	chunk := golden(t, "v2.chunk", everyPart(t))
	parts, err := partsOf(chunk)
	rig.Must(t, err)
	var kinds []byte
	for _, p := range parts {
		kinds = append(kinds, p.kind)
	}
	rig.Same(t, []byte{partPlain, partZstd, partS2, partApart}, kinds)
	run, err := DecodeChunk(chunk, orders.ID, 0)
	rig.Must(t, err)
	rig.Same(t, appendBatches(nil, partsBatches(t)), run)

	skimmed, err := Skim(chunk, orders.ID, 0, 2, 50, 59)
	rig.Must(t, err)
	rig.Same(t, []int64{50, 52, record.HeaderSize}, []int64{skimmed[0].Base, skimmed[1].Base, int64(len(skimmed[1].Batch))})
	for _, end := range []int64{58, 60} {
		_, err = Skim(chunk, orders.ID, 0, 2, 50, end)
		rig.Same(t, lacksOffsets(50, end), err)
	}
}

func TestASegmentOfCopiedFramesStaysReadable(t *testing.T) {
	batches := []record.Batch{batchOf(t, 7, 100_000, now), batchOf(t, 7, 100_000, now)}
	f, name := sealSkimmed(t, chunksOf(Packing{Apart: true}, batches)...), sealedAt.Name(LogFile)
	r, err := OpenLog(t.Context(), files{name: golden(t, "v2"+string(LogFile), f[name])}, name)
	rig.Must(t, err)
	run, err := r.ReadBlock(t.Context(), 0)
	rig.Must(t, err)
	rig.Same(t, asSealed(batches), run)
	rig.Same(t, int32(2), r.frames[0].entries)
}

func TestCopiedFramesMakeKafkasFile(t *testing.T) {
	random, name := rand.New(rand.NewPCG(3, 4)), sealedAt.Name(LogFile)
	var sizes []int
	for range 60 {
		sizes = append(sizes, []int{50, 3000, 100_000, 200_000, 1_100_000}[random.IntN(5)])
	}
	batches := wordy(t, 20, sizes...)
	want, f := asSealed(batches), sealSkimmed(t, chunksOf(Packing{Apart: true, Light: true}, batches)...)
	log := f[name]

	read, _, err := readAll(t.Context(), f)
	rig.Must(t, err)
	rig.Same(t, want, appendBatches(nil, read))

	// A reader of zstd's seekable format takes each entry of the table for exactly one frame.
	outside, _ := zstd.NewReader(nil)
	defer outside.Close()
	summary, table, _ := trailerSizes(log)
	var plain []byte
	rest := log
	for entry := range slices.Chunk(log[len(log)-int(table)+skippableHeaderSize:len(log)-seekFooterSize-seekEntrySize], seekEntrySize) {
		rig.Same(t, int(le.Uint32(entry)), frameLength(rest))
		more, err := outside.DecodeAll(rest[:le.Uint32(entry)], nil)
		rig.Must(t, err)
		rig.Same(t, int(le.Uint32(entry[4:])), len(more))
		plain, rest = append(plain, more...), rest[le.Uint32(entry):]
	}
	rig.Same(t, want, plain)

	// Without its trailer, a log gives up whole batches as far as it goes.
	for _, length := range []int{len(log) - int(summary+table), len(log) / 2} {
		var salvaged []byte
		rig.Must(t, Salvage(t.Context(), files{name: log[:length]}, name, func(run []byte) error {
			rig.Same(t, len(run), wholeBatches(run))
			salvaged = append(salvaged, run...)
			return nil
		}))
		if !bytes.HasPrefix(want, salvaged) || len(salvaged) < len(want)/3 || length > len(log)/2 && len(salvaged) < len(want) {
			t.Errorf("%d of %d bytes gave %d of %d", length, len(log), len(salvaged), len(want))
		}
	}
}

func TestFramesAreCopiedOnlyIfLittleIsLost(t *testing.T) {
	name := sealedAt.Name(LogFile)
	for vocabulary, copied := range map[int]bool{5: true, 2000: false} {
		batches := wordy(t, vocabulary, slices.Repeat([]int{120_000}, 40)...)
		afresh, f := sealSkimmed(t, chunksOf(Packing{}, batches)...), sealSkimmed(t, chunksOf(Packing{Apart: true}, batches)...)
		r, err := OpenLog(t.Context(), f, name)
		rig.Must(t, err)
		if r.frames[2].entries > 1 != copied || len(f[name]) > len(afresh[name])*105/100 {
			t.Errorf("%d words: %d frames to a span, and %d bytes against %d", vocabulary, r.frames[2].entries, len(f[name]), len(afresh[name]))
		}
	}
}
