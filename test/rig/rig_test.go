//go:build servers

package rig

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestEtcdNeedsAMajority(t *testing.T) {
	t.Parallel()
	etcd := StartEtcd(t, 3)
	etcd.Members[0].Kill()
	etcd.Members[1].Pause()
	Eventually(t, "the last member to lose its leader", func() error {
		if etcd.Members[2].ready() == nil {
			return io.EOF
		}
		return nil
	})
	etcd.Members[0].Restart()
	etcd.Members[1].Resume()
	etcd.Members[1].WaitReady()
}

func TestProxyBreaksAndHeals(t *testing.T) {
	t.Parallel()
	proxy := StartProxy(t, StartMinIO(t).Addr)
	url := "http://" + proxy.Addr + "/minio/health/cluster"
	for name, fault := range map[string]func(){"cut": proxy.Cut, "stalled": proxy.Stall} {
		fault()
		if _, err := (&http.Client{Timeout: 200 * time.Millisecond}).Get(url); err == nil {
			t.Errorf("a %s proxy let a request through", name)
		}
		proxy.Heal()
		Eventually(t, "the proxy to heal", answers200(url))
	}
}

func TestBothKafkaReleasesRunTools(t *testing.T) {
	t.Parallel()
	for _, release := range []Kafka{Kafka3, Kafka4} {
		if out := Run(t, release.Tool(t, "topics", "--version")); !strings.Contains(out, string(release)) {
			t.Errorf("kafka-topics of %s gives its version as %q", release, out)
		}
	}
}
