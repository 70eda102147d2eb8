//go:build servers

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace/millrace/test/rig"
)

// Both merge, seal, collect and write checkpoints every few seconds, so each meets the other's work.
var (
	released = rig.Build{Commit: rig.Format1, Faults: true}
	current  = rig.Build{Faults: true}
)

type cluster struct {
	*testing.T
	etcd   *rig.Etcd
	minio  *rig.MinIO
	agents []*rig.Agent
	load   *load
}

func (c *cluster) start(build rig.Build, addr string) *rig.Agent {
	return build.StartAgentAt(c, addr, c.etcd.URLs(), c.minio.StoreURL("c"), "--linger-ms=10", "--group-initial-rebalance-delay-ms=0")
}

// roll replaces agents one at a time, under load.
func (c *cluster) roll(to rig.Build, agents ...int) {
	c.Helper()
	for _, i := range agents {
		if code := c.agents[i].Terminate(); code != 0 {
			c.Fatalf("agent %d exited with %d", i, code)
		}
		c.agents[i] = c.start(to, c.agents[i].Addr)
		c.load.flow()
	}
}

func (c *cluster) upgrade(args ...string) (stdout, stderr string, err error) {
	return rig.Try(current.Command(c, append([]string{"upgrade", "--brokers", c.agents[0].Addr}, args...)...))
}

func (c *cluster) awaitStatus(format int, ready bool) {
	c.Helper()
	rig.Eventually(c, "the upgrade's status", func() error {
		var status struct {
			Format int
			Ready  bool `json:"ready_to_finalize"`
		}
		out, _, err := c.upgrade("status", "--json")
		return errors.Join(err, json.Unmarshal([]byte(out), &status), rig.Differs(format, status.Format), rig.Differs(ready, status.Ready))
	})
}

func (c *cluster) awaitPage(a *rig.Agent, path, pattern string) {
	c.Helper()
	rig.Eventually(c, pattern, func() error {
		response, err := http.Get("http://" + a.HTTP + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if page, _ := io.ReadAll(response.Body); !regexp.MustCompile(pattern).Match(page) {
			return errors.New("it is not there")
		}
		return nil
	})
}

func (c *cluster) verify(build rig.Build) {
	c.Helper()
	rig.Run(c, build.Command(c, "verify", "--etcd", c.etcd.URLs(), "--store", c.minio.StoreURL("c")))
}

func (c *cluster) keys() *clientv3.GetResponse {
	client, err := clientv3.New(clientv3.Config{Endpoints: c.etcd.Endpoints(), Logger: zap.NewNop()})
	rig.Must(c, err)
	defer client.Close()
	all, err := client.Get(rig.Patiently(c), "/", clientv3.WithPrefix())
	rig.Must(c, err)
	return all
}

func (c *cluster) objects() (names []string) {
	for object := range c.minio.Client.ListObjects(rig.Patiently(c), rig.Bucket, minio.ListObjectsOptions{Recursive: true}) {
		rig.Must(c, object.Err)
		names = append(names, object.Key+" "+object.ETag)
	}
	return names
}

// checkOnlyFormat1 looks for what the released build would neither have written nor stumble over.
func (c *cluster) checkOnlyFormat1() {
	known := regexp.MustCompile(`^/millrace/(live/(top/(cluster|head|manifest)$|journal/|roster/)|counters/|reports/|checkpoints/)`)
	for _, kv := range c.keys().Kvs {
		if !known.Match(kv.Key) || strings.HasSuffix(string(kv.Key), "manifest") && strings.Contains(string(kv.Value), "digest") {
			c.Errorf("before the switch etcd holds %s", kv.Key)
		}
	}
	for _, name := range c.objects() {
		if !regexp.MustCompile(`^c/(cluster\.json |(intake|packs|topics|backup)/)`).MatchString(name) {
			c.Errorf("before the switch the bucket holds %s", name)
		}
	}
	c.verify(released)
}

func TestARollingUpgradeUnderLoad(t *testing.T) {
	t.Parallel()
	c := &cluster{T: t, etcd: rig.StartEtcd(t, 1), minio: rig.StartMinIO(t)}
	var addrs []string
	for i := range 3 {
		addrs = append(addrs, rig.FreeAddr(t))
		c.agents = append(c.agents, c.start(released, addrs[i]))
	}
	c.load = startLoad(t, addrs...)
	c.load.flow()

	t.Log("mixed")
	c.roll(current, 0, 1)
	c.awaitStatus(1, false)
	if _, stderr, err := c.upgrade("finalize", "--yes"); err == nil || !strings.Contains(stderr, addrs[2]) || strings.Contains(stderr, addrs[1]) {
		t.Fatalf("finalize beside an older agent: %v, %s", err, stderr)
	}
	setQuota := func() (stdout, stderr string, err error) {
		return rig.Try(current.Command(t, "quota", "set", "--brokers", addrs[0], "--user", "ada", "producer_byte_rate=1MiB"))
	}
	c.roll(current, 2)
	if _, stderr, err := setQuota(); err == nil || !strings.Contains(stderr, "millrace upgrade finalize") {
		t.Fatalf("a quota in format 1: %v, %s", err, stderr)
	}
	for _, a := range c.agents {
		c.awaitPage(a, "/metrics", `(?m)^millrace_seals_total [1-9]`)
	}
	c.checkOnlyFormat1()

	t.Log("rolled back")
	c.roll(released, 2, 1, 0)
	c.awaitStatus(1, false)

	t.Log("rolled forward")
	c.roll(current, 0, 1, 2)
	// An older agent that is cut off for longer than its session cannot be seen, and must stop by itself.
	sleeper := c.start(released, rig.FreeAddr(t))
	sleeper.Pause()
	c.awaitPage(c.agents[0], "/metrics", `(?m)^millrace_ready_to_finalize 1`)
	c.awaitStatus(1, true)
	c.awaitPage(c.agents[1], "/api/health", "millrace upgrade finalize")
	rig.Eventually(t, "the log to name the command", func() error {
		return rig.Differs(true, strings.Contains(c.agents[2].Log(), "millrace upgrade finalize"))
	})

	t.Log("finalized")
	if stdout, stderr, err := c.upgrade("finalize", "--yes"); err != nil || !strings.Contains(stdout, "format 2") {
		t.Fatalf("finalize: %v, %s%s", err, stdout, stderr)
	}
	c.awaitStatus(2, false)
	_, _, err := setQuota()
	rig.Must(t, err)
	sleeper.Resume()
	if code := sleeper.Wait(); code != 1 || !strings.Contains(sleeper.Log(), "upgrade Millrace") {
		t.Fatalf("the older agent exited with %d", code)
	}
	c.roll(current, 1)
	want := c.load.finish()
	rig.Same(t, want, readWithKcat(t, addrs[0]))
	t.Logf("kcat read all %d records", len(want))
	c.verify(current)
	for i, a := range c.agents {
		c.awaitPage(a, "/metrics", `(?m)^millrace_state_divergences_total 0`)
		rig.Same(t, fmt.Sprint(i, " exits 0"), fmt.Sprint(i, " exits ", a.Terminate()))
	}

	revision, objects := c.keys().Header.Revision, c.objects()
	_, stderr, err := rig.Try(released.Command(t, "agent", "--etcd", c.etcd.URLs(), "--store", c.minio.StoreURL("c"), "--listen=127.0.0.1:0", "--http="))
	if err == nil || !strings.Contains(stderr, "upgrade Millrace") {
		t.Fatalf("the older build started with %v, %s", err, stderr)
	}
	rig.Same(t, revision, c.keys().Header.Revision)
	rig.Same(t, objects, c.objects())
}
