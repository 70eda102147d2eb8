package objectstore_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// middlebox stands before a store, and answers in its stead whenever it returns true.
type middlebox func(http.ResponseWriter, *http.Request) bool

// behind runs a test for each HTTP back end, on a bucket that holds "a". The middlebox is put in once that is so.
func behind(t *testing.T, options objectstore.Options, test func(*testing.T, objectstore.Bucket, func(middlebox))) {
	options.AccessKey, options.SecretKey = fakeKeys.AccessKey, fakeKeys.SecretKey
	for _, backEnd := range []string{"s3", "minio"} {
		t.Run(backEnd, func(t *testing.T) {
			t.Parallel()
			store := fakeS3(t)
			var box atomic.Pointer[middlebox]
			b := open(t, httpURLs(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if answer := box.Load(); answer == nil || !(*answer)(w, r) {
					store.ServeHTTP(w, r)
				}
			})), "bucket")[backEnd], options)
			rig.Must(t, b.Put(t.Context(), "a", []byte("abcdef")))
			test(t, b, func(m middlebox) { box.Store(&m) })
		})
	}
}

func answering(status int, body string) middlebox {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	}
}

var oneAttempt = objectstore.Options{Retry: objectstore.RetryPolicy{Attempts: 1}}

func TestOnlyTheStoreCanSayThatAnObjectIsMissing(t *testing.T) {
	behind(t, oneAttempt, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		for _, body := range []string{"", "404 page not found", "<html><body>Not Found</body></html>", "<Error></Error>"} {
			insert(answering(http.StatusNotFound, body))
			if _, err := b.Get(t.Context(), "a", 0, objectstore.ToEnd); err == nil || errors.Is(err, objectstore.ErrNotFound) {
				t.Errorf("a 404 with the body %q gave %v", body, err)
			}
		}
	})
}

func TestOtherBytesAreNeverTakenForAnObjects(t *testing.T) {
	behind(t, oneAttempt, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		for name, box := range map[string]middlebox{
			"a login page":     answering(http.StatusOK, "<html>Please log in</html>"),
			"an ignored range": func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Range"); return false },
		} {
			insert(box)
			if got, err := b.Get(t.Context(), "a", 2, 2); err == nil {
				t.Errorf("%s gave %q", name, got)
			}
		}
	})
}

func TestA200ThatIsNoListingIsAnError(t *testing.T) {
	behind(t, oneAttempt, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		for body, want := range map[string]string{
			`<?xml version="1.0"?> <Error><Code>InternalError</Code></Error>`: "InternalError", "<html></html>": "proxy", "": "proxy",
		} {
			insert(answering(http.StatusOK, body))
			_, _, listErr := b.ListPage(t.Context(), "", "")
			_, uploadsErr := b.Uploads(t.Context())
			for _, err := range []error{listErr, uploadsErr, b.Delete(t.Context(), "a")} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("the body %q gave %v", body, err)
				}
			}
		}
	})
}

func TestEachEmptyPageOfAListingHasItsOwnAttempts(t *testing.T) {
	behind(t, objectstore.Options{}, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		const emptyPages = 6
		var requests atomic.Int64
		insert(func(w http.ResponseWriter, r *http.Request) bool {
			page, _ := strconv.Atoi(r.URL.Query().Get("continuation-token"))
			switch {
			case requests.Add(1)%2 == 0:
				return answering(http.StatusInternalServerError, "")(w, r)
			case page == emptyPages:
				r.URL.RawQuery = "list-type=2"
				return false
			}
			return answering(http.StatusOK, fmt.Sprintf(
				"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>%d</NextContinuationToken></ListBucketResult>", page+1))(w, r)
		})
		rig.Same(t, []string{"a"}, listed(t, b, "", ""))
		rig.Same(t, 2*emptyPages+1, requests.Load())
	})
}

func TestAStoreThatAsksToSlowDownIsWaitedFor(t *testing.T) {
	behind(t, objectstore.Options{}, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		var requests atomic.Int64
		insert(func(w http.ResponseWriter, r *http.Request) bool {
			return requests.Add(1) <= 4 && answering(http.StatusServiceUnavailable, "<Error><Code>SlowDown</Code></Error>")(w, r)
		})
		rig.Must(t, b.Put(t.Context(), "b", nil))
	})
}

func TestAHungGetIsOvertaken(t *testing.T) {
	behind(t, objectstore.Options{Retry: objectstore.RetryPolicy{Timeout: time.Hour}}, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		var requests atomic.Int64
		insert(func(_ http.ResponseWriter, r *http.Request) bool {
			if requests.Add(1) > 1 {
				return false
			}
			<-r.Context().Done()
			return true
		})
		got, err := b.Get(rig.Patiently(t), "a", 0, 3)
		rig.Must(t, err)
		rig.Same(t, "abc", string(got))
	})
}

const tooSkewed = "<Error><Code>RequestTimeTooSkewed</Code></Error>"

func TestRequestsAreSignedByTheStoresClockIfOursIsRefused(t *testing.T) {
	behind(t, objectstore.Options{}, func(t *testing.T, b objectstore.Bucket, insert func(middlebox)) {
		insert(func(w http.ResponseWriter, r *http.Request) bool {
			now := time.Now().Add(8 * 24 * time.Hour)
			w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
			signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
			return now.Sub(signed).Abs() > 15*time.Minute && answering(http.StatusForbidden, tooSkewed)(w, r)
		})
		rig.Must(t, b.Put(t.Context(), "b", []byte("x")))
		rig.Same(t, []string{"a", "b"}, listed(t, b, "", ""))
	})
}

func TestARefusedClockIsNamed(t *testing.T) {
	addr := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answering(http.StatusForbidden, tooSkewed)(w, r) }))
	for _, url := range httpURLs(addr, "bucket") {
		refuses(t, url, fakeKeys, "set this machine's clock")
	}
}

func TestOnlyTheStoresOwnDateIsObserved(t *testing.T) {
	const stale, fresh = "Mon, 01 Jan 2001 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"
	var staleSeen, freshSeen atomic.Int64
	t.Cleanup(func() { rig.Same(t, [2]int64{0, 2}, [2]int64{staleSeen.Load(), freshSeen.Load()}) })
	options := oneAttempt
	options.DateObserver = func(date time.Time, _ time.Duration) {
		if seen := map[string]*atomic.Int64{stale: &staleSeen, fresh: &freshSeen}[date.Format(http.TimeFormat)]; seen != nil {
			seen.Add(1)
		}
	}
	behind(t, options, func(t *testing.T, b objectstore.Bucket, put func(middlebox)) {
		for _, answer := range []struct {
			status int
			header http.Header
		}{{404, http.Header{"Date": {fresh}}}, {404, http.Header{"Date": {stale}, "Age": {"9"}}}, {502, http.Header{"Date": {stale}}}} {
			put(func(w http.ResponseWriter, _ *http.Request) bool {
				maps.Copy(w.Header(), answer.header)
				w.WriteHeader(answer.status)
				return true
			})
			_ = b.Put(t.Context(), "b", nil)
		}
	})
}
