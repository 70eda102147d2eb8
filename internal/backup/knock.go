package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Nothing in etcd tells an image of its disk from the original. So an agent that finds nobody there, though
// some have not said that they left, asks through the bucket whether any runs elsewhere. The knock is its
// session and a random word; the answer is the same under another name.

const (
	knockName  = "knock"
	answerName = "knock-answer"
	// knockInterval is how often two of the agents look for a knock. One waits knockWait for an answer, and
	// knockRequests times as long as its own request took.
	knockInterval = time.Second
	knockWait     = 2*knockInterval + 500*time.Millisecond
	knockRequests = 4
	maxKnockBytes = 128
)

// ErrRunningElsewhere means that agents use the bucket with another etcd.
var ErrRunningElsewhere = errors.New("agents on another etcd are using it, so this etcd is a copy: check --etcd")

func readKnock(ctx context.Context, bucket objectstore.Bucket, name string) (string, error) {
	data, err := bucket.Get(ctx, name, 0, maxKnockBytes)
	if errors.Is(err, objectstore.ErrNotFound) {
		return "", nil
	}
	return string(data), err
}

// knock returns ErrRunningElsewhere if an agent answers whose journal does not have this writer.
func knock(ctx context.Context, nameplate Nameplate, writer uint64) error {
	bucket, word := nameplate.Bucket, fmt.Sprintf("%016x %s", writer, rand.Text())
	began := time.Now()
	if err := bucket.Put(ctx, knockName, []byte(word)); err != nil {
		return fmt.Errorf("writing to bucket %s: %w", nameplate, err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = bucket.Delete(ctx, knockName, answerName) // left there, they mean nothing to the next
	}()
	for patience := knockWait + (1+knockRequests)*time.Since(began); wait.For(ctx, knockInterval/4); {
		overdue := time.Since(began) >= patience
		switch answer, err := readKnock(ctx, bucket, answerName); {
		case answer == word:
			return fmt.Errorf("bucket %s: %w", nameplate, ErrRunningElsewhere)
		case overdue && err != nil:
			return fmt.Errorf("reading from bucket %s: %w", nameplate, err)
		case overdue:
			return nil
		}
	}
	return ctx.Err()
}

// answerKnock may fail unseen, since a knock waits for two tries.
func answerKnock(ctx context.Context, journal Journal, bucket objectstore.Bucket) {
	word, _ := readKnock(ctx, bucket, knockName)
	if word == "" || journal.Barrier(ctx) != nil {
		return
	}
	own := false
	journal.View(func(s *state.State) {
		for writer := range s.Sessions {
			own = own || strings.HasPrefix(word, fmt.Sprintf("%016x ", writer))
		}
	})
	if answer, err := readKnock(ctx, bucket, answerName); !own && err == nil && answer != word {
		_ = bucket.Put(ctx, answerName, []byte(word))
	}
}
