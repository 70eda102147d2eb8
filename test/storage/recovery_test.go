//go:build servers

package storage

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func labels(records []seen) (all []string) {
	for _, r := range records {
		all = append(all, r.Label)
	}
	return all
}

func TestCommitsOutlastEtcd(t *testing.T) {
	inBothFormats(t, func(s *site, agent *rig.Agent) {
		ctx, client := rig.Patiently(s), connect(s, agent.Addr, kgo.TransactionalID("payments"))
		for i := range 2 {
			rig.Must(s, client.BeginTransaction())
			r := &kgo.Record{Topic: "t", Value: fmt.Append(nil, i)}
			rig.Must(s, client.ProduceSync(ctx, r).FirstErr())
			rig.Must(s, client.EndTransaction(ctx, kgo.TryCommit))
			s.acked = append(s.acked, see(r))
		}
		agent.Kill()
		s.etcd.Members[0].Kill()
		s.recoverInto(rig.StartEtcd(s, 1))
		s.check(s.start(rig.Build{}))
	})
}

// through returns the address of a proxy to MinIO that refuses what the test picks.
func (s *site) through(refuses func(*http.Request) bool) string {
	relay := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", s.minio.Addr, r.In.Host
	}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refuses(r) {
			http.Error(w, "refused", http.StatusForbidden)
		} else {
			relay.ServeHTTP(w, r)
		}
	}))
	s.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}

func TestACommitIsHiddenUntilTheBucketKnowsIt(t *testing.T) {
	t.Parallel()
	s, first := newSite(t, true)
	first.Terminate()
	var readOnly atomic.Bool
	addr := s.through(func(r *http.Request) bool { return readOnly.Load() && r.Method == http.MethodPut })
	agent := rig.StartAgent(t, s.etcd.URLs(), rig.MinIOURL(addr, "c"))
	client := connect(t, agent.Addr, kgo.TransactionalID("payments"))
	rig.Must(t, client.BeginTransaction())
	rig.Must(t, client.ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "t", Value: []byte("paid")}).FirstErr())

	readOnly.Store(true)
	answered := make(chan error, 1)
	go func() { answered <- client.EndTransaction(rig.Patiently(t), kgo.TryCommit) }()
	rig.Eventually(t, "the marker", func() error {
		return rig.Differs("t [0] offset 3", strings.TrimSpace(rig.Run(t, rig.Command(t, "kcat", "-Q", "-b", agent.Addr, "-t", "t:0:-1", "-X", "isolation.level=read_uncommitted"))))
	})
	rig.Same(t, []string{"first"}, labels(readAll(t, agent.Addr, "t", 0)))
	rig.Same(t, 0, len(answered))

	readOnly.Store(false)
	rig.Must(t, <-answered)
	rig.Same(t, []string{"first", "paid"}, labels(readAll(t, agent.Addr, "t", 0)))
}

func TestAnIdleAgentAcknowledgesNothingAfterARecovery(t *testing.T) {
	t.Parallel()
	s, seeing := newSite(t, true)
	var cannotRead atomic.Bool
	addr := s.through(func(r *http.Request) bool { return cannotRead.Load() && r.Method == http.MethodGet })
	blind := rig.StartAgent(t, s.etcd.URLs(), rig.MinIOURL(addr, "c"))
	s.awaitBackup(seeing)
	cannotRead.Store(true)
	s.recoverInto(rig.StartEtcd(t, 1))

	for _, old := range []*rig.Agent{blind, seeing} {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		client := connect(t, old.Addr, kgo.DisableIdempotentWrite())
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: []byte("late")}).FirstErr(); err == nil {
			t.Fatal("an agent of the old cluster acknowledged a record")
		}
	}
	s.check(s.start(rig.Build{}))
}

func TestAgentsStartOnADamagedBackupAndReplaceIt(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, true)
	agent.Terminate()
	newest, _ := objectsUnder(t, s.minio, "c/backup/")
	rig.Must(t, s.minio.FlipBit(newest, 0))
	agent = s.start(rig.Build{})
	rig.Eventually(t, "a new chain", func() error { return rig.Differs("", s.minio.Objects("")[newest]) })
	rig.Eventually(t, "the alarm", func() error {
		return rig.Differs(true, strings.Contains(agent.Get("/metrics"), "\nmillrace_backup_breaks_total 1"))
	})
	agent.Kill()
	s.recoverInto(rig.StartEtcd(t, 1))
	s.check(s.start(rig.Build{}))
}
