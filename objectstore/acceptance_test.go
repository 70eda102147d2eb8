package objectstore_test

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

var fakeKeys = objectstore.Options{AccessKey: "test", SecretKey: "testtest"}

func TestMain(m *testing.M) {
	for _, variable := range append(rig.OtherCloudsEnv, "AWS_EC2_METADATA_DISABLED=true") {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func open(t *testing.T, url string, options objectstore.Options) objectstore.Bucket {
	t.Helper()
	b, err := objectstore.Open(t.Context(), url, options)
	rig.Must(t, err)
	return b
}

func fakeS3(t *testing.T) http.Handler {
	backend := s3mem.New()
	rig.Must(t, backend.CreateBucket("bucket"))
	return gofakes3.New(backend, gofakes3.WithTimeSkewLimit(0)).Server()
}

func serve(t *testing.T, handler http.Handler) (addr string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func httpURLs(addr, bucketAndPrefix string) map[string]string {
	return map[string]string{
		"s3":    "s3://" + bucketAndPrefix + "?endpoint=http://" + addr,
		"minio": "minio://" + addr + "/" + bucketAndPrefix + "?tls=false",
	}
}

func TestAcceptance(t *testing.T) {
	t.Run("directory", func(t *testing.T) {
		acceptance(t, func(t *testing.T) objectstore.Bucket { return open(t, "file://"+t.TempDir(), objectstore.Options{}) })
	})
	for _, backEnd := range []string{"s3", "minio"} {
		t.Run(backEnd, func(t *testing.T) {
			acceptance(t, func(t *testing.T) objectstore.Bucket {
				return open(t, httpURLs(serve(t, strict(t, backEnd, fakeS3(t))), "bucket/some/prefix")[backEnd], fakeKeys)
			})
		})
	}
}

// strict fails the test on a request that some real store would refuse, though the fake does not.
func strict(t *testing.T, backEnd string, store http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if backEnd == "s3" && (strings.Contains(name, "Checksum") || name == "X-Amz-Trailer") {
				t.Errorf("%s %s has the header %s", r.Method, r.URL, name)
			}
		}
		if r.ContentLength < 0 {
			t.Errorf("%s %s has a body of unknown size", r.Method, r.URL)
		}
		if r.URL.Query().Has("delete") {
			body, _ := io.ReadAll(r.Body) // a short one fails the check below
			r.Body = io.NopCloser(bytes.NewReader(body))
			sum, keys := md5.Sum(body), bytes.Count(body, []byte("<Key>"))
			if given := r.Header.Get("Content-MD5"); keys > 1000 || given != base64.StdEncoding.EncodeToString(sum[:]) {
				t.Errorf("a delete has %d keys and Content-MD5 %q", keys, given)
			}
		}
		store.ServeHTTP(w, r)
	})
}

