package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/millrace/millrace/agent/internal/console"
	"github.com/millrace/millrace/agent/internal/icebergapi"
)

const (
	// These bound what an HTTP client can hold. httpReadTimeout is for a request's headers and body
	// together, and a profile adds its own length to httpWriteTimeout.
	httpReadTimeout  = 10 * time.Second
	httpWriteTimeout = time.Minute
	httpIdleTimeout  = 2 * time.Minute
	httpHeaderBytes  = 32 << 10

	// readinessTimeout is how long etcd and the bucket each have to answer /readyz.
	readinessTimeout = 2 * time.Second
	// bucketProbeInterval is how long the bucket's answer stands, so that checks cannot run up its bill.
	bucketProbeInterval = 2 * time.Second
)

func (a *Agent) serveHTTP(context.Context) error {
	if a.httpListener == nil {
		return nil
	}
	mux := http.NewServeMux()
	// Green while etcd or the bucket is down, or a scheduler would replace the whole fleet.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := a.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	pages := a.startConsole()
	mux.Handle("GET /metrics", pages.Scrapes())
	mux.Handle("/", pages)
	a.serveRegistry(mux, pages)
	icebergapi.Mount(mux, icebergapi.Config{Tables: a.tables, Guard: a.guard, AnswersBrowserAt: pages.AnswersTo})

	web := &http.Server{
		Handler: mux, ReadTimeout: httpReadTimeout, WriteTimeout: httpWriteTimeout, IdleTimeout: httpIdleTimeout, MaxHeaderBytes: httpHeaderBytes,
		ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelDebug),
	}
	listener := netutil.LimitListener(a.httpListener, a.maxHTTPConnections)
	if a.httpTLS != nil {
		listener = tls.NewListener(listener, a.httpTLS)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = web.Serve(listener) })
	// It closes last of all, so that /healthz stays green through a drain.
	a.closers = append([]func(){func() {
		_ = web.Close()
		serving.Wait()
	}}, a.closers...)
	return nil
}

func (a *Agent) startConsole() *console.Console {
	c := &a.config
	hosts := append([]string{"localhost"}, c.HTTPHosts...)
	for _, address := range append([]string{c.httpAddress()}, a.addresses...) {
		host, _, _ := net.SplitHostPort(address)
		hosts = append(hosts, host)
	}
	if !a.guard.Required() {
		changes := map[bool]string{false: "schemas", true: "schemas, topics and groups"}[c.ConsoleWrites]
		a.warnIfExposed(a.httpListener, "anyone who can reach it can read all records in the console, and change "+changes)
	}
	pages := console.New(console.Config{
		Journal: a.journal, Slots: a.slots, Housekeeper: a.housekeeper, Reader: a.reader, Meter: a.meter, Guard: a.guard, Metrics: a.metrics,
		Schemas: a.schemas, Health: a.health, Lag: a.lag, Tables: a.tables, Quotas: a.quotas, Broker: a.broker, Writes: c.ConsoleWrites, OnDisk: c.Store == "" || strings.HasPrefix(c.Store, "file:"),
		Hosts: hosts, Pprof: c.Pprof,
	})
	a.onClose(pages.Close)
	return pages
}

// ready says why the agent cannot take writes now. It gives no details, since it needs no login.
func (a *Agent) ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
	defer cancel()
	switch full := a.housekeeper.Full(); {
	case a.stopping.Load():
		return errors.New("stopping")
	case full != nil:
		return full
	case !a.journal.Healthy() || a.journal.Barrier(ctx) != nil:
		return errors.New("cannot reach etcd")
	case !a.probe.reachable(a):
		return errors.New("cannot reach the bucket")
	}
	return nil
}

// bucketProbe remembers whether the bucket last answered.
type bucketProbe struct {
	mu    sync.Mutex
	asked time.Time
	ok    bool
}

func (p *bucketProbe) reachable(a *Agent) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.asked) >= bucketProbeInterval {
		ctx, cancel := context.WithTimeout(context.Background(), readinessTimeout)
		defer cancel()
		plate, _ := a.nameplate.ReadNameplate(ctx)
		p.ok, p.asked = plate != nil, time.Now()
	}
	return p.ok
}
