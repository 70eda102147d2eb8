//go:build servers

package cluster

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/rig/clouds"
)

type checkReport struct {
	Checks []struct{ Check, Result, Detail string }
	Soak   struct {
		Records int
		Dollars float64 `json:"dollars_per_month"`
	}
}

// expectCheck wants every row to be ok, but for those given as "check: result", each with a part of its detail.
func expectCheck(t *testing.T, cmd *exec.Cmd, want map[string]string) (report checkReport) {
	t.Helper()
	stdout, stderr, _ := rig.Try(cmd)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Fatalf("%v\n%s%s", err, stdout, stderr)
	}
	var matched, exit int
	for _, row := range report.Checks {
		part, wanted := want[row.Check+": "+row.Result]
		if wanted && strings.Contains(row.Detail, part) {
			matched++
		} else if row.Result != "ok" && !strings.HasSuffix(row.Check, "latency") && row.Check != "etcd sync time" { // a busy machine is slow
			t.Errorf("unexpected: %+v", row)
		}
		if row.Result == "failure" {
			exit = 1
		}
	}
	if matched != len(want) || cmd.ProcessState.ExitCode() != exit {
		t.Errorf("want %q, and got exit code %d with %s", want, cmd.ProcessState.ExitCode(), stdout)
	}
	return report
}

func checking(t *testing.T, etcd *rig.Etcd, store string, flags ...string) *exec.Cmd {
	return rig.Millrace(t, append([]string{"check", "--json", "--etcd", etcd.URLs(), "--store", store}, flags...)...)
}

