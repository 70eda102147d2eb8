package segment

import (
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/internal/record"
)

const (
	// minCompressBytes is the size below which zstd's framing eats what it saves.
	minCompressBytes = 256
	// jobBytes is how much of a chunk is gathered to be compressed in one go. A larger batch goes by itself.
	jobBytes = 256 << 10
	// LargeBytes is the size from which records compress nearly as well by themselves as among others.
	LargeBytes = 32 << 10
	// minBytesPerWorker is the least work that is worth another goroutine.
	minBytesPerWorker = 256 << 10
)

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

// Packing says how batches that came uncompressed are stored. Format 1 has only the zero one, which is zstd.
type Packing struct {
	// Apart gives the records of a large batch a zstd frame of their own, which merges and seals can copy.
	Apart bool
	// Light compresses all others with S2, which is quicker and saves less.
	Light bool
}

// Run is one partition's batches in a flush, in order.
type Run struct {
	Topic     [16]byte
	Partition int32
	Batches   []record.Batch
	// Copied is set if the batches carry the offsets that they are to have. Such a run must fit one chunk.
	Copied bool
}

func (r Run) size() int { return sizeOf(r.Batches) }

// Encode builds a whole intake object, compressing on several cores if it is large. d has no chunks, and
// must hold the topic of every run. The chunks follow the order of runs. Small runs share one; a run over
// MaxChunkBytes takes several, and each chunk's Batches says how many of the run's batches it holds.
func (p Packing) Encode(d Directory, runs []Run) (object []byte, chunks []Chunk) {
	drafts := draftsOf(cutRuns(runs))
	defer p.compress(drafts, runtime.GOMAXPROCS(0))()
	chunks = make([]Chunk, 0, len(runs))
	size := int64(0)
	for i := range drafts {
		chunks = drafts[i].describe(chunks, size)
		size = chunks[len(chunks)-1].end()
	}
	d.Chunks = chunks
	directory := AppendDirectory(nil, d)
	object = make([]byte, 0, int(size)+len(directory)) // no more, since the cache keeps it
	for i := range drafts {
		object = drafts[i].appendTo(object)
	}
	return append(object, directory...), chunks
}

// Encode is Packing.Encode in the way that every format has.
func Encode(d Directory, runs []Run) (object []byte, chunks []Chunk) {
	return Packing{}.Encode(d, runs)
}

// AppendChunk encodes consecutive batches of one partition as one chunk at the end of object. The
// result's Base is -1. It may be called from many goroutines.
func (p Packing) AppendChunk(object []byte, topic [16]byte, partition int32, batches []record.Batch) ([]byte, Chunk) {
	drafts := []draft{{runs: []Run{{Topic: topic, Partition: partition, Batches: batches}}, bytes: sizeOf(batches)}}
	defer p.compress(drafts, 1)()
	return drafts[0].appendTo(object), drafts[0].describe(nil, int64(len(object)))[0]
}

// cutRuns returns runs that each fit a chunk.
func cutRuns(runs []Run) []Run {
	cut := make([]Run, 0, len(runs))
	for _, run := range runs {
		for rest := run.Batches; len(rest) > 0; {
			n := countWithin(rest, MaxChunkBytes)
			cut, rest = append(cut, Run{run.Topic, run.Partition, rest[:n], run.Copied}), rest[n:]
		}
	}
	return cut
}

// countWithin returns how many of the first batches fit a size, and at least one.
func countWithin(batches []record.Batch, limit int) int {
	n, size := 1, len(batches[0])
	for ; n < len(batches) && size+len(batches[n]) <= limit; n++ {
		size += len(batches[n])
	}
	return n
}

// draft is what is to be compressed together: one run, or several small ones that share a chunk.
type draft struct {
	runs []Run
	// bytes is the size of its payload before compression.
	bytes int
	// jobs make the compressed payload. If there are none, each run gets a plain chunk of its own.
	jobs []job
}

// job is the work of one goroutine at one time.
type job struct {
	of *draft
	// kind is that of the part that it makes.
	kind byte
	// batches are some of the draft's only run, or nil for all of a shared chunk.
	batches []record.Batch
	// Its frames lie in a scratch, from start to end. A slice would keep alive each buffer that the scratch outgrows.
	in               *scratch
	start, end, size int
}

func draftsOf(runs []Run) (drafts []draft) {
	for len(runs) > 0 {
		n, bytes := countSharing(runs)
		drafts, runs = append(drafts, draft{runs: runs[:n], bytes: bytes}), runs[n:]
	}
	return drafts
}

// cutJobs makes none if too little of the draft came uncompressed.
func (d *draft) cutJobs(p Packing) {
	compressible := 0
	for _, run := range d.runs {
		for _, b := range run.Batches {
			if b.Codec() == record.None {
				compressible += len(b)
			}
		}
	}
	kind := byte(partZstd)
	if p.Light {
		kind = partS2
	}
	alone := func(b record.Batch) bool { return p != Packing{} && len(b) >= LargeBytes && b.Codec() == record.None }
	switch {
	case compressible < max(minCompressBytes, d.bytes/4):
	case len(d.runs) > 1:
		d.jobs = []job{{of: d, kind: kind}}
	default:
		for rest := d.runs[0].Batches; len(rest) > 0; {
			j := job{of: d, kind: kind, batches: rest[:countWithin(rest, jobBytes)]}
			if i := slices.IndexFunc(j.batches, alone); i >= 0 {
				if j.batches = rest[:max(i, 1)]; i == 0 && p.Apart {
					j.kind = partApart
				}
			}
			d.jobs, rest = append(d.jobs, j), rest[len(j.batches):]
		}
	}
}

