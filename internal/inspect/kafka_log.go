package inspect

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
)

const (
	// kafkaSegmentBytes is where an export starts another segment.
	kafkaSegmentBytes = 128 << 20
	// kafkaIndexInterval is Kafka's default index.interval.bytes.
	kafkaIndexInterval = 4096
)

// kafkaLog writes a Kafka log directory. Every batch gets leader epoch 0, as Kafka refuses one from its future.
type kafkaLog struct {
	dir     string
	result  Exported
	next    int64
	aborted []segment.AbortedTxn // those whose markers are not written yet
	written []string

	// Of the open segment.
	file            *os.File
	out             *bufio.Writer
	index           *segment.Indexer
	base, size, cut int64
	scratch         record.Batch
}

func newKafkaLog(dir string, start, end int64) (*kafkaLog, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, fmt.Errorf("%w: choose a directory that this user may write", err)
	}
	if entries, err := os.ReadDir(dir); err != nil {
		return nil, err
	} else if len(entries) > 0 {
		return nil, fmt.Errorf("directory %q is not empty: export into a new one", dir)
	}
	return &kafkaLog{dir: dir, result: Exported{Start: start, End: end}, next: start}, nil
}

// noteAborted must be told of a transaction before any of its batches is appended.
func (k *kafkaLog) noteAborted(aborted []segment.AbortedTxn) {
	if len(aborted) > 0 {
		k.aborted = extent.Distinct(append(k.aborted, aborted...))
	}
}

func (k *kafkaLog) append(p segment.Numbered) error {
	if p.End() <= k.next || max(p.Base, k.next) >= k.result.End {
		return nil
	}
	k.scratch = append(k.scratch[:0], p.Batch...)
	k.scratch.SetBaseOffset(p.Base)
	if start := k.result.Start; p.Base < start { // Kafka will not know of the log start, and would serve what was deleted
		rest, err := k.scratch.Filter(func(r record.Record) bool { return r.Offset >= start }, record.NoHorizon)
		if rest == nil {
			return err
		}
		k.scratch = rest
	}
	if k.file == nil || k.size >= kafkaSegmentBytes || p.End()-k.base > segment.MaxSegmentSpan {
		if err := k.roll(p.Base); err != nil {
			return err
		}
	}
	k.scratch.SetLeaderEpoch(0)
	k.index.Add(k.scratch)
	if k.size += int64(len(k.scratch)); k.size-k.cut >= kafkaIndexInterval {
		k.index.Cut()
		k.cut = k.size
	}
	if k.next = p.End(); !p.Batch.Control() {
		k.result.Records += int64(k.scratch.Count())
	}
	_, err := k.out.Write(k.scratch)
	return err
}

// path returns the name of one of the open segment's files, which is about to be made.
func (k *kafkaLog) path(suffix segment.File) string {
	k.written = append(k.written, filepath.Join(k.dir, fmt.Sprintf("%020d%s", k.base, suffix)))
	return k.written[len(k.written)-1]
}

func (k *kafkaLog) roll(base int64) (err error) {
	if err := k.closeSegment(); err != nil {
		return err
	}
	k.base, k.size, k.cut, k.index = base, 0, 0, segment.NewIndexer(base)
	if k.file, err = os.Create(k.path(".log")); err != nil {
		return err
	}
	k.out = bufio.NewWriterSize(k.file, 1<<20)
	k.result.Segments++
	return nil
}

func (k *kafkaLog) closeSegment() error {
	if k.file == nil {
		return nil
	}
	k.index.Cut()
	err := errors.Join(k.out.Flush(), k.file.Sync(), k.file.Close(),
		os.WriteFile(k.path(segment.IndexFile), k.index.Offsets, 0o644), os.WriteFile(k.path(segment.TimeIndexFile), k.index.Times, 0o644))
	k.file = nil

	// Kafka lists a transaction in the segment of its marker. The last one also takes those that end
	// after the export, whose records must stay hidden all the same.
	n := len(k.aborted)
	if k.next < k.result.End {
		n, _ = slices.BinarySearchFunc(k.aborted, k.next, func(txn segment.AbortedTxn, next int64) int { return cmp.Compare(txn.Last, next) })
	}
	stable := k.next
	for _, later := range k.aborted[n:] {
		stable = min(stable, later.First)
	}
	if n > 0 {
		err = errors.Join(err, os.WriteFile(k.path(segment.TxnIndexFile), segment.EncodeTxnIndex(k.aborted[:n], stable), 0o644))
	}
	k.aborted = k.aborted[n:]
	return err
}

func (k *kafkaLog) finish() (Exported, error) {
	var err error
	switch end := k.result.End; {
	case k.next < end: // key compaction took the last records, and the log must end where it did
		base := max(k.next, end-record.MaxSpan)
		err = k.append(segment.Numbered{Base: base, Batch: record.Empty(base, end)})
	case k.file == nil:
		err = k.roll(end)
	}
	if err = errors.Join(err, k.closeSegment()); err == nil {
		k.written = nil
	}
	return k.result, err
}

// discard removes the files of an export that did not finish, which would pass for a whole log.
func (k *kafkaLog) discard() {
	if k.file != nil {
		_ = k.file.Close()
	}
	for _, path := range k.written {
		_ = os.Remove(path)
	}
}
