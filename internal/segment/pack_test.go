package segment

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

var writeGolden = flag.Bool("golden", false, "write the golden files of a new format version; never rewrite an old one")

const now = 1_700_000_000_000

var orders = Topic{Name: "orders-eu.v1", ID: [16]byte{1, 2, 3}, Partitions: 4, Configs: map[string]string{"retention.ms": "-1"}}

// batchOf returns n uncompressed records of about size bytes each.
func batchOf(t testing.TB, n, size int, timestamp int64) record.Batch {
	records := make([]record.Record, n)
	for i := range records {
		records[i] = record.Record{Timestamp: timestamp + int64(i), Value: bytes.Repeat(fmt.Appendf(nil, "%9d,", timestamp%1e6+int64(i)), size/10)}
	}
	b, err := record.Build(record.Anonymous, record.None, records...)
	rig.Must(t, err)
	return b
}

func smallRuns(t testing.TB) []Run {
	return []Run{
		{Topic: orders.ID, Partition: 0, Batches: []record.Batch{batchOf(t, 3, 200, now), batchOf(t, 2, 200, now-50)}},
		{Topic: orders.ID, Partition: 3, Batches: []record.Batch{batchOf(t, 1, 10, now+1)}},
	}
}

// everyEncoding gives a shared chunk, a compressed one of two frames, and a plain one.
func everyEncoding(t testing.TB) []Run {
	return append(smallRuns(t),
		Run{Topic: orders.ID, Partition: 1, Batches: []record.Batch{batchOf(t, 7, 10_000, now)}},
		Run{Topic: orders.ID, Partition: 2, Batches: []record.Batch{batchOf(t, 1, 10, now)}})
}

func encodings(object []byte, chunks []Chunk) (all []byte) {
	for _, c := range chunks {
		all = append(all, c.In(object)[4])
	}
	return all
}

// decodeAll returns each partition's batches.
func decodeAll(object []byte) (Directory, map[int32]string, error) {
	d, err := ParseDirectory(object)
	byPartition := map[int32]string{}
	var decoder Decoder
	for _, c := range d.Chunks {
		run, err := decoder.Decode(c.Position, c.In(object), c.Topic, c.Partition)
		if err != nil {
			return d, nil, err
		}
		byPartition[c.Partition] += string(run)
	}
	return d, byPartition, err
}

func checkObject(t *testing.T, object []byte, runs []Run) Directory {
	t.Helper()
	d, got, err := decodeAll(object)
	rig.Must(t, err)
	want := map[int32]string{}
	for _, run := range runs {
		want[run.Partition] += string(appendBatches(nil, run.Batches))
	}
	rig.Same(t, want, got)
	rig.Same(t, []Topic{orders}, d.Topics)
	return d
}

func TestEncodeCutsLargeRunsAndSkipsFutileCompression(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	incompressible, err := record.Build(record.Anonymous, record.None, record.Record{Value: noise})
	rig.Must(t, err)
	runs := append(smallRuns(t),
		Run{Topic: orders.ID, Partition: 1, Batches: slices.Repeat([]record.Batch{batchOf(t, 1000, 1000, now)}, 9)},
		Run{Topic: orders.ID, Partition: 2, Batches: []record.Batch{incompressible}})
	object, chunks := Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, runs)
	rig.Same(t, chunks, checkObject(t, object, runs).Chunks)

	var batches []int32
	for _, c := range chunks {
		batches = append(batches, c.Batches)
	}
	rig.Same(t, []int32{2, 1, 4, 4, 1, 1}, batches)
	rig.Same(t, []byte{encodingShared, encodingShared, encodingZstd, encodingZstd, encodingZstd, encodingPlain}, encodings(object, chunks))
	rig.Same(t, []int64{5, now + 2}, []int64{chunks[0].Span, chunks[0].MaxTimestamp})
}

