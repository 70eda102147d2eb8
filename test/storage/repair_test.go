//go:build servers

package storage

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func TestRepairBesideRunningAgents(t *testing.T) {
	t.Parallel()
	etcd, store := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	agent, topic := rig.StartAgent(t, etcd.URLs(), store.StoreURL("c")), strings.Repeat("n", 249)
	createTopic(t, agent.Addr, topic, 1, "cleanup.policy=compact", "segment.bytes=1048576")
	producer := connect(t, agent.Addr, kgo.DefaultProduceTopic(topic))
	var want []seen
	send := func(count int) {
		var records []*kgo.Record
		for i := range count {
			label := fmt.Sprint(len(want) + i)
			records = append(records, kgo.KeySliceRecord([]byte(label), jsonValue(label)))
		}
		rig.Must(t, producer.ProduceSync(rig.Patiently(t), records...).FirstErr())
		for _, r := range records {
			want = append(want, see(r))
		}
	}
	send(1)
	send(1)
	lost, _ := objectsUnder(t, store, "c/intake/")
	send(1)
	repair := func(url string, code int, text string, flags ...string) {
		t.Helper()
		cmd := rig.Millrace(t, append([]string{"repair", "--etcd", etcd.URLs(), "--store", url}, flags...)...)
		if stdout, stderr, _ := rig.Try(cmd); cmd.ProcessState.ExitCode() != code || !strings.Contains(stdout+stderr, text) {
			t.Fatalf("want exit code %d and %q, got %s:\n%s%s", code, text, cmd.ProcessState, stdout, stderr)
		}
	}

	relay := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", store.Addr }}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, lost) {
			http.NotFound(w, r)
		} else {
			relay.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	repair(rig.MinIOURL(proxy.Listener.Addr().String(), "c"), 1, "a proxy's", "--yes")
	repair(store.StoreURL("c"), 0, "Every record can be read")

	rig.Must(t, store.Client.RemoveObject(t.Context(), rig.Bucket, lost, minio.RemoveObjectOptions{}))
	send(1500) // enough for a seal, which gets only as far as the damage
	rig.Eventually(t, "verify to name the partition", func() error {
		stdout, _, _ := rig.Try(rig.Millrace(t, "verify", "--etcd", etcd.URLs(), "--store", store.StoreURL("c")))
		return rig.Differs(true, strings.Contains(stdout, "STUCK "+topic+"/0"))
	})
	repair(store.StoreURL("c"), 1, "cannot read "+topic+"/0 offsets 1-1")
	repair(store.StoreURL("c"), 0, "gave up "+topic+"/0 offsets 1-1", "--yes")
	want = slices.Delete(want, 1, 2)
	read := func() {
		t.Helper()
		rig.Same(t, want, readAll(t, agent.Addr, topic, 0))
		offsets := rig.Run(t, rig.Command(t, "kcat", "-C", "-b", agent.Addr, "-t", topic, "-o", "1", "-c", "2", "-f", "%o "))
		rig.Same(t, []string{"2", "3"}, strings.Fields(offsets))
	}
	read()
	rig.Eventually(t, "sealing to go on", func() error {
		_, files := objectsUnder(t, store, "c/topics/")
		return rig.Differs(true, files >= 6)
	})
	read()
	rig.Run(t, rig.Millrace(t, "verify", "--etcd", etcd.URLs(), "--store", store.StoreURL("c")))
}
