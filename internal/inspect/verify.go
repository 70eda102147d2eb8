// Package inspect holds what an operator runs on a cluster's stores, beside its agents or without them.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// objectsAtOnce is how many objects are verified side by side.
const objectsAtOnce = 8

// Snapshot returns a copy of a cluster's state as it is now, as metadata.Etcd's method of that name does.
type Snapshot func(context.Context) (*state.State, error)

// then returns a Snapshot whose states have been prepared.
func (snapshot Snapshot) then(prepare func(*state.State) error) Snapshot {
	return func(ctx context.Context) (*state.State, error) {
		s, err := snapshot(ctx)
		if err != nil {
			return nil, err
		}
		return s, prepare(s)
	}
}

// Verification is how far Verify has come, and at the end what it found.
type Verification struct {
	Objects      int   `json:"objects"`
	TotalObjects int   `json:"total_objects"`
	Bytes        int64 `json:"bytes"`
	TotalBytes   int64 `json:"total_bytes"`
	Records      int64 `json:"records"`
	Schemas      int   `json:"schemas"`
	// Replaced counts the objects that compaction removed before their turn came.
	Replaced int       `json:"replaced"`
	Problems []Problem `json:"problems"`
	// Stuck lists the partitions on which upkeep keeps failing. That alone puts no record at risk.
	Stuck []Stuck `json:"stuck"`
}

// Stuck is a step of upkeep that keeps failing on a partition.
type Stuck struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Step      string `json:"step"`
	Cause     string `json:"cause"`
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
	snapshot = snapshot.then(func(s *state.State) error { return extent.OpenAllPages(ctx, bucket, s) })
	backedUp, err := backup.Load(ctx, bucket)
	if extent.Unreadable(err) || errors.Is(err, state.ErrDamaged) || errors.Is(err, state.ErrGap) {
		result.Problems = append(result.Problems, Problem{Error: err.Error()})
	} else if err != nil {
		return result, err
	}
	s, err := snapshot(ctx)
	if err != nil {
		return result, err
	}
	if backedUp != nil && backedUp.Count > s.Count {
		result.Problems = append(result.Problems, Problem{Error: fmt.Sprintf(
			"etcd holds %d journal entries, and the backup %d: run `millrace recover` on an empty etcd", s.Count, backedUp.Count)})
	}
	for _, c := range slices.SortedFunc(maps.Keys(s.Stuck), state.Chore.Compare) {
		if t := s.Topics[c.Partition.Topic]; t != nil {
			result.Stuck = append(result.Stuck, Stuck{t.Name, c.Partition.Index, c.Step, s.Stuck[c]})
		}
	}
	if err := verifySchemas(ctx, bucket, s, &result); err != nil {
		return result, err
	}
	byObject := refsByObject(s, &result)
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
		for _, r := range byObject[id] {
			problem.Offsets = append(problem.Offsets, fmt.Sprintf("%s/%d %d-%d", r.Log.Topic, r.Log.ID.Index, max(r.Base, r.Log.Floor), r.End-1))
		}
		result.Problems = append(result.Problems, problem)
	}
	return result, nil
}

// refsByObject also checks that each partition's extents leave no gap.
func refsByObject(s *state.State, result *Verification) map[state.ObjectID][]extent.Ref {
	byObject := map[state.ObjectID][]extent.Ref{}
	for _, number := range slices.Sorted(maps.Keys(s.Topics)) {
		for index, p := range s.Topics[number].Partitions {
			log := extent.LogOf(s, state.PartitionID{Topic: number, Index: int32(index)})
			next, whole := p.Floor(), true
			for i, r := range log.Refs(s, p.Extents) {
				whole, next = whole && (r.Base == next || i == 0 && r.Base < next), r.End
				if r.Kind().Stored() {
					byObject[r.Object] = append(byObject[r.Object], r)
				}
			}
			if !whole || next != p.End {
				result.Problems = append(result.Problems, Problem{Error: fmt.Sprintf("the extents of %s/%d do not cover its offsets", log.Topic, index)})
			}
		}
	}
	return byObject
}

func verifyObjects(ctx context.Context, bucket objectstore.Bucket, s *state.State, byObject map[state.ObjectID][]extent.Ref,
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
			if err != nil && !extent.Unreadable(err) {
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

// verifyObject reads the extents of one object.
func verifyObject(ctx context.Context, bucket objectstore.Bucket, refs []extent.Ref) (records int64, err error) {
	if extent.IsPage(refs[0].Extent) { // it could not be opened
		_, err := refs[0].Entries(ctx, bucket)
		return 0, cmp.Or(err, refs[0].Fault(fmt.Errorf("%w: it cannot be opened", segment.ErrDamaged)))
	}
	if extent.InChunk(refs[0].Extent) {
		if _, err := segment.ReadDirectory(ctx, bucket, refs[0].Name()); err != nil {
			return 0, err
		}
	}
	return checkBatches(ctx, bucket, refs)
}

func checkBatches(ctx context.Context, bucket segment.Source, refs []extent.Ref) (records int64, err error) {
	err = extent.Scan(ctx, bucket, refs, func(c *extent.Contents) error {
		if r := c.Sealed; r != nil {
			if r.Base != c.Base || r.End != c.End || r.Bytes != c.Bytes {
				return c.Fault(fmt.Errorf("%w: it holds offsets %d to %d", segment.ErrDamaged, r.Base, r.End-1))
			}
			if _, err := r.TimeIndex(ctx); err != nil {
				return err
			}
		}
		return c.Each(ctx, 0, func(b segment.Numbered) error {
			if err := b.Batch.CheckCRC(); err != nil {
				return c.Fault(fmt.Errorf("%w: %w", segment.ErrDamaged, err))
			}
			if !b.Batch.Control() {
				records += int64(b.Batch.Count())
			}
			return nil
		})
	})
	return records, err
}
