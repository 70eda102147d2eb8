package objectstore_test

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// once spoils the next request only.
func once(f *objectstore.Faulty, fault objectstore.Fault) {
	f.Inject(func(objectstore.Request) objectstore.Fault {
		f.Inject(nil)
		return fault
	})
}

func TestRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faulty := objectstore.NewFaulty(open(t, "file://"+t.TempDir(), objectstore.Options{}))
		var attempts, received int64
		b := objectstore.WithRetries(objectstore.WithObserver(faulty, func(op objectstore.Operation, n int64, _ time.Duration, err error) {
			attempts++
			if op == objectstore.OpGet && err == nil {
				received += n
			}
		}), objectstore.RetryPolicy{})
		took := func(what string, want int64) {
			t.Helper()
			if attempts != want {
				t.Errorf("%s took %d attempts, want %d", what, attempts, want)
			}
			attempts = 0
		}

		for _, fault := range []objectstore.Fault{{Fail: true}, {CutBody: true}, {LandAndFail: true}, {Delay: time.Hour}} {
			once(faulty, fault)
			rig.Must(t, b.Put(t.Context(), "a", []byte("abc")))
			took("a spoilt put", 2)
		}
		if _, err := b.Get(t.Context(), "a", 1, objectstore.ToEnd); err != nil || received != 2 {
			t.Errorf("observed %d bytes, %v", received, err)
		}
		_, _ = b.Get(t.Context(), "missing", 0, 1)
		took("a get and a miss", 2)

		once(faulty, objectstore.Fault{LandAndFail: true})
		rig.Must(t, b.PutIfAbsent(t.Context(), "mine", []byte("me")))
		once(faulty, objectstore.Fault{Fail: true})
		if err := b.PutIfAbsent(t.Context(), "mine", []byte("m")); !errors.Is(err, objectstore.ErrExists) {
			t.Errorf("a rival's object was taken for ours: %v", err)
		}

		attempts = 0
		faulty.SetDown(true)
		if err := b.Delete(t.Context(), "a"); !errors.Is(err, objectstore.ErrInjected) || faulty.Count(objectstore.OpDelete) != 4 {
			t.Errorf("with the store down: %v", err)
		}
		took("giving up", 4)
	})
}

func TestCutBodyIsNeverShortData(t *testing.T) {
	store := fakeS3(t)
	var cut atomic.Bool
	addr := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !cut.Swap(false) {
			store.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Length", "6")
		w.Header().Set("ETag", `"x"`)
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		_, _ = w.Write([]byte("abc"))
	}))
	for _, url := range httpURLs(addr, "bucket") {
		b := open(t, url, fakeKeys)
		rig.Must(t, b.Put(t.Context(), "a", []byte("abcdef")))
		cut.Store(true)
		if got, err := b.Get(t.Context(), "a", 0, objectstore.ToEnd); err != nil || string(got) != "abcdef" {
			t.Errorf("%s: got %q, %v", url, got, err)
		}
	}
}

// The AWS SDK's own retries draw on a quota, which an outage of 100 requests empties.
func TestRetriesGoOnAfterALongOutage(t *testing.T) {
	store := fakeS3(t)
	var failures atomic.Int64
	addr := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		store.ServeHTTP(w, r)
	}))
	for _, url := range httpURLs(addr, "bucket") {
		b := open(t, url, fakeKeys)
		const puts, attempts = 150, 4
		failures.Store(puts*attempts + 1)
		var outage sync.WaitGroup
		for range puts {
			outage.Go(func() { _ = b.Put(t.Context(), "a", nil) })
		}
		outage.Wait()
		if left := failures.Load(); left != 1 {
			t.Errorf("%s: %d puts made %d attempts", url, puts, puts*attempts+1-left)
		}
		rig.Must(t, b.Put(t.Context(), "a", nil))
	}
}

func TestCompletingAnUploadMayTakeMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faulty := objectstore.NewFaulty(open(t, "file://"+t.TempDir(), objectstore.Options{}))
		b := objectstore.WithRetries(faulty, objectstore.RetryPolicy{})
		upload, err := b.StartUpload(t.Context(), "a")
		rig.Must(t, err)
		faulty.Inject(func(objectstore.Request) objectstore.Fault { return objectstore.Fault{Delay: 5 * time.Minute} })
		rig.Must(t, b.CompleteUpload(t.Context(), upload, nil))
	})
}