func nothingIsLeft(t *testing.T, etcd *rig.Etcd, store string, options objectstore.Options) {
	t.Helper()
	keys, err := etcdClient(t, etcd).Get(t.Context(), "", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	rig.Must(t, err)
	bucket, err := objectstore.Open(t.Context(), store, options)
	rig.Must(t, err)
	objects, _, err := bucket.ListPage(t.Context(), "", "")
	rig.Must(t, err)
	uploads, err := bucket.Uploads(t.Context())
	if err != nil || len(keys.Kvs)+len(objects)+len(uploads) > 0 {
		t.Errorf("left behind: %v %v %v, %v", keys.Kvs, objects, uploads, err)
	}
}

var minioKeys = objectstore.Options{AccessKey: rig.AccessKey, SecretKey: rig.SecretKey}

func TestCheckAndSoakPassOnEveryStoreAndLeaveNothing(t *testing.T) {
	t.Parallel()
	etcd := rig.StartEtcd(t, 1)
	soak := func(t *testing.T, store string, options objectstore.Options, flags ...string) {
		report := expectCheck(t, checking(t, etcd, store, append(flags, "--soak=2s")...), map[string]string{"soak recovery: ok": "every record"})
		if report.Soak.Records < 100 || report.Soak.Dollars <= 0 {
			t.Errorf("%+v", report.Soak)
		}
		nothingIsLeft(t, etcd, store, options)
	}
	t.Run("s3", func(t *testing.T) { soak(t, rig.S3URL(rig.StartMinIO(t).Addr, "c"), minioKeys) })
	t.Run("quick topics in a directory", func(t *testing.T) { soak(t, "file://"+t.TempDir(), objectstore.Options{}, "--ack-after=etcd") })
	for scheme, start := range clouds.Start {
		t.Run(scheme, func(t *testing.T) {
			store := start(t)
			soak(t, store.URL(store.Addr, "c"), objectstore.Options{SecretKey: rig.AzureKey})
		})
	}
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	store := minio.StoreURL("c")
	// behind returns a store whose front answers in MinIO's stead whenever it returns true.
	behind := func(front func(http.ResponseWriter, *http.Request) bool) string {
		relay := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", minio.Addr, r.In.Host
		}}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !front(w, r) {
				relay.ServeHTTP(w, r)
			}
		}))
		t.Cleanup(server.Close)
		return rig.S3URL(server.Listener.Addr().String(), "c")
	}
	certificate := func(left time.Duration) []string {
		authority := rig.NewAuthority(t)
		authority.Left = left
		files := authority.Issue(t, "agent")
		return []string{"--tls-cert", files.CertFile, "--tls-key", files.KeyFile}
	}
	for _, test := range []struct {
		store string
		flags []string
		want  map[string]string
	}{
		{rig.MinIOURL(rig.FreeAddr(t), "c"), []string{"--soak=1s"}, map[string]string{"bucket: failure": "running and reachable", "soak: warning": "not run"}},
		{store, []string{"--batch-size=1"}, map[string]string{"flags: failure": "--batch-size"}},
		{store, []string{"--advertise=no..name:9092"}, map[string]string{"advertised address: failure": "add it to DNS"}}, // which no resolver is asked for
		{store, certificate(-time.Minute), map[string]string{"certificate: failure": "renew it"}},
		{store, append(certificate(time.Minute*10), "--advertise=127.0.0.9"), map[string]string{"certificate: warning": "renew it", "advertised address: warning": "add that name"}},
		{behind(func(w http.ResponseWriter, r *http.Request) bool {
			denied := r.Method == http.MethodGet && r.URL.Query().Has("uploads")
			if denied {
				w.WriteHeader(http.StatusForbidden)
			}
			return denied
		}), nil, map[string]string{"bucket rights: failure": "list unfinished uploads"}},
		{behind(func(_ http.ResponseWriter, r *http.Request) bool { return r.Header.Get("If-None-Match") != "" }), nil,
			map[string]string{"conditional writes: failure": "If-None-Match"}},
		{behind(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Date", time.Now().Add(-5*time.Minute).UTC().Format(http.TimeFormat))
			return false
		}), nil, map[string]string{"clock: failure": "ahead of the bucket's"}},
		{behind(func(_ http.ResponseWriter, r *http.Request) bool { // it acknowledges these, and loses them
			return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/intake/") && strings.HasSuffix(r.URL.Path, "2")
		}), []string{"--soak=1s", "--soak-rate=100KiB"}, nil},
	} {
		if test.want == nil {
			if stdout, _, err := rig.Try(checking(t, etcd, test.store, test.flags...)); err == nil || !strings.Contains(stdout, "do not trust") {
				t.Errorf("on a store that loses objects: %v\n%s", err, stdout)
			}
		} else {
			expectCheck(t, checking(t, etcd, test.store, test.flags...), test.want)
		}
		nothingIsLeft(t, etcd, store, minioKeys)
	}

	interrupted := rig.Start(t, "check", checking(t, etcd, store, "--soak=1h"), nil)
	rig.Eventually(t, "records", func() error { return rig.Differs(true, len(minio.Objects("c/check-")) > 10) })
	rig.Must(t, syscall.Kill(interrupted.PID(), syscall.SIGINT))
	rig.Same(t, 1, interrupted.Wait())
	nothingIsLeft(t, etcd, store, minioKeys)

	agent := rig.StartAgent(t, etcd.URLs(), store)
	expectCheck(t, checking(t, etcd, store, "--soak=1s"), map[string]string{"cluster: ok": "both hold", "soak recovery: ok": ""})
	expectCheck(t, checking(t, etcd, minio.StoreURL("mistyped")), map[string]string{"cluster: failure": "the bucket is empty"})
	rig.Same(t, true, agent.Ready())
	rig.Run(t, rig.Millrace(t, "verify", "--etcd", etcd.URLs(), "--store", store))
}

func TestAnOldEtcdAndAModestUserAreOnlyWarnedOf(t *testing.T) {
	t.Parallel()
	store := "file://" + t.TempDir()
	expectCheck(t, checking(t, rig.StartOldEtcd(t, 1), store), map[string]string{"etcd version: warning": "upgrade it", "etcd quota: warning": "--etcd-quota"})

	etcd := rig.StartEtcd(t, 1)
	grantOnlyOurPrefix(t, etcd)
	file := t.TempDir() + "/password"
	rig.Must(t, os.WriteFile(file, []byte(password), 0o600))
	login := []string{"--etcd-user=millrace", "--etcd-password-file", file}
	expectCheck(t, checking(t, etcd, store, login...), map[string]string{"etcd rights: warning": "role root"})
	expectCheck(t, checking(t, etcd, store, append(login, "--etcd-prefix=/seen/")...), map[string]string{"etcd rights: failure": "may write under"})
}