// compress gives jobs to the drafts for which that pays. They are valid until release is called.
func (p Packing) compress(drafts []draft, maxWorkers int) (release func()) {
	var jobs []*job
	bytes := 0
	for i := range drafts {
		d := &drafts[i]
		d.cutJobs(p)
		for j := range d.jobs {
			jobs = append(jobs, &d.jobs[j])
		}
		bytes += d.bytes
	}
	scratches := make([]*scratch, max(1, min(maxWorkers, len(jobs), bytes/minBytesPerWorker)))
	for w := range scratches {
		scratches[w] = scratchPool.Get().(*scratch)
	}
	parallel.Each(len(jobs), len(scratches), func(worker, i int) { scratches[worker].compress(jobs[i]) })
	for i := range drafts {
		if d := &drafts[i]; d.bytes-d.compressedBytes() < d.bytes/16 {
			d.jobs = nil
		}
	}
	return func() {
		for _, s := range scratches {
			if s.frames = s.frames[:0]; cap(s.frames) <= 4*MaxChunkBytes {
				scratchPool.Put(s)
			}
		}
	}
}

// scratch is one goroutine's memory.
type scratch struct{ plain, frames []byte }

func (s *scratch) compress(j *job) {
	var plain []byte
	switch len(j.batches) {
	case 0:
		s.plain = appendShares(s.plain[:0], j.of.runs)
		plain = s.plain
	case 1:
		plain = j.batches[0]
	default:
		s.plain = appendBatches(s.plain[:0], j.batches)
		plain = s.plain
	}
	j.in, j.start, j.size = s, len(s.frames), len(plain)
	switch j.kind {
	case partApart:
		s.frames = frameEncoder().EncodeAll(plain[record.HeaderSize:], append(s.frames, plain[:record.HeaderSize]...))
	case partS2:
		s.frames = slices.Grow(s.frames, s2.MaxEncodedLen(len(plain)))
		s.frames = s.frames[:j.start+len(s2.Encode(s.frames[j.start:cap(s.frames)], plain))]
	default:
		for piece := range slices.Chunk(plain, chunkFrameBytes) {
			s.frames = chunkEncoder().EncodeAll(piece, s.frames)
		}
	}
	j.end = len(s.frames)
}

// inParts reports whether the payload is more than zstd frames.
func (d *draft) inParts() bool {
	return slices.ContainsFunc(d.jobs, func(j job) bool { return j.kind != partZstd })
}

func (d *draft) compressedBytes() (bytes int) {
	if d.inParts() {
		bytes = partHeaderSize * len(d.jobs)
	}
	for _, j := range d.jobs {
		bytes += j.end - j.start
	}
	return bytes
}

// describe adds a description for each run, given where the draft starts in its object.
func (d *draft) describe(chunks []Chunk, position int64) []Chunk {
	for _, run := range d.runs {
		c := Describe(run.Topic, run.Partition, run.Batches)
		c.Position, c.Length = position, int32(chunkHeaderSize+d.compressedBytes())
		if run.Copied {
			c.Base = run.Batches[0].BaseOffset()
		}
		if d.jobs == nil {
			c.Length = chunkHeaderSize + c.Bytes
			position = c.end()
		}
		chunks = append(chunks, c)
	}
	return chunks
}

func (d *draft) appendTo(object []byte) []byte {
	var header [chunkHeaderSize]byte
	if d.jobs == nil {
		for _, run := range d.runs {
			start := len(object)
			object = appendBatches(append(object, header[:]...), run.Batches)
			finishChunk(object[start:], encodingPlain, run.size(), ownerOf(run.Topic, run.Partition))
		}
		return object
	}
	start := len(object)
	object = append(object, header[:]...)
	own, shared, inParts := byte(encodingZstd), byte(encodingShared), d.inParts()
	if inParts {
		own, shared = encodingParts, encodingSharedParts
	}
	for _, j := range d.jobs {
		if data := j.in.frames[j.start:j.end]; inParts {
			object = part{j.kind, j.size, data}.appendTo(object)
		} else {
			object = append(object, data...)
		}
	}
	if len(d.runs) > 1 {
		finishChunk(object[start:], shared, d.bytes, nil)
	} else {
		finishChunk(object[start:], own, d.bytes, ownerOf(d.runs[0].Topic, d.runs[0].Partition))
	}
	return object
}

func appendBatches(dst []byte, batches []record.Batch) []byte {
	for _, b := range batches {
		dst = append(dst, b...)
	}
	return dst
}

func sizeOf(batches []record.Batch) (size int) {
	for _, b := range batches {
		size += len(b)
	}
	return size
}
