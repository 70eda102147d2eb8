package record

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

const now = 1_700_000_000_000

var allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

type plainRecord struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []string
}

func sample() []Record {
	withHeaders := Record{Timestamp: now - 5, Key: []byte("k"), Value: bytes.Repeat([]byte("value "), 20000)}
	withHeaders.AddHeader("a", []byte("1"))
	withHeaders.AddHeader("", nil)
	return []Record{withHeaders, {Timestamp: now, Key: []byte{}}, {Timestamp: now - 9, Value: []byte{}}}
}

func build(t testing.TB, codec Codec, records ...Record) Batch {
	t.Helper()
	b, err := Build(Anonymous, codec, records...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func walked(t testing.TB, b Batch) (out []plainRecord) {
	t.Helper()
	err := errors.Join(b.CheckCRC(), b.Walk(func(r Record) bool {
		p := plainRecord{r.Offset, r.Timestamp, bytes.Clone(r.Key), bytes.Clone(r.Value), nil}
		for k, v := range r.Headers() {
			p.Headers = append(p.Headers, fmt.Sprintf("%s=%s", k, v))
		}
		out = append(out, p)
		return true
	}))
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// consumed reads data with franz-go, which shares no code with this package's parser.
func consumed(t *testing.T, data []byte) (out []plainRecord) {
	t.Helper()
	p, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: data, HighWatermark: 1 << 40}, kgo.DefaultDecompressor(), nil)
	if p.Err != nil {
		t.Fatal(p.Err)
	}
	for _, r := range p.Records {
		rec := plainRecord{r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, nil}
		for _, h := range r.Headers {
			rec.Headers = append(rec.Headers, fmt.Sprintf("%s=%s", h.Key, h.Value))
		}
		out = append(out, rec)
	}
	return out
}

func TestEveryCodecRecompressesToEveryOther(t *testing.T) {
	want := consumed(t, build(t, None, sample()...))
	rig.Same(t, []string{"a=1", "="}, want[0].Headers)
	for _, from := range allCodecs {
		for _, to := range allCodecs {
			for _, levels := range []Levels{{}, {Gzip: 1, LZ4: 17, Zstd: 1}} {
				rules := DefaultRules(9, now)
				rules.Compression, rules.Levels = to.String(), levels
				b, err := Prepare(build(t, from, sample()...), rules)
				if err != nil || b.Codec() != to {
					t.Fatalf("%s to %s: %v", from, to, err)
				}
				rig.Same(t, want, consumed(t, b))
				rig.Same(t, want, walked(t, b))
			}
		}
	}
}

func TestBareSnappyBlockIsRead(t *testing.T) {
	plain := build(t, None, sample()...)
	b := append(Batch(bytes.Clone(plain[:HeaderSize])), s2.EncodeSnappy(nil, plain[HeaderSize:])...)
	b.setAttributes(uint16(Snappy))
	rig.Same(t, walked(t, plain), walked(t, b.finish()))
}

func TestPrepareNeitherCopiesNorAllocates(t *testing.T) {
	in := build(t, None, sample()...)
	allocs := testing.AllocsPerRun(10, func() {
		if out, err := Prepare(in, DefaultRules(9, now)); err != nil || &out[0] != &in[0] {
			t.Fatalf("copied, or failed: %v", err)
		}
	})
	rig.Same(t, 0.0, allocs)
}

func TestPrepareRefusals(t *testing.T) {
	edit := func(change func(Batch)) func(Batch, *Rules) []byte {
		return func(b Batch, _ *Rules) []byte { change(b); return b.finish() }
	}
	rule := func(change func(*Rules)) func(Batch, *Rules) []byte {
		return func(b Batch, r *Rules) []byte { change(r); return b }
	}
	recount := func(n uint32) func(Batch, *Rules) []byte {
		return edit(func(b Batch) { be.PutUint32(b[countAt:], n); be.PutUint32(b[lastOffsetDeltaAt:], n-1) })
	}
	cases := map[string]struct {
		spoil func(Batch, *Rules) []byte
		want  error
	}{
		"nothing":            {func(Batch, *Rules) []byte { return nil }, ErrInvalid},
		"cut short":          {func(b Batch, _ *Rules) []byte { return b[:len(b)-1] }, ErrInvalid},
		"two batches":        {func(b Batch, _ *Rules) []byte { return append(b, b...) }, ErrInvalid},
		"flipped bit":        {func(b Batch, _ *Rules) []byte { b[100] ^= 1; return b }, ErrCorrupt},
		"future magic":       {edit(func(b Batch) { b[magicAt] = 3 }), ErrCorrupt},
		"old magic":          {edit(func(b Batch) { b[magicAt] = 1 }), ErrInvalid},
		"base offset":        {edit(func(b Batch) { b.SetBaseOffset(1) }), ErrInvalid},
		"count against span": {edit(func(b Batch) { be.PutUint32(b[countAt:], 2) }), ErrInvalid},
		"count too low":      {recount(2), ErrInvalid},
		"count too high":     {recount(4), ErrInvalid},
		"no records":         {recount(0), ErrInvalid},
		"control":            {edit(func(b Batch) { b.setAttributes(controlFlag) }), ErrInvalid},
		"anonymous txn":      {edit(func(b Batch) { b.setAttributes(transactionalFlag) }), ErrInvalid},
		"no sequence":        {edit(func(b Batch) { be.PutUint64(b[producerIDAt:], 7) }), ErrInvalid},
		"not gzip":           {edit(func(b Batch) { b.setAttributes(uint16(Gzip)) }), ErrInvalid},
		"unknown codec":      {edit(func(b Batch) { b.setAttributes(6) }), ErrUnsupportedCompression},
		"claims append time": {edit(func(b Batch) { b.setAttributes(logAppendTimeFlag) }), ErrTimestamp},
		"offset delta":       {edit(func(b Batch) { b[HeaderSize+5] = 2 }), ErrInvalid},
		"too large":          {rule(func(r *Rules) { r.MaxMessageBytes = 1000 }), ErrTooLarge},
		"no key":             {rule(func(r *Rules) { r.Compacted = true }), ErrInvalid},
		"too old":            {rule(func(r *Rules) { r.TimestampBeforeMaxMs = 8 }), ErrTimestamp},
		"too new":            {rule(func(r *Rules) { r.NowMs, r.TimestampAfterMaxMs = now-1, 0 }), ErrTimestamp},
		"overflowing age": {func(Batch, *Rules) []byte {
			return build(t, None, Record{Timestamp: math.MinInt64})
		}, ErrTimestamp},
		"early zstd": {func(_ Batch, r *Rules) []byte {
			r.ProduceVersion = 6
			return build(t, Zstd, sample()...)
		}, ErrUnsupportedCompression},
		"too large once inflated": {func(_ Batch, r *Rules) []byte {
			r.Compression, r.MaxMessageBytes = "uncompressed", 10000
			return build(t, Zstd, sample()...)
		}, ErrTooLarge},
	}
	for name, c := range cases {
		rules := DefaultRules(9, now)
		data := c.spoil(build(t, None, sample()...), &rules)
		if _, err := Prepare(data, rules); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestInflationIsBounded(t *testing.T) {
	member, err := compress(nil, Gzip, Levels{}, make([]byte, MaxUncompressedBytes+1))
	if err != nil {
		t.Fatal(err)
	}
	bombs := map[Codec][]byte{
		Gzip:   member,
		Snappy: {0x80, 0x80, 0x80, 0x80, 0x04},                               // a block that claims 1 GiB
		Zstd:   {0x28, 0xb5, 0x2f, 0xfd, 0x80, 0x00, 0, 0, 0, 0x40, 1, 0, 0}, // a frame that does
	}
	for codec, bomb := range bombs {
		if _, _, err := decompress(codec, bomb, produced); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: got %v", codec, err)
		}
	}
}

func TestHugeBatchesTakeTurnsWithOneBuffer(t *testing.T) {
	value := bytes.Repeat([]byte("x"), 2*ordinaryBytes)
	var all sync.WaitGroup
	for _, codec := range []Codec{Gzip, Snappy, LZ4, Zstd} {
		b := build(t, codec, Record{Value: value})
		all.Go(func() {
			var whole bool
			err := b.Walk(func(r Record) bool {
				whole = len(hugeTurn) == 1 && bytes.Equal(r.Value, value)
				return true
			})
			if err != nil || !whole {
				t.Errorf("%s: whole is %v, with error %v", codec, whole, err)
			}
		})
	}
	all.Wait()
}

func TestConversionIsBounded(t *testing.T) {
	wrapper, err := AppendLegacy(nil, build(t, None, Record{Value: make([]byte, maxConvertedBytes+1)}), 1, 0, math.MaxInt64)
	if err == nil {
		wrapper, err = compress(nil, Gzip, Levels{}, wrapper)
	}
	if err != nil {
		t.Fatal(err)
	}
	b := newBuilder()
	if err := b.addWrapped(message{Record: Record{Value: wrapper}, magic: 1, codec: Gzip}, maxConvertedBytes); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestTimestampsAreMendedOrStamped(t *testing.T) {
	in := build(t, Gzip, sample()...)
	in.setMaxTimestamp(NoTimestamp)
	rules := DefaultRules(9, now+77)
	b, err := Prepare(in.finish(), rules)
	if err != nil || b.CheckCRC() != nil || b.MaxTimestamp() != now {
		t.Fatalf("max timestamp not mended: %v", err)
	}
	rules.LogAppendTime, rules.TimestampBeforeMaxMs = true, 0
	if b, err = Prepare(b, rules); err != nil {
		t.Fatal(err)
	}
	rig.Same(t, consumed(t, b), walked(t, b))
	rig.Same(t, int64(now+77), walked(t, b)[2].Timestamp)
}

func legacySet(t testing.TB, magic byte, codec Codec) []byte {
	set, err := AppendLegacy(nil, build(t, None, sample()...), magic, 0, math.MaxInt64)
	if err != nil {
		t.Fatal(err)
	}
	if codec == None {
		return set
	}
	value, err := compress(nil, codec, Levels{}, set)
	if err != nil {
		t.Fatal(err)
	}
	if codec == LZ4 && magic == 0 {
		value[6] += 99
	}
	var out buffer
	message{Record: Record{Value: value}, magic: magic, codec: codec}.writeTo(&out)
	return out.bytes
}

func TestLegacyMessagesConvertBothWays(t *testing.T) {
	want := walked(t, build(t, None, sample()...))
	want[0].Headers = nil
	rig.Same(t, want, consumed(t, legacySet(t, 1, None)))
	for _, magic := range []byte{1, 0} {
		for i := range want {
			if magic == 0 {
				want[i].Timestamp = NoTimestamp
			}
		}
		for _, codec := range allCodecs[:4] {
			set := legacySet(t, magic, codec)
			b, err := Prepare(set, DefaultRules(2, now))
			if err != nil || b.Codec() != codec {
				t.Fatalf("magic %d, %s: %v", magic, codec, err)
			}
			rig.Same(t, want, walked(t, b))
			set[len(set)-9] ^= 1
			if _, err := Prepare(set, DefaultRules(2, now)); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("magic %d, %s, damaged: %v", magic, codec, err)
			}
		}
	}
}

func TestMarkersAndEmptyBatchesCarryReadersOn(t *testing.T) {
	data := build(t, None, Record{Timestamp: now, Value: []byte("x")})
	data.SetBaseOffset(12)
	run := bytes.Join([][]byte{Marker(0, 7, 1, true, now), Marker(1, 7, 2, false, now), Empty(2, 12), data}, nil)
	rig.Same(t, walked(t, data), consumed(t, run))
	var ends []int64
	var commits []bool
	for b, err := range Split(run) {
		if err != nil {
			t.Fatal(err)
		}
		ends = append(ends, b.EndOffset())
		if commit, err := b.Commits(); err == nil {
			commits = append(commits, commit)
		}
	}
	rig.Same(t, []int64{1, 2, 12, 13}, ends)
	rig.Same(t, []bool{true, false}, commits)
}

func TestFirstAtOrAfter(t *testing.T) {
	b := build(t, LZ4, sample()...)
	for _, c := range []struct{ ms, from, want int64 }{{0, 0, 0}, {now - 4, 0, 1}, {now - 9, 2, 2}, {now, 2, -1}, {now + 1, 0, -1}} {
		offset, _, found, err := b.FirstAtOrAfter(c.ms, c.from)
		if err != nil || found != (c.want >= 0) || found && offset != c.want {
			t.Errorf("%+v: got %d, %v, %v", c, offset, found, err)
		}
	}
}

func TestFilterKeepsOffsetsAndTimesTombstones(t *testing.T) {
	b := build(t, Snappy, sample()...)
	b.SetBaseOffset(100)
	all := walked(t, b)
	thinned, err := b.Filter(func(r Record) bool { return r.Offset < 102 }, now+500)
	if err != nil {
		t.Fatal(err)
	}
	rig.Same(t, all[:2], consumed(t, thinned))
	rig.Same(t, int64(103), thinned.EndOffset())
	again, _ := thinned.Filter(func(r Record) bool { return r.Offset == 101 }, now+900)
	if horizon, ok := again.DeleteHorizon(); !ok || horizon != now+500 {
		t.Fatalf("horizon %d, %v", horizon, ok)
	}
	if gone, err := b.Filter(func(Record) bool { return false }, 0); gone != nil || err != nil {
		t.Fatalf("got %d bytes, %v", len(gone), err)
	}
}

func FuzzPrepare(f *testing.F) {
	for _, codec := range allCodecs {
		f.Add([]byte(build(f, codec, sample()[1:]...)))
	}
	f.Add(legacySet(f, 0, LZ4))
	f.Add(legacySet(f, 1, Gzip))
	f.Fuzz(func(t *testing.T, data []byte) {
		data = bytes.Clone(data)
		version := int16(2)
		if len(data) >= HeaderSize && data[magicAt] == currentMagic {
			Batch(data).finish() // or the CRC would stop nearly every input
			version = 9
		}
		if b, err := Prepare(data, DefaultRules(version, now)); err == nil {
			rig.Same(t, int(b.Span()), len(walked(t, b)))
		}
	})
}

func BenchmarkPrepare(b *testing.B) {
	records := make([]Record, 500)
	for i := range records {
		records[i] = Record{Timestamp: now, Value: bytes.Repeat(fmt.Appendf(nil, `{"id":%09d}`, i*7919), 64)}
	}
	for _, codec := range allCodecs {
		batch := build(b, codec, records...)
		b.Run(codec.String(), func(b *testing.B) {
			b.SetBytes(int64(len(records)) << 10)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Prepare(batch, DefaultRules(9, now)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
