package serve

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestHealthSpeaksBothSchemesAndTellsAliveFromReady(t *testing.T) {
	for _, start := range []func(http.Handler) *httptest.Server{httptest.NewServer, httptest.NewTLSServer} {
		server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/healthz" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		defer server.Close()
		health := func(args ...string) error {
			cmd := healthCommand()
			cmd.SetArgs(args)
			cmd.SetOut(io.Discard)
			cmd.SetErr(io.Discard)
			return cmd.ExecuteContext(t.Context())
		}
		address := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "0.0.0.0", 1)
		if err := health("--http", address); err != nil {
			t.Error(err)
		}
		wantError(t, health("--http", address, "--ready"), "503")
		wantError(t, health("--http", "8080"), "HOST:PORT")
	}
}

func TestTheZoneComesFromECS(t *testing.T) {
	var asked atomic.Int32
	ecs := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case asked.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.URL.Path == "/v4/id/task":
			_, _ = io.WriteString(w, `{"Cluster": "c", "AvailabilityZone": "eu-west-1b"}`)
		default:
			_, _ = io.WriteString(w, `{}`)
		}
	}))
	defer ecs.Close()

	t.Setenv(ecsMetadataVariable, ecs.URL+"/v4/id")
	o := &options{zoneFromECS: true}
	if err := o.findZone(t.Context()); err != nil || o.config.Zone != "eu-west-1b" {
		t.Fatalf("got zone %q, %v", o.config.Zone, err)
	}
	wantError(t, o.findZone(t.Context()), "either")
	t.Setenv(ecsMetadataVariable, ecs.URL+"/v4/other")
	wantError(t, (&options{zoneFromECS: true}).findZone(t.Context()), "names no zone")
	t.Setenv(ecsMetadataVariable, "")
	wantError(t, (&options{zoneFromECS: true}).findZone(t.Context()), ecsMetadataVariable)
}

func TestPEMFromTheEnvironmentBecomesAPrivateFile(t *testing.T) {
	const text = "-----BEGIN TEST-----\nAAAA\n-----END TEST-----\n"
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("MILLRACE_TLS_KEY_PEM", text)
	o := &options{}
	remove, err := o.writePEMs()
	if err != nil {
		t.Fatal(err)
	}
	path := o.config.Security.KeyFile
	if got, err := os.ReadFile(path); err != nil || string(got) != text {
		t.Errorf("got %q, %v", got, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
	remove()
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("the key outlives the agent: %v", err)
	}

	_, err = o.writePEMs()
	wantError(t, err, "keep one")
	t.Setenv("MILLRACE_TLS_KEY_PEM", "/etc/key.pem")
	_, err = (&options{}).writePEMs()
	wantError(t, err, "is not PEM")
}
