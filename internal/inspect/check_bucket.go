package inspect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/objectstore"
)

const (
	// timedObjects of timedBytes are written and read for the latency.
	timedObjects, timedBytes = 9, 64 << 10
	// slowPut is past what any cloud's store takes within its region.
	slowPut = 500 * time.Millisecond
	// noticeableSkew is more than a Date header's rounding and a slow answer explain.
	noticeableSkew = 5 * time.Second
)

// CheckBucket tries all that agents ask of a bucket, on objects that it deletes again.
func (f *Findings) CheckBucket(ctx context.Context, n backup.Nameplate) {
	rights := n.WithProbes(ctx, []string{"", "-parts"}, func(name string) error { return tryRights(ctx, n.Bucket, name) })
	if !f.Judge("bucket rights", rights, "may write, read, list, delete and upload in parts") {
		return
	}
	f.Judge("conditional writes", n.CheckConditionalWrites(ctx), "a name that is taken is refused")
	f.Judge("listing", n.CheckListing(ctx), "current, in order, and from a given name")

	puts, gets, err := timeBucket(ctx, n)
	switch {
	case err != nil:
		f.Add("bucket latency", Failure, "%v: check the store's health, and the way to it", err)
	case median(puts) > slowPut:
		f.Add("bucket latency", Warning, "a PUT takes %v, and every acknowledgement waits for one: run agents in the bucket's region", median(puts))
	default:
		f.Add("bucket latency", OK, "PUT %v, GET %v (medians, 64 KiB); slowest PUT %v", median(puts), median(gets), slices.Max(puts).Round(time.Millisecond))
	}
}

func timeBucket(ctx context.Context, n backup.Nameplate) (puts, gets []time.Duration, err error) {
	for range timedObjects {
		name := backup.NewProbeName()
		began := time.Now()
		err := n.Bucket.Put(ctx, name, make([]byte, timedBytes))
		if puts, began = append(puts, time.Since(began)), time.Now(); err == nil {
			_, err = n.Bucket.Get(ctx, name, 0, objectstore.ToEnd)
		}
		gets = append(gets, time.Since(began))
		if err = errors.Join(err, n.Bucket.Delete(context.WithoutCancel(ctx), name)); err != nil {
			return nil, nil, err
		}
	}
	return puts, gets, nil
}

func tryRights(ctx context.Context, bucket objectstore.Bucket, name string) error {
	want := []byte("0123456789")
	var abandoned, upload objectstore.Upload
	var tag string
	defer func() {
		if upload.ID != "" {
			_ = bucket.AbortUpload(context.WithoutCancel(ctx), upload) // in case it was not completed
		}
	}()
	reads := func(name string, offset, length int64, want []byte) error {
		got, err := bucket.Get(ctx, name, offset, length)
		if err == nil && !bytes.Equal(got, want) {
			return fmt.Errorf("it gives %.20q for %q", got, want)
		}
		return err
	}
	for _, step := range []struct {
		right string
		try   func() error
	}{
		{"read", func() error { return reads(name, 0, objectstore.ToEnd, []byte{1}) }},
		{"learn that an object is missing, which on S3 takes s3:ListBucket", func() error {
			_, err := bucket.Get(ctx, name+"-missing", 0, 1)
			if errors.Is(err, objectstore.ErrNotFound) {
				return nil
			}
			return errors.Join(errors.New("it is not reported so"), err)
		}},
		{"list unfinished uploads", func() (err error) { _, err = bucket.Uploads(ctx); return err }},
		{"start an upload", func() (err error) { abandoned, err = bucket.StartUpload(ctx, name+"-parts"); return err }},
		{"abort an upload", func() error { return bucket.AbortUpload(context.WithoutCancel(ctx), abandoned) }},
		{"start an upload", func() (err error) { upload, err = bucket.StartUpload(ctx, name+"-parts"); return err }},
		{"upload a part", func() (err error) { tag, err = bucket.PutPart(ctx, upload, 1, want); return err }},
		{"complete an upload", func() error { return bucket.CompleteUpload(ctx, upload, []string{tag}) }},
		{"read a range", func() error { return reads(upload.Name, 2, 3, want[2:5]) }},
		{"read an object's end", func() error { return reads(upload.Name, -3, objectstore.ToEnd, want[7:]) }},
	} {
		if err := step.try(); err != nil {
			return fmt.Errorf("cannot %s (%w): give this user that right, or use a store that can", step.right, err)
		}
	}
	return nil
}

// CheckClock takes how far this machine's clock is ahead of the bucket's.
func (f *Findings) CheckClock(ahead time.Duration) {
	direction, skew := "ahead of", ahead.Abs().Round(time.Second)
	if ahead < 0 {
		direction = "behind"
	}
	switch {
	case skew > wallclock.Tolerance:
		f.Add("clock", Failure, "%v %s the bucket's, so nothing would expire by age: set the wrong one right", skew, direction)
	case skew > noticeableSkew:
		f.Add("clock", Warning, "%v %s the bucket's: run NTP on both", skew, direction)
	default:
		f.Add("clock", OK, "within %v of the bucket's", noticeableSkew)
	}
}
