//go:build servers

package storage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// site is a cluster with one topic, t, of one partition, and what has been acknowledged there.
type site struct {
	*testing.T
	etcd  *rig.Etcd
	minio *rig.MinIO
	acked []seen
}

// newSite returns its first agent too. A site that is not finalized was founded by the released build.
func newSite(t *testing.T, finalized bool) (*site, *rig.Agent) {
	s := &site{T: t, etcd: rig.StartEtcd(t, 1), minio: rig.StartMinIO(t)}
	if !finalized {
		s.start(rig.Build{Commit: rig.Format1}).Terminate()
	}
	agent := s.start(rig.Build{})
	createTopic(t, agent.Addr, "t", 1)
	s.send(agent, "first")
	return s, agent
}

func inBothFormats(t *testing.T, test func(*site, *rig.Agent)) {
	t.Parallel()
	for name, finalized := range map[string]bool{"finalized": true, "not finalized": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t, finalized))
		})
	}
}

func (s *site) store() string { return s.minio.StoreURL("c") }

func (s *site) start(build rig.Build) *rig.Agent {
	return build.StartAgentAt(s, rig.FreeAddr(s), s.etcd.URLs(), s.store())
}

func (s *site) send(through *rig.Agent, labels ...string) {
	s.Helper()
	client := connect(s, through.Addr)
	defer client.Close()
	for _, label := range labels {
		r := &kgo.Record{Topic: "t", Value: []byte(label)}
		rig.Must(s, client.ProduceSync(rig.Patiently(s), r).FirstErr())
		s.acked = append(s.acked, see(r))
	}
}

// check wants the cluster to take a record, and to have all the others at their offsets.
func (s *site) check(through *rig.Agent) {
	s.Helper()
	s.send(through, "last")
	rig.Same(s, s.acked, readAll(s, through.Addr, "t", 0))
	rig.Run(s, rig.Millrace(s, "verify", "--etcd", s.etcd.URLs(), "--store", s.store()))
}

func (s *site) fails(why string, args ...string) {
	s.Helper()
	if _, stderr, err := rig.Try(rig.Millrace(s, args...)); err == nil || !strings.Contains(stderr, why) || strings.Contains(stderr, "msg=serving") {
		s.Fatalf("%s: want a refusal with %q, got %v:\n%s", args[0], why, err, stderr)
	}
}

func (s *site) refusesAgent(etcd, store, why string) {
	s.Helper()
	s.fails(why, "agent", "--etcd", etcd, "--store", store, "--listen", "127.0.0.1:0", "--http", "")
}

func (s *site) snapshot() string {
	file, err := s.etcd.Members[0].Snapshot()
	rig.Must(s, err)
	return file
}

func (s *site) restoredElsewhere(snapshot string) *rig.Etcd {
	other := rig.StartEtcd(s, 1)
	other.Members[0].Restore(snapshot)
	other.Members[0].Restart()
	return other
}

// awaitBackup returns once the backup holds all that has happened, after which a quiet cluster writes nothing.
func (s *site) awaitBackup(through *rig.Agent) {
	before, _ := objectsUnder(s, s.minio, "c/backup/")
	createTopic(s, through.Addr, "after-"+filepath.Base(before), 1)
	rig.Eventually(s, "a backup", func() error {
		last, _ := objectsUnder(s, s.minio, "c/backup/")
		return rig.Differs(true, last != before)
	})
}

func (s *site) recoverInto(empty *rig.Etcd, flags ...string) string {
	s.Helper()
	s.etcd = empty
	return rig.Run(s, rig.Millrace(s, append([]string{"recover", "--etcd", empty.URLs(), "--store", s.store(), "--quiet-period", "200ms"}, flags...)...))
}

func TestACopyOfEtcdIsRefused(t *testing.T) {
	inBothFormats(t, func(s *site, live *rig.Agent) {
		s.awaitBackup(live)
		member := s.etcd.Members[0]
		image := rig.StartEtcd(s, 1)
		image.Members[0].Wipe()
		member.Pause()
		rig.Must(s, os.CopyFS(image.Members[0].Flag("--data-dir"), os.DirFS(member.Flag("--data-dir"))))
		member.Resume()
		image.Members[0].Restart()
		drill := s.restoredElsewhere(s.snapshot())

		before := s.minio.Objects("c/intake/")
		s.refusesAgent(image.URLs(), s.store(), "this etcd is a copy")
		s.refusesAgent(drill.URLs(), s.store(), "check --etcd")
		rig.Same(s, before, s.minio.Objects("c/intake/"))
		s.check(live)
	})
}

