package segment

import (
	"runtime"
	"sync"

	"github.com/millrace/millrace/internal/record"
)

// minBytesPerWorker is the least work that is worth another goroutine and the copy of its output.
const minBytesPerWorker = 512 << 10

// Run is one partition's batches in a flush, in order.
type Run struct {
	Topic     [16]byte
	Partition int32
	Batches   []record.Batch
}

// Encode builds a whole intake object in buf's memory, compressing on several cores if it is large.
// topics must hold the topic of every run. The chunks follow the order of runs; a run over
// MaxChunkBytes takes several, and each chunk's Batches says how many of the run's batches it holds.
func Encode(buf []byte, writtenMs int64, topics []Topic, runs []Run) (object []byte, chunks []Chunk) {
	runs, total := cutRuns(runs)
	chunks = make([]Chunk, len(runs))
	shares := share(runs, total, max(1, min(runtime.GOMAXPROCS(0), total/minBytesPerWorker)))
	encodeShare := func(dst []byte, s int) []byte {
		for i := shares[s]; i < shares[s+1]; i++ {
			dst, chunks[i] = AppendChunk(dst, runs[i].Topic, runs[i].Partition, runs[i].Batches)
		}
		return dst
	}

	var workers sync.WaitGroup
	outputs := make([]*[]byte, len(shares)-1)
	for s := 1; s < len(outputs); s++ {
		outputs[s] = scratchPool.Get().(*[]byte)
		workers.Go(func() { *outputs[s] = encodeShare((*outputs[s])[:0], s) })
	}
	object = encodeShare(buf[:0], 0)
	workers.Wait()
	for s := 1; s < len(outputs); s++ {
		for i := shares[s]; i < shares[s+1]; i++ {
			chunks[i].Position += int64(len(object))
		}
		object = append(object, *outputs[s]...)
		releaseScratch(outputs[s])
	}
	return AppendDirectory(object, Directory{WrittenMs: writtenMs, Topics: topics, Chunks: chunks}), chunks
}

// cutRuns returns runs that each make one chunk, and their bytes in all.
func cutRuns(runs []Run) (cut []Run, total int) {
	cut = make([]Run, 0, len(runs))
	for _, run := range runs {
		for rest := run.Batches; len(rest) > 0; {
			n, size := 1, len(rest[0])
			for ; n < len(rest) && size+len(rest[n]) <= MaxChunkBytes; n++ {
				size += len(rest[n])
			}
			cut = append(cut, Run{run.Topic, run.Partition, rest[:n]})
			rest, total = rest[n:], total+size
		}
	}
	return cut, total
}

// share deals runs out to at most n workers by bytes: worker s takes runs[bounds[s]:bounds[s+1]].
func share(runs []Run, total, n int) (bounds []int) {
	bounds = []int{0}
	done := 0
	for i, run := range runs {
		size := 0
		for _, b := range run.Batches {
			size += len(b)
		}
		if i > 0 && len(bounds) < n && done+size/2 >= total/n*len(bounds) {
			bounds = append(bounds, i)
		}
		done += size
	}
	return append(bounds, len(runs))
}
