package segment

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

var (
	sealedAt     = Location{ID{Sealed, 1, 2, 3}, orders.Name, orders.ID, 3, 100}
	smallAborted = []AbortedTxn{{7, 90, 103}, {8, 104, 500}}
)

// files is a Source in memory, in which a test can damage a byte.
type files map[string][]byte

func (f files) Get(_ context.Context, name string, offset, length int64) ([]byte, error) {
	data := f[name]
	if offset < 0 {
		offset = max(0, int64(len(data))+offset)
	}
	data = data[min(offset, int64(len(data))):]
	if length != objectstore.ToEnd {
		data = data[:min(length, int64(len(data)))]
	}
	return data, nil
}

func seal(t testing.TB, batches []record.Batch, end int64, aborted []AbortedTxn) (*objectstore.Faulty, Summary) {
	bucket, err := objectstore.Open(t.Context(), "file://"+t.TempDir(), objectstore.Options{})
	rig.Must(t, err)
	w := NewWriter(t.Context(), bucket, sealedAt)
	defer w.Abort()
	for _, b := range batches {
		rig.Must(t, w.Append(Numbered{b.BaseOffset(), b}, 0))
	}
	summary, err := w.Close(end, aborted)
	rig.Must(t, err)
	return objectstore.NewFaulty(bucket), summary
}

func smallSegment(t testing.TB) (files, []record.Batch) {
	batches := []record.Batch{batchOf(t, 3, 50, now), record.Marker(103, 7, 0, false, now+9)}
	batches[0].SetBaseOffset(100)
	bucket, _ := seal(t, batches, 110, smallAborted)
	f := files{}
	for _, file := range Files {
		data, err := bucket.Get(t.Context(), sealedAt.Name(file), 0, objectstore.ToEnd)
		rig.Must(t, err)
		f[sealedAt.Name(file)] = data
	}
	return f, batches
}

func readAll(ctx context.Context, src Source) (batches []record.Batch, aborted []AbortedTxn, err error) {
	r, err := Open(ctx, src, sealedAt.Name(LogFile))
	if err != nil {
		return nil, nil, err
	}
	for b, err := range r.Batches(ctx, 0) {
		if err != nil {
			return nil, nil, err
		}
		batches = append(batches, b)
	}
	if _, err := r.TimeIndex(ctx); err != nil {
		return nil, nil, err
	}
	aborted, err = r.AbortedTxns(ctx, r.Base, r.End)
	return batches, aborted, err
}

func TestSealedSegmentFindsOffsetsAndTimesInFewReads(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var batches []record.Batch
	end := sealedAt.Base
	for i := range int64(300) {
		b := batchOf(t, 1+random.IntN(20), 6000, now+100*i+random.Int64N(3000)) // out of order, as producers' clocks are
		b.SetBaseOffset(end + random.Int64N(3))                                 // with gaps, as after key compaction
		batches, end = append(batches, b), b.EndOffset()
	}
	bucket, summary := seal(t, batches, end+5, nil)
	r, err := Open(t.Context(), bucket, sealedAt.Name(LogFile))
	rig.Must(t, err)
	rig.Same(t, summary, r.Summary)

	var whole []byte
	for block := range r.Blocks() {
		run, err := r.ReadBlock(t.Context(), block)
		rig.Must(t, err)
		whole = append(whole, run...)
	}
	if !bytes.Equal(whole, appendBatches(nil, batches)) || bucket.Count(objectstore.OpGet) != 2+3 {
		t.Fatalf("read %d bytes in %d GETs", len(whole), bucket.Count(objectstore.OpGet))
	}

	stored, err := bucket.Get(t.Context(), sealedAt.Name(LogFile), 0, objectstore.ToEnd)
	rig.Must(t, err)
	stream, err := zstd.NewReader(bytes.NewReader(stored))
	rig.Must(t, err)
	defer stream.Close()
	if plain, err := io.ReadAll(stream); err != nil || !bytes.Equal(plain, whole) || int64(len(stored)) != summary.Stored {
		t.Fatalf("as one zstd stream: %d bytes, %v", len(plain), err)
	}

	for range 25 {
		i := random.IntN(len(batches))
		for b, err := range r.Batches(t.Context(), batches[i].BaseOffset()+random.Int64N(batches[i].Span())) {
			rig.Must(t, err)
			rig.Same(t, batches[i].BaseOffset(), b.BaseOffset())
			break
		}
		ms := now + random.Int64N(34000)
		for _, from := range []int64{0, batches[i].BaseOffset() + 1} {
			var want [2]int64
			for _, b := range batches {
				if offset, timestamp, found, _ := b.FirstAtOrAfter(ms, from); found {
					want = [2]int64{offset, timestamp}
					break
				}
			}
			before := bucket.Count(objectstore.OpGet)
			offset, timestamp, _, err := r.FirstAtOrAfter(t.Context(), ms, from)
			rig.Must(t, err)
			rig.Same(t, want, [2]int64{offset, timestamp})
			if gets := bucket.Count(objectstore.OpGet) - before; from == 0 && gets > 2 {
				t.Fatalf("a search by time took %d GETs", gets)
			}
		}
	}
}

