package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"sync"
	"weak"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec int8

// The codecs that Kafka knows.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

// String returns the codec's name in the topic config compression.type.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return codecNames[c]
}

const (
	// MaxUncompressedBytes caps what one batch's records may inflate to, so that a small request
	// cannot claim gigabytes. It lies above the largest request that Kafka takes by default (100 MiB).
	MaxUncompressedBytes = 128 << 20

	// maxStoredBytes is what a stored batch may inflate to. Key compaction counts timestamps from another
	// base, which can make each record 9 bytes longer, and in a batch of this size they take at least 10.
	maxStoredBytes = 2 * MaxUncompressedBytes

	// ordinaryBytes is how far a batch may inflate beside others. Past it, batches take turns with one buffer.
	ordinaryBytes = 8 << 20
	// slackBytes is room for a decoder to overshoot its limit by a block, and not have its buffer copied.
	slackBytes = 256 << 10
	// maxPooledBytes keeps a rare huge batch from pinning its buffer.
	maxPooledBytes = ordinaryBytes + 2*slackBytes

	// xerialBlockBytes is the block size that Java's snappy stream writes.
	xerialBlockBytes = 32 << 10
)

// xerialHeader opens Java's snappy framing: a magic number, a version, and the lowest compatible version.
var xerialHeader = []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")

var errInflatesTooFar = fmt.Errorf("%w: its records inflate to over %d MiB; send smaller batches",
	ErrTooLarge, MaxUncompressedBytes>>20)

type buffer struct {
	bytes []byte
	// hugeLimit is set in a buffer that holds hugeTurn.
	hugeLimit int
}

var (
	buffers = sync.Pool{New: func() any { return new(buffer) }}

	// inflating bounds the ordinary buffers that are being filled, for consumers as codecSlots does for producers.
	inflating = make(chan struct{}, cap(codecSlots))
	// hugeTurn is held with the huge buffer, so its holder must not inflate a second batch meanwhile.
	hugeTurn = make(chan struct{}, 1)
	// hugeBuffer is used again by the next in line, or else goes with the next garbage collection.
	hugeBuffer weak.Pointer[buffer]
)

func awaitHugeBuffer() *buffer {
	hugeTurn <- struct{}{}
	b := hugeBuffer.Value()
	if b == nil {
		debug.FreeOSMemory() // on top of garbage it would overshoot the memory limit
		b = newHugeBuffer(MaxUncompressedBytes)
		hugeBuffer = weak.Make(b)
	}
	return b
}

func newHugeBuffer(limit int) *buffer { return &buffer{make([]byte, 0, limit+slackBytes), limit} }

func (b *buffer) limit() int { return max(b.hugeLimit, ordinaryBytes) }

func newBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) release() {
	if b == nil {
		return
	}
	if b.bytes = b.bytes[:0]; b.hugeLimit > 0 {
		<-hugeTurn
	} else if cap(b.bytes) <= maxPooledBytes {
		buffers.Put(b)
	}
}

func (b *buffer) Write(p []byte) (int, error) {
	b.bytes = append(b.bytes, p...)
	return len(p), nil
}

func (b *buffer) fill(r io.Reader) error {
	for {
		if size := len(b.bytes); size == cap(b.bytes) {
			b.bytes = slices.Grow(b.bytes, min(size, b.limit()-size)+4096)
		}
		n, err := r.Read(b.bytes[len(b.bytes):cap(b.bytes)])
		b.bytes = b.bytes[:len(b.bytes)+n]
		switch {
		case len(b.bytes) > b.limit():
			return errInflatesTooFar
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		}
	}
}

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	lz4Writers  = sync.Pool{New: func() any { return lz4.NewWriter(nil) }}
	gzipWriters [gzip.BestCompression + 1]sync.Pool // by level; 0 is the default

	// The zstd constructors fail only on a bad option, and these are constant.
	zstdDecoders = sync.OnceValue(func() map[int]*zstd.Decoder {
		byLimit := map[int]*zstd.Decoder{}
		for _, limit := range []int{ordinaryBytes, MaxUncompressedBytes, maxStoredBytes} {
			byLimit[limit], _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(uint64(limit)))
		}
		return byLimit
	})
	zstdEncoders = func() (byLevel [zstd.SpeedBestCompression + 1]func() *zstd.Encoder) {
		for level := zstd.SpeedFastest; level <= zstd.SpeedBestCompression; level++ {
			byLevel[level] = sync.OnceValue(func() *zstd.Encoder {
				e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderCRC(false),
					zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
				return e
			})
		}
		return byLevel
	}()
)

// origin says how strictly compressed records are read.
type origin int

const (
	// produced records are stored as they are, so every consumer must be able to inflate them.
	produced origin = iota
	// converted records are compressed afresh.
	converted
	// stored records have been acknowledged, perhaps by an earlier release.
	stored
)

// decompress returns src's plain bytes, and the buffer to release once they are no longer needed.
func decompress(codec Codec, src []byte, from origin) ([]byte, *buffer, error) {
	if codec == None {
		return src, nil, nil
	}
	inflating <- struct{}{}
	buf := newBuffer()
	err := buf.inflate(codec, src, from == produced)
	huge := errors.Is(err, ErrTooLarge)
	if huge {
		buf.release()
	}
	if <-inflating; huge {
		buf = awaitHugeBuffer()
		err = buf.inflate(codec, src, from == produced)
	}
	if errors.Is(err, ErrTooLarge) && from == stored {
		buf.bytes = buf.bytes[:0]
		buf = newHugeBuffer(maxStoredBytes) // which takes over the turn
		err = buf.inflate(codec, src, false)
	}
	if err != nil {
		buf.release()
		if !errors.Is(err, ErrTooLarge) {
			// Not ErrCorrupt, which clients retry: the CRC held, so the same bytes would come again.
			err = fmt.Errorf("%w: its records are not valid %s: %v", ErrInvalid, codec, err)
		}
		return nil, nil, err
	}
	return buf.bytes, buf, nil
}

