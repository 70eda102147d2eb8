package compaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Snapshot returns a copy of a cluster's state as it is now, as metadata.Etcd's method of that name does.
type Snapshot func(context.Context) (*state.State, error)

// Verification is how far Verify has come, and at the end what it found.
type Verification struct {
	Objects      int   `json:"objects"`
	TotalObjects int   `json:"total_objects"`
	Bytes        int64 `json:"bytes"`
	TotalBytes   int64 `json:"total_bytes"`
	Records      int64 `json:"records"`
	// Replaced counts the objects that compaction removed before their turn came.
	Replaced int       `json:"replaced"`
	Problems []Problem `json:"problems"`
}

// Problem is one thing that is wrong, with the offsets that it puts at risk.
type Problem struct {
	Error   string   `json:"error"`
	Offsets []string `json:"offsets,omitempty"`
}

// Verify checks that every offset of every partition lies where the state says, that every checksum on
// the way holds, and that the backup loads. It changes nothing, and may run beside live agents. An error
// means that it could not finish.
func Verify(ctx context.Context, snapshot Snapshot, bucket objectstore.Bucket, progress func(Verification)) (Verification, error) {
	var result Verification
	backup, err := LoadBackup(ctx, bucket)
	if unreadable(err) || errors.Is(err, state.ErrDamaged) || errors.Is(err, state.ErrGap) {
		result.Problems = append(result.Problems, Problem{Error: err.Error()})
	} else if err != nil {
		return result, err
	}
	s, err := snapshot(ctx)
	if err != nil {
		return result, err
	}
	if backup != nil && backup.Count > s.Count {
		result.Problems = append(result.Problems, Problem{Error: fmt.Sprintf(
			"etcd holds %d journal entries, and the backup %d: run `millrace recover` on an empty etcd", s.Count, backup.Count)})
	}
	byObject := piecesByObject(s, &result)
	faults, err := verifyObjects(ctx, bucket, s, byObject, &result, progress)
	if err != nil || len(faults) == 0 {
		return result, err
	}
	if s, err = snapshot(ctx); err != nil {
		return result, err
	}
	for _, id := range slices.SortedFunc(maps.Keys(faults), state.ObjectID.Compare) {
		if s.Objects[id] == nil {
			result.Replaced++
			continue
		}
		problem := Problem{Error: faults[id].Error()}
		for _, p := range byObject[id] {
			problem.Offsets = append(problem.Offsets, fmt.Sprintf("%s/%d %d-%d", p.of.topic, p.of.id.Index, max(p.Base, p.of.start), p.End-1))
		}
		result.Problems = append(result.Problems, problem)
	}
	return result, nil
}

// piecesByObject also checks that each partition's extents leave no gap.
func piecesByObject(s *state.State, result *Verification) map[state.ObjectID][]piece {
	byObject := map[state.ObjectID][]piece{}
	for _, number := range slices.Sorted(maps.Keys(s.Topics)) {
		for index := range s.Topics[number].Partitions {
			v, _ := viewOf(s, state.PartitionID{Topic: number, Index: int32(index)})
			next, whole := v.Start, true
			for i, p := range v.pieces(v.Extents) {
				whole, next = whole && (p.Base == next || i == 0 && p.Base < next), p.End
				if p.Marker == nil {
					byObject[p.Object] = append(byObject[p.Object], p)
				}
			}
			if !whole || next != v.End {
				result.Problems = append(result.Problems, Problem{Error: fmt.Sprintf("the extents of %s/%d do not cover its offsets", v.topic.Name, index)})
			}
		}
	}
	return byObject
}

func verifyObjects(ctx context.Context, bucket objectstore.Bucket, s *state.State, byObject map[state.ObjectID][]piece,
	result *Verification, progress func(Verification)) (map[state.ObjectID]error, error) {
	for id := range byObject {
		result.TotalObjects, result.TotalBytes = result.TotalObjects+1, result.TotalBytes+s.Objects[id].Size
	}
	// Intake objects go first, since they are the first to be replaced.
	order := slices.SortedFunc(maps.Keys(byObject), func(a, b state.ObjectID) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), a.Compare(b)) })
	var mu sync.Mutex
	faults := map[state.ObjectID]error{}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(objectsAtOnce)
	for _, id := range order {
		checks.Go(func() error {
			records, err := verifyObject(ctx, bucket, byObject[id])
			if err != nil && !unreadable(err) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				faults[id] = err
			}
			result.Objects, result.Bytes, result.Records = result.Objects+1, result.Bytes+s.Objects[id].Size, result.Records+records
			progress(*result)
			return nil
		})
	}
	return faults, checks.Wait()
}

func verifyObject(ctx context.Context, bucket objectstore.Bucket, pieces []piece) (records int64, err error) {
	first := pieces[0]
	check := func(b record.Batch) error {
		if err := b.CheckCRC(); err != nil {
			return first.fault(fmt.Errorf("%w: %w", segment.ErrDamaged, err))
		}
		if !b.Control() {
			records += int64(b.Count())
		}
		return nil
	}
	if first.home == nil {
		if _, err := segment.ReadDirectory(ctx, bucket, first.name()); err != nil {
			return 0, err
		}
		err := readUnsealed(ctx, bucket, pieces, func(batches []segment.Placed) error {
			for _, placed := range batches {
				if err := check(placed.Batch); err != nil {
					return err
				}
			}
			return nil
		})
		return records, err
	}
	source, err := first.open(ctx, bucket)
	if err != nil {
		return 0, err
	}
	if r := source.reader; r.Base != first.Base || r.End != first.End || r.Bytes != first.Bytes {
		return 0, first.fault(fmt.Errorf("%w: it holds offsets %d to %d", segment.ErrDamaged, r.Base, r.End-1))
	}
	if _, err := source.reader.TimeIndex(ctx); err != nil {
		return 0, err
	}
	err = source.each(ctx, 0, check)
	return records, err
}