func TestAnyRunsComeBackAsTheyWent(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var runs []Run
		for range 1 + random.IntN(60) {
			run := Run{Topic: orders.ID, Partition: random.Int32N(40)} // so some come twice
			for range 1 + random.IntN(3) {
				value := bytes.Repeat([]byte{byte(run.Partition)}, random.IntN(1<<random.IntN(18)))
				if seed%4 == 0 || random.IntN(8) == 0 {
					_, _ = rand.NewChaCha8([32]byte{byte(len(runs)), byte(len(run.Batches))}).Read(value)
				}
				batch, err := record.Build(record.Anonymous, record.None, record.Record{Value: value})
				rig.Must(t, err)
				run.Batches = append(run.Batches, batch)
			}
			runs = append(runs, run)
		}
		object, chunks := Packing{Apart: seed%3 == 0, Light: seed%5 < 2}.Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, runs)
		if !slices.Equal(chunks, checkObject(t, object, runs).Chunks) || len(object) != cap(object) {
			t.Fatalf("seed %d: the directory differs from the chunks, or %d bytes take %d", seed, len(object), cap(object))
		}
		for _, c := range chunks {
			if stored := c.In(object); IsShared(stored) && (c.Bytes >= maxShareBytes || be.Uint32(stored[9:]) > maxSharedBytes) {
				t.Fatalf("seed %d: a share of %d bytes in a chunk of %d", seed, c.Bytes, be.Uint32(stored[9:]))
			}
		}
	}
}

func TestSmallRunsShrinkTogether(t *testing.T) {
	var runs []Run
	apart := 0
	for p := range int32(1000) {
		runs = append(runs, Run{Topic: orders.ID, Partition: p, Batches: []record.Batch{batchOf(t, 1, 100, now)}})
		chunk, _ := Packing{}.AppendChunk(nil, orders.ID, p, runs[p].Batches)
		apart += len(chunk)
	}
	if _, chunks := Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, runs); chunks[len(chunks)-1].end() > int64(apart)/4 {
		t.Fatalf("they take %d bytes together, and %d apart", chunks[len(chunks)-1].end(), apart)
	}
}

func TestEveryDamagedByteOfAPackIsNoticed(t *testing.T) {
	noticesEveryDamagedByte(t, Packing{})
	noticesEveryDamagedByte(t, Packing{Apart: true, Light: true})
}

func noticesEveryDamagedByte(t *testing.T, p Packing) {
	object, chunks := p.Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, everyEncoding(t))
	for i := range object {
		flipped := bytes.Clone(object)
		flipped[i] ^= 0x10
		for _, spoilt := range [][]byte{flipped, object[:i]} {
			if _, _, err := decodeAll(spoilt); !errors.Is(err, ErrDamaged) {
				t.Fatalf("byte %d: %v", i, err)
			}
		}
	}
	for _, c := range chunks {
		_, partitionErr := DecodeChunk(c.In(object), c.Topic, 9)
		_, topicErr := DecodeChunk(c.In(object), [16]byte{9}, c.Partition)
		if !errors.Is(partitionErr, ErrDamaged) || !errors.Is(topicErr, ErrDamaged) {
			t.Fatalf("the chunk of partition %d passed for another's: %v, %v", c.Partition, partitionErr, topicErr)
		}
	}
}

func TestPlace(t *testing.T) {
	run := appendBatches(nil, []record.Batch{batchOf(t, 3, 10, now), batchOf(t, 2, 10, now), batchOf(t, 4, 10, now)})
	place := func(skip int, base, end int64) (bases []int64) {
		for p, err := range Number(run, skip, base, end) {
			if err != nil {
				p.Base = -1
			}
			bases = append(bases, p.Base)
		}
		return bases
	}
	rig.Same(t, []int64{10, 13}, place(0, 10, 15))
	rig.Same(t, []int64{10, 12}, place(1, 10, 16))
	rig.Same(t, []int64{10, -1}, place(0, 10, 14)) // ends inside a batch
	rig.Same(t, []int64{10, -1}, place(2, 10, 15)) // ends past the chunk
}

func golden(t *testing.T, name string, current []byte) []byte {
	path := filepath.Join("testdata", name)
	if *writeGolden {
		rig.Must(t, os.WriteFile(path, current, 0o644))
	}
	stored, err := os.ReadFile(path)
	rig.Must(t, err)
	return stored
}