func TestSegmentWithoutBatches(t *testing.T) {
	bucket, _ := seal(t, nil, 200, nil)
	if batches, _, err := readAll(t.Context(), bucket); err != nil || len(batches) != 0 {
		t.Fatalf("%d batches, %v", len(batches), err)
	}
}

func TestEveryDamagedByteOfASegmentIsNoticedAndNamed(t *testing.T) {
	f, _ := smallSegment(t)
	for name, data := range f {
		for i := range data {
			flipped := bytes.Clone(data)
			flipped[i] ^= 0x10
			for _, spoilt := range [][]byte{flipped, data[:i]} {
				f[name] = spoilt
				if _, _, err := readAll(t.Context(), f); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
					t.Fatalf("%s, byte %d: %v", name, i, err)
				}
			}
		}
		f[name] = data
	}
	other := sealedAt
	other.ID.Counter++
	if _, err := Open(t.Context(), files{other.Name(LogFile): f[sealedAt.Name(LogFile)]}, other.Name(LogFile)); !errors.Is(err, ErrDamaged) {
		t.Fatalf("under another segment's name: %v", err)
	}
}

func TestSegmentV1StaysReadable(t *testing.T) {
	f, want := smallSegment(t)
	for _, file := range Files {
		f[sealedAt.Name(file)] = golden(t, "v1"+string(file), f[sealedAt.Name(file)])
	}
	batches, aborted, err := readAll(t.Context(), f)
	rig.Must(t, err)
	rig.Same(t, want, batches)
	rig.Same(t, smallAborted, aborted)
}

func FuzzSealed(f *testing.F) {
	segment, _ := smallSegment(f)
	name := sealedAt.Name(LogFile)
	f.Add(segment[name])
	f.Add(sealSkimmed(f, everyPart(f))[name])
	f.Fuzz(func(t *testing.T, data []byte) {
		data = bytes.Clone(data)
		if summary, table, err := trailerSizes(data); err == nil && summary+table <= int64(len(data)) {
			tail := data[int64(len(data))-summary-table+skippableHeaderSize:]
			le.PutUint32(tail, crc32.Checksum(tail[4:], castagnoli)) // or it would stop nearly every input
		}
		segment[name] = data
		if _, _, err := readAll(t.Context(), segment); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, format.ErrNewer) {
			t.Fatal(err)
		}
	})
}

func FuzzSalvage(f *testing.F) {
	segment, batches := smallSegment(f)
	name := sealedAt.Name(LogFile)
	f.Add(segment[name])
	f.Add(segment[name][:len(segment[name])-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		err := Salvage(t.Context(), files{name: data}, name, func(run []byte) error {
			if len(run) > 0 && !bytes.Equal(run, appendBatches(nil, batches)) {
				t.Errorf("salvaged %x", run)
			}
			return nil
		})
		if err != nil && !errors.Is(err, format.ErrNewer) {
			t.Fatal(err)
		}
	})
}