func (b *buffer) inflate(codec Codec, src []byte, strict bool) error {
	switch codec {
	case Gzip:
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		rest := bytes.NewReader(src)
		if err := r.Reset(rest); err != nil {
			return err
		}
		r.Multistream(!strict)
		if err := b.fill(r); err != nil || rest.Len() == 0 {
			return err
		}
		return errGzipMembers
	case Snappy:
		return b.inflateSnappy(src, strict)
	case LZ4:
		if err := checkLZ4Frame(src); strict && err != nil {
			return err
		}
		r := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(r)
		r.Reset(bytes.NewReader(src))
		return b.fill(r)
	case Zstd:
		if !isOneZstdBlock(src) { // with less room, the decoder would copy all that it has for each further frame
			b.bytes = slices.Grow(b.bytes, b.limit()+slackBytes)
		}
		plain, err := zstdDecoders()[b.limit()].DecodeAll(src, b.bytes)
		if err == nil {
			b.bytes = plain
		}
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
			return errInflatesTooFar
		}
		return err
	}
	return errors.New("no such codec")
}

// isOneZstdBlock reports whether src is a frame of a single block, which inflates to 128 KiB at most.
func isOneZstdBlock(src []byte) bool {
	const blockHeaderAndChecksum = 3 + 4
	var h zstd.Header
	return h.Decode(src) == nil && h.FirstBlock.Last && len(src) <= h.HeaderSize+h.FirstBlock.CompressedSize+blockHeaderAndChecksum
}

// inflateSnappy reads Java's framing, or the bare block that librdkafka sends.
func (b *buffer) inflateSnappy(src []byte, strict bool) error {
	if len(src) < len(xerialHeader) || !bytes.Equal(src[:8], xerialHeader[:8]) {
		return b.inflateSnappyBlock(src, strict)
	}
	if strict && int32(be.Uint32(src[8:])) < 1 {
		return errXerialFormat
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := b.inflateSnappyBlock(src[4:end], strict); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func (b *buffer) inflateSnappyBlock(block []byte, strict bool) error {
	size, err := s2.DecodedLen(block)
	if err != nil {
		return err
	}
	start := len(b.bytes)
	if size > b.limit()-start {
		return errInflatesTooFar
	}
	b.bytes = slices.Grow(b.bytes, size)[:start+size]
	decode := s2.Decode
	if strict {
		decode = snappy.DecodeStrict // which refuses S2's extensions
	}
	_, err = decode(b.bytes[start:], block)
	return err
}

// Levels holds a topic's compression.gzip.level, compression.lz4.level and compression.zstd.level.
// Zero stands for Kafka's default. The lz4 and zstd encoders have fewer levels than Kafka's, and take the nearest.
type Levels struct{ Gzip, LZ4, Zstd int }

// compress appends plain to dst in a form that every Kafka client reads.
func compress(dst []byte, codec Codec, levels Levels, plain []byte) ([]byte, error) {
	switch codec {
	case Gzip:
		return compressGzip(dst, levels.Gzip, plain)
	case Snappy:
		return compressSnappy(dst, plain), nil
	case LZ4:
		return compressLZ4(dst, levels.LZ4, plain)
	case Zstd:
		level := zstd.SpeedDefault
		if levels.Zstd != 0 {
			level = zstd.EncoderLevelFromZstd(levels.Zstd)
		}
		return zstdEncoders[level]().EncodeAll(plain, dst), nil
	}
	return append(dst, plain...), nil
}

func compressGzip(dst []byte, level int, plain []byte) ([]byte, error) {
	level = min(max(level, 0), gzip.BestCompression)
	pool := &gzipWriters[level]
	w, ok := pool.Get().(*gzip.Writer)
	if !ok {
		if level == 0 {
			level = gzip.DefaultCompression
		}
		var err error
		if w, err = gzip.NewWriterLevel(nil, level); err != nil {
			return nil, err
		}
	}
	defer pool.Put(w)
	out := &buffer{bytes: dst}
	w.Reset(out)
	return out.take(w, plain)
}

func compressLZ4(dst []byte, level int, plain []byte) ([]byte, error) {
	const kafkaDefault = 9 // the levels up to it share the fast compressor
	depth := lz4.Fast
	if level > kafkaDefault {
		depth = lz4.Level1 << min(level-kafkaDefault, 8)
	}
	w := lz4Writers.Get().(*lz4.Writer)
	defer lz4Writers.Put(w)
	out := &buffer{bytes: dst}
	w.Reset(out)
	if err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(depth)); err != nil {
		return nil, err
	}
	return out.take(w, plain)
}

// take runs plain through w, which writes to b, and detaches the result so that a pooled w does not pin it.
func (b *buffer) take(w io.WriteCloser, plain []byte) ([]byte, error) {
	_, err := w.Write(plain)
	err = errors.Join(err, w.Close())
	out := b.bytes
	b.bytes = nil
	return out, err
}

func compressSnappy(dst, plain []byte) []byte {
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(plain, xerialBlockBytes) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
		size := len(s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], block))
		dst = be.AppendUint32(dst, uint32(size))
		dst = dst[:len(dst)+size]
	}
	return dst
}
