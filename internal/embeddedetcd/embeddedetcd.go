// Package embeddedetcd runs a one-member etcd in this process, for `millrace dev` and for tests.
package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// startTimeout bounds the replay of etcd's log.
const startTimeout = time.Minute

// Options are for tests. The zero value opens no port.
type Options struct {
	// Listen is a host:port for clients.
	Listen string
	// QuotaBytes replaces etcd's default of 2 GiB.
	QuotaBytes int64
}

// Server is a running etcd. Every write is synced to disk before it is answered.
type Server struct {
	etcd   *embed.Etcd
	client *clientv3.Client
}

// Start returns once etcd serves from dir. The caller sees to it that no other process uses dir.
func Start(ctx context.Context, dir string, options Options) (*Server, error) {
	config := embed.NewConfig()
	config.Dir, config.QuotaBackendBytes = dir, options.QuotaBytes
	config.ListenPeerUrls, config.ListenClientUrls = nil, nil
	if options.Listen != "" {
		config.ListenClientUrls = []url.URL{{Scheme: "http", Host: options.Listen}}
	}
	// A lone member has nobody to wait for, so it may elect itself at once.
	config.TickMs, config.ElectionMs = 10, 100
	// Nor has it followers, for whom etcd would keep its last 5,000 writes in memory, with the records of quick flushes.
	// Those since the last snapshot are read into memory at a start.
	config.SnapshotCatchUpEntries, config.SnapshotCount = 100, 2000
	config.EnableGRPCGateway = false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop().WithOptions(zap.WithFatalHook(lastWords{dir}), zap.WithPanicHook(lastWords{dir})))
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return nil, fmt.Errorf("starting etcd in %s: %w", dir, err)
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return &Server{etcd: etcd, client: v3client.New(etcd.Server)}, nil
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(startTimeout):
		err = errors.New("it did not become ready")
	}
	etcd.Server.Stop()
	etcd.Close()
	return nil, fmt.Errorf("starting etcd in %s: %w", dir, err)
}

// lastWords says why etcd ends the process, as it does when it cannot write to its disk.
type lastWords struct{ dir string }

func (w lastWords) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	why := entry.Message
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok {
			why += ": " + err.Error()
		}
	}
	_, _ = fmt.Fprintf(os.Stderr, "millrace: etcd in %s cannot go on (%s): if its disk is full, free space on it and start again\n", w.dir, why)
	os.Exit(1)
}

// Client reaches the server without a socket. Close closes it.
func (s *Server) Client() *clientv3.Client { return s.client }

// URL is where a server with Options.Listen serves.
func (s *Server) URL() string { return "http://" + s.etcd.Clients[0].Addr().String() }

// Close stops the server.
func (s *Server) Close() {
	_ = s.client.Close()
	s.etcd.Close()
}
