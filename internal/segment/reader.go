package segment

import (
	"context"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
)

const (
	// framesPerBlock makes a block, which is one GET, about 8 MiB of batches: 128 GETs a GiB.
	framesPerBlock = 8
	// MaxBlockBytes ends a block early where batches are large. Only a block of one batch has more.
	MaxBlockBytes = (framesPerBlock + 1) * FrameBytes
	// tailGuessBytes is enough to get a trailer in one GET for all but the largest objects.
	tailGuessBytes = 16 << 10
)

var errOtherSegment = damaged("it holds another segment")

// Source reads ranges of objects, as objectstore.Bucket does. A reader never changes what it returns.
type Source interface {
	Get(ctx context.Context, name string, offset, length int64) ([]byte, error)
}

func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// readTail returns at least as much of an object's end as sizeOf finds there to be needed.
func readTail(ctx context.Context, src Source, name string, sizeOf func([]byte) (int64, error)) ([]byte, error) {
	tail, err := src.Get(ctx, name, -tailGuessBytes, objectstore.ToEnd)
	if err != nil {
		return nil, err
	}
	size, err := sizeOf(tail)
	if err != nil || size <= int64(len(tail)) {
		return tail, named(name, err)
	}
	return src.Get(ctx, name, -size, objectstore.ToEnd)
}

// ReadDirectory reads only the directory of an intake object or pack.
func ReadDirectory(ctx context.Context, src Source, name string) (Directory, error) {
	tail, err := readTail(ctx, src, name, TrailerSize)
	if err != nil {
		return Directory{}, err
	}
	d, err := ParseDirectory(tail)
	return d, named(name, err)
}

// Reader reads a sealed segment by its indexes. It never changes, so goroutines may share it and a
// cache may keep it. An error names the file at fault.
type Reader struct {
	trailer
	src     Source
	stem    string        // the files' name without a suffix
	offsets []OffsetEntry // one for each frame
	blocks  []int         // the first frame of each, and last the number of frames
}

// OpenLog is Open without the offset index, for reading a log file from its start.
func OpenLog(ctx context.Context, src Source, logName string) (*Reader, error) {
	tail, err := readTail(ctx, src, logName, func(tail []byte) (int64, error) {
		summary, table, err := trailerSizes(tail)
		return summary + table, err
	})
	if err != nil {
		return nil, err
	}
	r := &Reader{src: src, stem: strings.TrimSuffix(logName, string(LogFile))}
	if r.trailer, err = parseTrailer(tail); err != nil {
		return nil, named(logName, err)
	}
	if l, _, ours := ParseName(logName); ours && l != r.Location {
		return nil, named(logName, fmt.Errorf("%w, %q", errOtherSegment, r.Name(LogFile)))
	}
	for first := 0; first < len(r.frames); first += framesToRead(r.frames[first:], framesPerBlock) {
		r.blocks = append(r.blocks, first)
	}
	r.blocks = append(r.blocks, len(r.frames))
	return r, nil
}

