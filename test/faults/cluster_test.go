//go:build faults

package faults

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace/millrace/test/rig"
)

const (
	clusterSize = 3
	etcdQuota   = 8 << 20
	storePrefix = "faults"
)

func millrace(t *testing.T, args ...string) *exec.Cmd {
	if path := os.Getenv("FAULTS_BINARY"); path != "" {
		return rig.Command(t, path, args...)
	}
	return rig.Build{Faults: true, Race: os.Getenv("FAULTS_RACE") != ""}.Command(t, args...)
}

// cluster is the servers, and a proxy on every link between them.
type cluster struct {
	t       *testing.T
	store   *store
	members []*member
	agents  []*agent
	// etcd reaches the members directly.
	etcd     *clientv3.Client
	etcdURLs []string
	logs     map[string]*rig.Process
}

type member struct {
	rig.EtcdMember
	peers *rig.Proxy
}

type agent struct {
	*rig.Process
	http, skewFile string
	clients        *rig.Proxy
	etcd           []*rig.Proxy
	bucket         *bucketProxy

	// life is held while the agent is down on purpose. born is the length of its log at its last start.
	life sync.Mutex
	born int
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, store: startStore(t), logs: map[string]*rig.Process{}}
	c.startEtcd()
	for i := range clusterSize {
		c.startAgent(i)
	}
	for _, a := range c.agents {
		rig.Eventually(t, "an agent to be ready", func() error {
			c.revive(a)
			_, err := get(a.http, "/readyz")
			return err
		})
	}
	return c
}

func (c *cluster) startEtcd() {
	t := c.t
	var peerAddrs, peers []string
	for i := range clusterSize {
		peerAddrs = append(peerAddrs, rig.FreeAddr(t))
		c.members = append(c.members, &member{peers: rig.StartProxy(t, peerAddrs[i])})
		peers = append(peers, fmt.Sprintf("etcd-%d=http://%s", i, c.members[i].peers.Addr))
		c.etcdURLs = append(c.etcdURLs, "http://"+rig.FreeAddr(t))
	}
	for i, m := range c.members {
		name, peerURL, _ := strings.Cut(peers[i], "=")
		m.Process = rig.Start(t, name, rig.EtcdCommand(t, "--name", name, "--data-dir", t.TempDir()+"/data",
			"--logger", "zap", "--log-level", "warn", "--quota-backend-bytes", fmt.Sprint(etcdQuota), "--heartbeat-interval", "200",
			"--listen-client-urls", c.etcdURLs[i], "--advertise-client-urls", c.etcdURLs[i],
			"--listen-peer-urls", "http://"+peerAddrs[i], "--initial-advertise-peer-urls", peerURL,
			"--initial-cluster", strings.Join(peers, ",")), nil)
		m.Addr, c.logs[name] = strings.TrimPrefix(c.etcdURLs[i], "http://"), m.Process
	}
	for _, url := range c.etcdURLs {
		rig.Eventually(t, "etcd to be ready", func() error {
			_, err := get(strings.TrimPrefix(url, "http://"), "/health")
			return err
		})
	}
	var err error
	c.etcd, err = clientv3.New(clientv3.Config{Endpoints: c.etcdURLs, Logger: zap.NewNop()})
	rig.Must(t, err)
	t.Cleanup(func() { _ = c.etcd.Close() })
}

func (c *cluster) startAgent(i int) {
	t, listen := c.t, rig.FreeAddr(c.t)
	a := &agent{
		http: rig.FreeAddr(t), skewFile: filepath.Join(t.TempDir(), "skew"),
		clients: rig.StartProxy(t, listen), bucket: startBucketProxy(t, c.store.addr),
	}
	var urls []string
	for _, url := range c.etcdURLs {
		link := rig.StartProxy(t, strings.TrimPrefix(url, "http://"))
		a.etcd, urls = append(a.etcd, link), append(urls, "http://"+link.Addr)
	}
	backEnd := c.store.backEnds[i%len(c.store.backEnds)]
	cmd := millrace(t, "agent", "--etcd", strings.Join(urls, ","), "--etcd-quota", fmt.Sprint(etcdQuota), "--store", backEnd(a.bucket.addr, storePrefix),
		"--listen", listen, "--advertise", a.clients.Addr, "--http", a.http, "--linger-ms", "300",
		"--group-initial-rebalance-delay-ms", "200", "--auto-create-topics=false")
	cmd.Env = append(cmd.Env, "FAULTS_SKEW_FILE="+a.skewFile)
	name := fmt.Sprint("agent-", i)
	a.Process = rig.Start(t, name, cmd, nil)
	c.agents, c.logs[name] = append(c.agents, a), a.Process
}

func (c *cluster) addrs() (addrs []string) {
	for _, a := range c.agents {
		addrs = append(addrs, a.clients.Addr)
	}
	return addrs
}

func (a *agent) relaunch() {
	a.born = len(a.Log())
	a.Relaunch()
}

const serving = "msg=serving"

// badExit is in the log of an agent that had served, crashed, or wrongly took etcd for lost.
var badExit = regexp.MustCompile(serving + `|panic|fatal error|millrace recover`)

// revive is a scheduler: it starts an agent again that could not reach etcd or the bucket at its start.
func (c *cluster) revive(a *agent) {
	if !a.life.TryLock() {
		return
	}
	defer a.life.Unlock()
	if a.Running() {
		return
	}
	if log := a.Log()[a.born:]; badExit.MatchString(log) {
		c.t.Errorf("an agent stopped by itself:\n%s", log)
	}
	a.relaunch()
}

func get(addr, path string) (string, error) {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + addr + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s", path, response.Status)
	}
	return string(body), err
}

// awaitUpkeep fails a run that has not exercised every kind of upkeep.
func (c *cluster) awaitUpkeep() {
	for _, metric := range []string{"merges_total", "seals_total", "key_compactions_total", "deleted_objects_total", "checkpoint_bytes", "quick_flushes_total"} {
		positive := regexp.MustCompile(`(?m)^millrace_` + metric + ` [1-9]`)
		rig.Eventually(c.t, metric+" to rise", func() error {
			for _, a := range c.agents {
				if page, _ := get(a.http, "/metrics"); positive.MatchString(page) {
					return nil
				}
			}
			return fmt.Errorf("it is zero on every agent")
		})
	}
}

func (c *cluster) verify() string {
	for _, a := range c.agents {
		if _, race, found := strings.Cut(a.Log(), "WARNING: DATA RACE"); found {
			c.t.Errorf("an agent has a data race:%.6000s", race)
		}
	}
	return rig.Run(c.t, millrace(c.t, "verify", "--etcd", strings.Join(c.etcdURLs, ","), "--store", c.store.url(storePrefix)))
}