func TestADeleteThatFailsInsideA200IsAnError(t *testing.T) {
	store := fakeS3(t)
	addr := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("delete") {
			store.ServeHTTP(w, r)
			return
		}
		_, _ = io.WriteString(w, "<DeleteResult><Error><Key>kept</Key><Code>AccessDenied</Code></Error></DeleteResult>")
	}))
	for _, url := range httpURLs(addr, "bucket") {
		if err := open(t, url, fakeKeys).Delete(t.Context(), "gone", "kept"); err == nil || !strings.Contains(err.Error(), `"kept"`) {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

// acceptance is what every back end must do. fresh returns an empty bucket.
func acceptance(t *testing.T, fresh func(*testing.T) objectstore.Bucket) {
	for name, test := range map[string]func(*testing.T, objectstore.Bucket){
		"ranges": testRanges, "conditional put": testConditionalPut, "list and delete": testListAndDelete, "uploads": testUploads,
	} {
		t.Run(name, func(t *testing.T) { test(t, fresh(t)) })
	}
}

func listed(t *testing.T, b objectstore.Bucket, prefix, after string) (names []string) {
	t.Helper()
	for object, err := range objectstore.List(t.Context(), b, prefix, after) {
		rig.Must(t, err)
		names = append(names, object.Name)
	}
	return names
}

func testRanges(t *testing.T, b objectstore.Bucket) {
	rig.Must(t, b.Put(t.Context(), "a/b c+d", []byte("overwritten by the next")))
	rig.Must(t, b.Put(t.Context(), "a/b c+d", []byte("0123456789")))
	for _, c := range []struct {
		offset, length int64
		want           string
	}{{0, -1, "0123456789"}, {2, 3, "234"}, {0, 1, "0"}, {7, -1, "789"}, {-3, -1, "789"}, {8, 99, "89"}, {10, 5, ""}, {4, 0, ""}} {
		if got, err := b.Get(t.Context(), "a/b c+d", c.offset, c.length); err != nil || string(got) != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	for _, name := range []string{"a", "a/missing", "missing/b"} {
		if _, err := b.Get(t.Context(), name, 0, 4); !errors.Is(err, objectstore.ErrNotFound) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	page, _, err := b.ListPage(t.Context(), "", "")
	if err != nil || len(page) != 1 || page[0].Name != "a/b c+d" || page[0].Size != 10 || page[0].Modified.IsZero() {
		t.Errorf("listed %v, %v", page, err)
	}
}

func testConditionalPut(t *testing.T, b objectstore.Bucket) {
	var racers sync.WaitGroup
	var winners, winner atomic.Int32
	for i := range int32(8) {
		racers.Go(func() {
			if err := b.PutIfAbsent(t.Context(), "x/claim", []byte{byte(i)}); err == nil {
				winners.Add(1)
				winner.Store(i)
			} else if !errors.Is(err, objectstore.ErrExists) {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	got, err := b.Get(t.Context(), "x/claim", 0, objectstore.ToEnd)
	if err != nil || winners.Load() != 1 || !bytes.Equal(got, []byte{byte(winner.Load())}) {
		t.Fatalf("%d winners, stored %v, %v", winners.Load(), got, err)
	}
}

func testListAndDelete(t *testing.T, b objectstore.Bucket) {
	names := []string{"a-b", "a/b/c", "a0", "z"} // '-' sorts before '/', and '0' after it
	for i := range 1010 {
		names = append(names, fmt.Sprintf("many/%d/%04d", i%3, i))
	}
	slices.Sort(names)
	var puts errgroup.Group
	puts.SetLimit(16)
	for _, name := range names {
		puts.Go(func() error { return b.Put(t.Context(), name, []byte("x")) })
	}
	rig.Must(t, puts.Wait())
	for _, c := range []struct {
		prefix, after string
		want          []string
	}{{"", "", names}, {"a", "", names[:3]}, {"a/", "", names[1:2]}, {"", names[1000], names[1001:]}, {"none/", "", nil}} {
		if got := listed(t, b, c.prefix, c.after); !slices.Equal(got, c.want) {
			t.Errorf("prefix %q after %q: got %d names, want %d", c.prefix, c.after, len(got), len(c.want))
		}
	}
	rig.Must(t, b.Delete(t.Context(), append(names[1:], "never/there")...))
	if got := listed(t, b, "", ""); !slices.Equal(got, names[:1]) {
		t.Errorf("%d names are left", len(got))
	}
}

// freesUploadsItself marks a store that lists no unfinished upload.
type freesUploadsItself struct{ objectstore.Bucket }

func testUploads(t *testing.T, b objectstore.Bucket) {
	data := make([]byte, 17<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, content := range map[string][]byte{"big": data, "small": data[:100]} {
		w := objectstore.NewWriter(t.Context(), b, name)
		for part := range slices.Chunk(content, 3<<20+1) {
			_, err := w.Write(part)
			rig.Must(t, err)
		}
		rig.Must(t, w.Close())
		w.Abort()
		if got, err := b.Get(t.Context(), name, 0, objectstore.ToEnd); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("%s: read %d bytes, %v", name, len(got), err)
		}
	}

	abandoned, err := b.StartUpload(t.Context(), "left/behind")
	rig.Must(t, err)
	_, err = b.PutPart(t.Context(), abandoned, 1, data[:1000])
	rig.Must(t, err)
	rig.Same(t, []string{"big", "small"}, listed(t, b, "", ""))
	if _, err := b.Get(t.Context(), "left/behind", 0, objectstore.ToEnd); !errors.Is(err, objectstore.ErrNotFound) {
		t.Fatalf("reading an unfinished upload: %v", err)
	}
	uploads, err := b.Uploads(t.Context())
	if _, frees := b.(freesUploadsItself); frees {
		uploads = append(uploads, abandoned)
	}
	if err != nil || len(uploads) != 1 || uploads[0].Name != "left/behind" {
		t.Fatalf("unfinished: %v, %v", uploads, err)
	}
	rig.Must(t, b.AbortUpload(t.Context(), uploads[0]))
	rig.Must(t, b.AbortUpload(t.Context(), uploads[0]))
	if uploads, err = b.Uploads(t.Context()); err != nil || len(uploads) != 0 || len(listed(t, b, "", "")) != 2 {
		t.Fatalf("after the abort: %v, %v", uploads, err)
	}
}