func TestEtcdRestoredInPlaceIsRefusedAndRecovered(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, true)
	s.awaitBackup(agent)
	snapshot := s.snapshot()
	s.send(agent, "a", "b", "c")
	agent.Kill()
	s.etcd.Members[0].Restore(snapshot)
	s.etcd.Members[0].Restart()
	s.refusesAgent(s.etcd.URLs(), s.store(), "millrace recover")

	s.recoverInto(s.etcd, "--etcd-prefix", "/again")
	agent = rig.StartAgent(t, s.etcd.URLs(), s.store(), "--etcd-prefix", "/again")
	rig.Same(t, s.acked, readAll(t, agent.Addr, "t", 0))
}

func TestAnAgentThatSleptThroughARestoreStops(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, true)
	s.awaitBackup(agent)
	snapshot := s.snapshot()
	s.etcd.Members[0].Restore(snapshot)
	rig.Eventually(t, "the agent to miss etcd", func() error { return rig.Differs(false, agent.Ready()) })
	s.etcd.Members[0].Restart()
	if code := agent.Wait(); code != 1 || !strings.Contains(agent.Log(), "millrace recover") {
		t.Fatalf("the agent exited with %d", code)
	}
}

func TestACopyOfTheBucketIsRefused(t *testing.T) {
	inBothFormats(t, func(s *site, live *rig.Agent) {
		s.awaitBackup(live)
		s.minio.Copy("c/", "copy/")
		before := s.minio.Objects("copy/")
		s.refusesAgent(s.etcd.URLs(), s.minio.StoreURL("copy"), "it is a copy")
		rig.Same(s, before, s.minio.Objects("copy/"))

		otherURL := rig.StartAgent(s, s.etcd.URLs(), rig.S3URL(s.minio.Addr, "c"))
		s.send(otherURL, "through another URL")
		otherURL.Terminate()
		live.Terminate()
		s.refusesAgent(s.etcd.URLs(), s.minio.StoreURL("copy"), "older copy")
		s.check(s.start(rig.Build{}))
	})
}

func TestACopyOfTheBucketIsRefusedBesideReleasedAgents(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, false)
	agent.Terminate()
	agent = s.start(rig.Build{Commit: rig.Format1})
	s.minio.Copy("c/", "copy/")
	s.refusesAgent(s.etcd.URLs(), s.minio.StoreURL("copy"), "it is a copy")
	s.check(agent)
}

func TestAnAgentThatWasAwayDoesNotRejoinInAnotherBucket(t *testing.T) {
	t.Parallel()
	s, away := newSite(t, true)
	s.awaitBackup(away)
	away.Pause()
	same := s.start(rig.Build{})
	away.Resume()
	rig.Eventually(t, "the agent to rejoin", func() error { return rig.Differs(true, strings.Contains(away.Log(), "rejoin") && away.Ready()) })
	same.Terminate()

	s.awaitBackup(away)
	away.Pause()
	s.minio.Copy("c/", "moved/")
	moved := rig.StartAgent(t, s.etcd.URLs(), s.minio.StoreURL("moved"))
	away.Resume()
	if code := away.Wait(); code != 1 || !strings.Contains(away.Log(), "another bucket") {
		t.Fatalf("the agent exited with %d", code)
	}
	rig.Same(t, s.acked, readAll(t, moved.Addr, "t", 0))
}

func TestBothStoresCanBeMoved(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, true)
	stale := s.restoredElsewhere(s.snapshot())
	s.send(agent, "after the first snapshot")
	agent.Terminate()
	s.fails("millrace recover", "adopt", "--etcd", stale.URLs(), "--store", s.store())

	old := s.etcd
	s.etcd = s.restoredElsewhere(s.snapshot())
	s.refusesAgent(s.etcd.URLs(), s.store(), "millrace adopt")
	rig.Run(t, rig.Millrace(t, "adopt", "--etcd", s.etcd.URLs(), "--store", s.store()))
	s.refusesAgent(old.URLs(), s.store(), "check --etcd")
	agent = s.start(rig.Build{})
	s.check(agent)

	agent.Terminate()
	s.minio.Copy("c/", "moved/")
	rig.Run(t, rig.Millrace(t, "adopt", "--etcd", s.etcd.URLs(), "--store", s.minio.StoreURL("moved")))
	rig.Same(t, s.acked, readAll(t, rig.StartAgent(t, s.etcd.URLs(), s.minio.StoreURL("moved")).Addr, "t", 0))
}
