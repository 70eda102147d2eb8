package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// chainTip is the last object of the backup. The zero one stands for no backup at all.
type chainTip struct {
	Header
	number uint64
	// oldest is the lowest number in the bucket, which may lie below the chain.
	oldest                      uint64
	checkpointBytes, entryBytes int64
	// objects holds the chain's, as they were listed.
	objects []objectstore.Object
	// damage is set if the last object's header cannot be read. Header is then that of the last which can.
	damage error
}

// flaw returns what the listing and the last header show to be wrong with the chain.
func (t chainTip) flaw() error {
	if t.damage != nil {
		return fmt.Errorf("%w: %w", ErrBroken, t.damage)
	}
	for i, number := 0, t.Checkpoint; number > 0 && number <= t.number; i, number = i+1, number+1 {
		if i >= len(t.objects) || t.objects[i].Name != Name(number) {
			return fmt.Errorf("%w: it lacks %s", ErrBroken, Name(number))
		}
	}
	return nil
}

// overtakenAttempts bounds how often a reader starts again because the backup was trimmed under it.
const overtakenAttempts = 5

func readTip(ctx context.Context, bucket objectstore.Bucket) (tip chainTip, err error) {
	for range overtakenAttempts {
		if tip, err = tryTip(ctx, bucket); !errors.Is(err, objectstore.ErrNotFound) {
			break
		}
	}
	return tip, err
}

func tryTip(ctx context.Context, bucket objectstore.Bucket) (tip chainTip, err error) {
	var numbers []uint64
	for object, err := range listChain(ctx, bucket) {
		if err != nil {
			return tip, err
		}
		if number, ok := parseName(object.Name); ok {
			numbers, tip.objects = append(numbers, number), append(tip.objects, object)
		}
	}
	if len(numbers) == 0 {
		return tip, nil
	}
	tip.oldest, tip.number = numbers[0], numbers[len(numbers)-1]
	for _, number := range slices.Backward(numbers) {
		if tip.Header, err = readHeader(ctx, bucket, number); !errors.Is(err, state.ErrDamaged) {
			break
		}
		tip.damage, err = cmp.Or(tip.damage, err), nil
	}
	first, _ := slices.BinarySearch(numbers, tip.Checkpoint)
	tip.objects = tip.objects[first:]
	for _, object := range tip.objects {
		if object.Name == Name(tip.Checkpoint) {
			tip.checkpointBytes = object.Size
		} else {
			tip.entryBytes += object.Size
		}
	}
	return tip, err
}

func readHeader(ctx context.Context, bucket objectstore.Bucket, number uint64) (Header, error) {
	head, err := bucket.Get(ctx, Name(number), 0, maxHeaderSize)
	if err != nil {
		return Header{}, err
	}
	h, err := parseHeader(head)
	if err != nil {
		return h, fmt.Errorf("%s: %w", Name(number), err)
	}
	return h, nil
}

// loadChain returns the state that the backup holds up to tip, and when the last of it was written.
func loadChain(ctx context.Context, bucket objectstore.Bucket, tip chainTip) (s *state.State, writtenMs int64, err error) {
	if tip.damage != nil {
		return nil, 0, tip.damage
	}
	s = state.New()
	for number := tip.Checkpoint; number > 0 && number <= tip.number; number++ {
		name := Name(number)
		data, err := bucket.Get(ctx, name, 0, objectstore.ToEnd)
		if err != nil {
			return nil, 0, fmt.Errorf("reading the backup: %w", err)
		}
		b, err := Decode(data)
		if err == nil {
			s, err = b.applyTo(s)
		}
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", name, err)
		}
		if b.Kind != Fence {
			writtenMs = b.WrittenMs
		}
	}
	return s, writtenMs, nil
}

func (b Object) applyTo(s *state.State) (*state.State, error) {
	if b.State != nil {
		s = b.State
	}
	for _, entry := range b.Entries {
		if _, err := s.Apply(entry); err != nil {
			return nil, err
		}
	}
	if s.Count != b.Count {
		return nil, fmt.Errorf("%w: it should end at entry %d, and ends at %d", state.ErrGap, b.Count, s.Count)
	}
	return s, nil
}

// Load returns the state as the bucket's backup has it, which is some seconds behind etcd's.
func Load(ctx context.Context, bucket objectstore.Bucket) (s *state.State, err error) {
	for range overtakenAttempts {
		var tip chainTip
		if tip, err = readTip(ctx, bucket); err != nil {
			return nil, err
		}
		if s, _, err = loadChain(ctx, bucket, tip); !errors.Is(err, objectstore.ErrNotFound) {
			break
		}
	}
	return s, err
}

// errOvertaken means that another writer has extended the chain. It is no fault.
var errOvertaken = errors.New("overtaken by another writer of the backup")

// claimNumber writes a backup object, and succeeds only if that made it the last of the chain.
func claimNumber(ctx context.Context, bucket objectstore.Bucket, number uint64, h Header, payload []byte) (size int64, err error) {
	data := encode(h, payload)
	if err := bucket.PutIfAbsent(ctx, Name(number), data); errors.Is(err, objectstore.ErrExists) {
		return 0, errOvertaken
	} else if err != nil {
		return 0, err
	}
	// A writer that stalled may have hit a number that was trimmed meanwhile, where recovery never looks.
	// The listing must show the object itself, or its silence about later ones means nothing.
	err = errNotListed
	for object, listErr := range objectstore.List(ctx, bucket, Prefix, nameBefore(number, 1)) {
		switch listed, ours := parseName(object.Name); {
		case listErr != nil:
			return 0, listErr
		case ours && listed > number:
			return 0, errOvertaken
		case ours:
			err = nil
		}
	}
	return int64(len(data)), err
}