func TestPackV2StaysReadable(t *testing.T) {
	object, _ := Encode(Directory{WrittenMs: now, Topics: []Topic{orders}, Provenance: []byte("opaque")}, everyEncoding(t))
	rig.Same(t, "opaque", string(checkObject(t, golden(t, "v2.pack", object), everyEncoding(t)).Provenance))
}

func TestPackV1StaysReadable(t *testing.T) {
	object, _ := Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, everyEncoding(t))
	stored := golden(t, "v1.pack", object)
	d := checkObject(t, stored, everyEncoding(t))
	rig.Same(t, int64(now), d.WrittenMs)
	rig.Same(t, []byte{encodingShared, encodingShared, encodingZstd, encodingPlain}, encodings(stored, d.Chunks))

	footer := object[len(object)-FooterSize:]
	footer[8] = byte(format.Newest + 1)
	size, _ := TrailerSize(object)
	be.PutUint32(footer, directoryChecksum(object[len(object)-int(size):len(object)-FooterSize], footer))
	if _, err := ParseDirectory(object); !errors.Is(err, format.ErrNewer) {
		t.Fatalf("a later version: %v", err)
	}
}

func TestNames(t *testing.T) {
	id := ID{Intake, 1, 42, 255}
	rig.Same(t, "intake/00000001-000000000000002a-00000000000000ff", id.Name())
	log := sealedAt.Name(LogFile)
	rig.Same(t, "topics/orders-eu.v1-01020300000000000000000000000000/3/"+
		"00000000000000000100-00000001-0000000000000002-0000000000000003/00000000000000000100.log.zst", log)
	for name, want := range map[string]Location{id.Name(): {ID: id}, log: sealedAt, sealedAt.Name(TxnIndexFile): sealedAt} {
		if got, _, ok := ParseName(name); !ok || got != want {
			t.Errorf("%s: got %+v, %v", name, got, ok)
		}
	}
	for _, foreign := range []string{
		"", "intake/", "intake/1-2-3", id.Name() + ".bak", strings.Replace(id.Name(), "ff", "FF", 1), "x/" + id.Name(),
		strings.TrimSuffix(log, ".zst"), strings.Replace(log, "/3/", "/03/", 1), strings.Replace(log, "100.log", "101.log", 1),
	} {
		if _, _, ok := ParseName(foreign); ok {
			t.Errorf("%q passed for one of ours", foreign)
		}
	}
}

func FuzzPack(f *testing.F) {
	object, chunks := Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, everyEncoding(f))
	f.Add(object)
	for _, c := range chunks {
		f.Add(c.In(object))
	}
	f.Add(everyPart(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Mend the checksums, or they would stop nearly every input.
		data = bytes.Clone(data)
		if size, err := TrailerSize(data); err == nil && size <= int64(len(data)) {
			footer := data[len(data)-FooterSize:]
			be.PutUint32(footer, directoryChecksum(data[len(data)-int(size):len(data)-FooterSize], footer))
		} else if len(data) >= chunkHeaderSize {
			data[9] = 0 // keeps the claimed size small
			owner := ownerOf(orders.ID, 0)
			if IsShared(data) {
				owner = nil
			}
			be.PutUint32(data, chunkChecksum(data, owner))
		}
		_, _, packErr := decodeAll(data)
		_, chunkErr := DecodeChunk(data, orders.ID, 0)
		_, shareErr := Shares(data).Of(orders.ID, 0)
		_, skimErr := Skim(data, orders.ID, 0, 0, 0, 1)
		for _, err := range []error{packErr, chunkErr, shareErr, skimErr} {
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, format.ErrNewer) {
				t.Fatal(err)
			}
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	var runs []Run
	for p := range int32(16) {
		runs = append(runs, Run{Topic: orders.ID, Partition: p, Batches: slices.Repeat([]record.Batch{batchOf(b, 256, 1024, now)}, 2)})
	}
	b.SetBytes(8 << 20)
	b.ReportAllocs()
	for b.Loop() {
		Encode(Directory{WrittenMs: now, Topics: []Topic{orders}}, runs)
	}
}
