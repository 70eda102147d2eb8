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

	"github.com/twmb/franz-go/pkg/kadm"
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
		return rig.Differs(1, agent.Metric("millrace_backup_breaks_total"))
	})
	agent.Kill()
	s.recoverInto(rig.StartEtcd(t, 1))
	s.check(s.start(rig.Build{}))
}

func TestAQuickTopicGoesOnAfterEtcdIsLost(t *testing.T) {
	t.Parallel()
	s, first := newSite(t, true)
	first.Terminate()
	var noBackup atomic.Bool
	proxy := s.through(func(r *http.Request) bool {
		return noBackup.Load() && r.Method == http.MethodPut && !strings.Contains(r.URL.Path, "/intake/")
	})
	agent := rig.StartAgent(t, s.etcd.URLs(), rig.MinIOURL(proxy, "c"))
	createTopic(t, agent.Addr, "quick", 1, "millrace.ack.after=etcd")
	producer := connect(t, agent.Addr, kgo.DefaultProduceTopic("quick"))
	var acked []seen
	send := func() (quickly bool) {
		flushes, r := agent.Metric("millrace_quick_flushes_total"), kgo.StringRecord(fmt.Sprint(len(acked)))
		rig.Must(t, producer.ProduceSync(rig.Patiently(t), r).FirstErr())
		acked = append(acked, see(r))
		return agent.Metric("millrace_quick_flushes_total") > flushes
	}
	sendQuickly := func() { rig.Eventually(t, "a quick flush", func() error { return rig.Differs(true, send()) }) }
	sendQuickly()
	s.awaitBackup(agent)

	noBackup.Store(true)
	sendQuickly()
	rig.Run(t, rig.Millrace(t, "verify", "--etcd", s.etcd.URLs(), "--store", s.store()))
	s.send(agent, "whose flush carries that one")
	sendQuickly()
	agent.Kill()
	if report := s.recoverInto(rig.StartEtcd(t, 1)); !strings.Contains(report, "go on after a gap: quick\n") {
		t.Fatal(report)
	}

	agent = rig.StartAgentAt(t, agent.Addr, s.etcd.URLs(), s.store())
	lost := acked[len(acked)-1]
	acked = acked[:len(acked)-1]
	if send(); acked[len(acked)-1].Offset <= lost.Offset {
		t.Fatalf("offset %d is given again", lost.Offset)
	}
	rig.Same(t, acked, readAll(t, agent.Addr, "quick", 0))
	producers, err := kadm.NewClient(producer).DescribeProducers(rig.Patiently(t), kadm.TopicsSet{"quick": {0: {}}})
	rig.Must(t, err)
	rig.Same(t, int16(0), producers.SortedProducers()[0].ProducerEpoch) // its sequence was taken, though one is missing
	s.check(agent)
}
