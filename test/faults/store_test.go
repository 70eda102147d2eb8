//go:build faults

package faults

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/rig/clouds"
)

// store is the server that holds the bucket: MinIO, or the emulator whose scheme FAULTS_STORE gives.
type store struct {
	t    *testing.T
	addr string
	// backEnds holds each way to reach it, which agents take in turn.
	backEnds []func(addr, prefix string) string
	whole    objectstore.Bucket
}

func startStore(t *testing.T) *store {
	s := &store{t: t}
	// Azurite has one thread, and on a busy machine falls far behind.
	options := objectstore.Options{Retry: objectstore.RetryPolicy{Timeout: rig.Patience}}
	switch scheme := os.Getenv("FAULTS_STORE"); {
	case scheme == "":
		s.addr, s.backEnds = rig.StartMinIO(t).Addr, append(s.backEnds, rig.S3URL, rig.MinIOURL)
		options.AccessKey, options.SecretKey = rig.AccessKey, rig.SecretKey
	case clouds.Start[scheme] != nil:
		emulator := clouds.Start[scheme](t)
		s.addr, s.backEnds, options.SecretKey = emulator.Addr, append(s.backEnds, emulator.URL), rig.AzureKey
	default:
		t.Fatalf("FAULTS_STORE is %q: make it gs or azblob, or leave it out", scheme)
	}
	var err error
	s.whole, err = objectstore.Open(t.Context(), s.url(""), options)
	rig.Must(t, err)
	return s
}

func (s *store) url(prefix string) string { return s.backEnds[len(s.backEnds)-1](s.addr, prefix) }

func (s *store) names(prefix string) (names []string) {
	for object, err := range objectstore.List(s.t.Context(), s.whole, prefix, "") {
		rig.Must(s.t, err)
		names = append(names, object.Name)
	}
	return names
}

// copy leaves out what is deleted meanwhile.
func (s *store) copy(from, to string) {
	for _, name := range s.names(from) {
		if data, err := s.whole.Get(s.t.Context(), name, 0, objectstore.ToEnd); !errors.Is(err, objectstore.ErrNotFound) {
			rig.Must(s.t, err)
			rig.Must(s.t, s.whole.Put(s.t.Context(), to+strings.TrimPrefix(name, from), data))
		}
	}
}

// flipBit damages an object, at a fraction of its length.
func (s *store) flipBit(name string, at float64) error {
	data, err := s.whole.Get(s.t.Context(), name, 0, objectstore.ToEnd)
	if err != nil {
		return err
	}
	data[int(at*float64(len(data)))] ^= 1
	return s.whole.Put(s.t.Context(), name, data)
}