// Open reads the trailer and offset index of the segment whose log file has that name: two GETs.
func Open(ctx context.Context, src Source, logName string) (*Reader, error) {
	r, err := OpenLog(ctx, src, logName)
	if err != nil {
		return nil, err
	}
	r.offsets, err = readIndex(ctx, r, IndexFile, func(data []byte) ([]OffsetEntry, error) {
		if len(data) != len(r.frames)*offsetEntrySize {
			return nil, damaged("it does not match the log's frames")
		}
		return ParseOffsetIndex(data, r.Base)
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func readIndex[T any](ctx context.Context, r *Reader, file File, parse func([]byte) ([]T, error)) ([]T, error) {
	name := r.stem + string(file)
	data, err := r.src.Get(ctx, name, 0, objectstore.ToEnd)
	if err != nil {
		return nil, err
	}
	if crc32.Checksum(data, castagnoli) != r.indexChecksums[slices.Index(Files[1:], file)] {
		return nil, named(name, damaged("it does not match its checksum in the log"))
	}
	entries, err := parse(data)
	return entries, named(name, err)
}

// Footprint returns about how much memory the reader takes.
func (r *Reader) Footprint() int64 { return int64(512 + 56*len(r.frames)) }

// frameFor returns the first frame that may hold offset or a later one. Kafka's index knows only where
// a frame's first batch ends, so for an offset inside that batch this is one frame early.
func (r *Reader) frameFor(offset int64) int {
	return max(0, sort.Search(len(r.offsets), func(i int) bool { return r.offsets[i].Offset > offset })-1)
}

// Blocks returns how many blocks the segment has. A block is a fixed group of frames, and so a unit for caching.
func (r *Reader) Blocks() int { return len(r.blocks) - 1 }

// framesToRead returns how many of the first frames go in one read.
func framesToRead(frames []frame, most int) (n int) {
	for size := int64(0); n < min(most, len(frames)); n++ {
		if size += frames[n].size; n > 0 && size > MaxBlockBytes {
			break
		}
	}
	return n
}

// BlockFor returns the block from which to look for the batches at or after an offset.
func (r *Reader) BlockFor(offset int64) int {
	return sort.SearchInts(r.blocks, r.frameFor(offset)+1) - 1
}

func (r *Reader) framesOf(block int) []frame { return r.frames[r.blocks[block]:r.blocks[block+1]] }

// BlockBytes returns the size of a block's batches.
func (r *Reader) BlockBytes(block int) (size int64) {
	for _, f := range r.framesOf(block) {
		size += f.size
	}
	return size
}

// ReadBlock returns a block's batches, verified and with their true offsets, for one GET.
func (r *Reader) ReadBlock(ctx context.Context, block int) ([]byte, error) {
	return r.readFrames(ctx, r.framesOf(block))
}

func (r *Reader) readFrames(ctx context.Context, frames []frame) ([]byte, error) {
	name, first, last := r.stem+string(LogFile), frames[0], frames[len(frames)-1]
	length := last.position + last.length - first.position
	data, err := r.src.Get(ctx, name, first.position, length)
	if err != nil {
		return nil, err
	}
	if int64(len(data)) != length {
		return nil, named(name, damaged("it is cut short"))
	}
	size := int64(0)
	for _, f := range frames {
		if crc32.Checksum(data[f.position-first.position:][:f.length], castagnoli) != f.checksum {
			return nil, named(name, damaged("the frame at byte %d does not match its checksum", f.position))
		}
		size += f.size
	}
	if size > maxInflatedBytes {
		return nil, named(name, damaged("a zstd frame claims %d bytes", size))
	}
	plain, err := inflateParts(part{partZstd, int(size), data})
	return plain, named(name, err)
}

// Batches yields the batches that hold offset from or later ones, reading a block at a time.
func (r *Reader) Batches(ctx context.Context, from int64) iter.Seq2[record.Batch, error] {
	return r.batches(ctx, r.frameFor(from), framesPerBlock, from)
}

func (r *Reader) batches(ctx context.Context, firstFrame, framesPerRead int, from int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		for rest := r.frames[firstFrame:]; len(rest) > 0; {
			frames := rest[:framesToRead(rest, framesPerRead)]
			rest = rest[len(frames):]
			run, err := r.readFrames(ctx, frames)
			if err != nil {
				yield(nil, err)
				return
			}
			for b, err := range record.Split(run) {
				if err != nil {
					yield(nil, named(r.stem+string(LogFile), damaged("%v", err)))
					return
				}
				if b.EndOffset() > from && !yield(b, nil) {
					return
				}
			}
		}
	}
}

// TimeIndex reads the time index.
func (r *Reader) TimeIndex(ctx context.Context) ([]TimeEntry, error) {
	return readIndex(ctx, r, TimeIndexFile, func(data []byte) ([]TimeEntry, error) { return ParseTimeIndex(data, r.Base) })
}

// FirstAtOrAfter finds the first record whose timestamp is at least ms, and whose offset is at least
// from. It reads the time index and one frame; more only if from cuts off the record that the index points at.
func (r *Reader) FirstAtOrAfter(ctx context.Context, ms, from int64) (offset, timestamp int64, found bool, err error) {
	if r.MaxTimestamp < ms {
		return 0, 0, false, nil
	}
	times, err := r.TimeIndex(ctx)
	if err != nil {
		return 0, 0, false, err
	}
	first := r.frameFor(from)
	if i := sort.Search(len(times), func(i int) bool { return times[i].Timestamp >= ms }); i < len(times) {
		first = max(first, r.frameFor(times[i].Offset))
	}
	for b, err := range r.batches(ctx, first, 1, from) {
		if err == nil {
			offset, timestamp, found, err = b.FirstAtOrAfter(ms, from)
		}
		if found || err != nil {
			return offset, timestamp, found, err
		}
	}
	return 0, 0, false, nil
}

// AbortedTxns returns the aborted transactions that overlap the offsets from from up to to. It costs
// no GET if the segment has none.
func (r *Reader) AbortedTxns(ctx context.Context, from, to int64) ([]AbortedTxn, error) {
	if r.Aborted == 0 {
		return nil, nil
	}
	all, err := readIndex(ctx, r, TxnIndexFile, ParseTxnIndex)
	return slices.DeleteFunc(all, func(t AbortedTxn) bool { return t.Last < from || t.First >= to }), err
}
