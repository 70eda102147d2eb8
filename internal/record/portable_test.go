package record

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/pierrec/lz4/v4"

	"github.com/millrace/millrace/test/rig"
)

func lz4Frame(t *testing.T, plain []byte, options ...lz4.Option) []byte {
	var frame bytes.Buffer
	w := lz4.NewWriter(&frame)
	rig.Must(t, w.Apply(options...))
	_, err := w.Write(plain)
	rig.Must(t, errors.Join(err, w.Close()))
	return frame.Bytes()
}

func withPayload(header Batch, codec Codec, payload []byte) Batch {
	b := Batch(slices.Concat(header[:HeaderSize], payload))
	b.setAttributes(uint16(codec))
	return b.finish()
}

func TestWhatSomeConsumersCannotInflateIsRefusedButStaysReadable(t *testing.T) {
	source := build(t, None, sample()...)
	plain := source[HeaderSize:]
	compressed := func(codec Codec, part []byte) []byte {
		out, err := compress(nil, codec, Levels{}, part)
		rig.Must(t, err)
		return out
	}
	inTwo := func(codec Codec) Batch {
		return withPayload(source, codec, append(compressed(codec, plain[:100]), compressed(codec, plain[100:])...))
	}
	s2Block := s2.Encode(nil, plain)
	linked := lz4Frame(t, plain)
	linked[4] &^= 0x20
	unversioned := compressed(Snappy, plain)
	unversioned[11] = 0
	for name, b := range map[string]Batch{
		"S2":                      withPayload(source, Snappy, s2Block),
		"S2 in Java's framing":    withPayload(source, Snappy, append(be.AppendUint32(slices.Clone(xerialHeader), uint32(len(s2Block))), s2Block...)),
		"that framing, version 0": withPayload(source, Snappy, unversioned),
		"lz4's legacy frame":      withPayload(source, LZ4, lz4Frame(t, plain, lz4.LegacyOption(true))),
		"two lz4 frames":          inTwo(LZ4),
		"a skippable lz4 frame":   withPayload(source, LZ4, append([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), compressed(LZ4, plain)...)),
		"linked lz4 blocks":       withPayload(source, LZ4, mendLZ4Header(linked)),
		"two gzip members":        inTwo(Gzip),
	} {
		if _, err := Prepare(b, DefaultRules(9, now)); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
		rig.Same(t, walked(t, source), walked(t, b)) // an earlier release may have stored it
	}
}

func TestEveryOptionOfOneLZ4FrameIsAccepted(t *testing.T) {
	source := build(t, None, sample()...)
	plain := source[HeaderSize:]
	for _, option := range []lz4.Option{
		lz4.ChecksumOption(false), lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain))), lz4.BlockSizeOption(lz4.Block64Kb),
	} {
		frame := lz4Frame(t, plain, option)
		_, err := Prepare(withPayload(source, LZ4, frame), DefaultRules(9, now))
		rig.Must(t, err)
		for _, size := range []int{0, 6, 7, 12, len(frame) - 8, len(frame) - 4, len(frame) - 1} {
			if _, err := Prepare(withPayload(source, LZ4, frame[:size]), DefaultRules(9, now)); !errors.Is(err, ErrInvalid) {
				t.Fatalf("%v, cut at %d: got %v", option, size, err)
			}
		}
	}
}

func FuzzLZ4Frame(f *testing.F) {
	frame, _ := compress(nil, LZ4, Levels{}, []byte("records"))
	f.Add(frame)
	f.Fuzz(func(t *testing.T, src []byte) {
		if checkLZ4Frame(src) == nil && (checkLZ4Frame(append(src, 0)) == nil || checkLZ4Frame(src[:len(src)-1]) == nil) {
			t.Fatal("a frame has two ends")
		}
	})
}
