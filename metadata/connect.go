package metadata

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const (
	// connectTimeout is how long a starting agent tries to reach etcd. It outlasts an election.
	connectTimeout = 4 * time.Second
	// requestTimeout bounds one request to etcd. After it the request goes again, to another member.
	requestTimeout = 2 * time.Second
	// bulkTimeout bounds a request that moves or deletes many keys.
	bulkTimeout = 30 * time.Second
	// retryPause is the wait before a failed request goes again.
	retryPause = 100 * time.Millisecond
)

// Endpoints says how to reach etcd.
type Endpoints struct {
	URLs []string
	// TLS is used for https URLs. If it is nil, the system's roots are.
	TLS            *tls.Config
	User, Password string
}

// Connect returns a client once etcd has answered, or within seconds an error that says what to check.
func Connect(ctx context.Context, e Endpoints, prefix string) (*clientv3.Client, error) {
	if err := e.check(); err != nil {
		return nil, err
	}
	links := new(links)
	client, err := clientv3.New(clientv3.Config{
		Context:   context.WithValue(context.WithoutCancel(ctx), linksKey{}, links),
		Endpoints: e.URLs, TLS: e.TLS, Username: e.User, Password: e.Password,
		DialTimeout: connectTimeout, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: requestTimeout,
		Logger: zap.NewNop(),
		// gRPC's own backoff reaches two minutes, for which an etcd that is back would go unused.
		DialOptions: []grpc.DialOption{grpc.WithStatsHandler(links), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: retryPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: requestTimeout,
		})},
	})
	if err != nil {
		return nil, e.explain(ctx, err)
	}
	// One try for each member, as the first may go to one that is cut off from the others.
	for range e.URLs {
		probe, cancel := context.WithTimeout(ctx, max(requestTimeout, connectTimeout/time.Duration(len(e.URLs))))
		_, err = client.Get(probe, keysUnder(prefix).cluster())
		cancel()
		if err == nil {
			return client, nil
		}
	}
	_ = client.Close()
	return nil, e.explain(ctx, err)
}

func (e Endpoints) check() error {
	if len(e.URLs) == 0 {
		return errors.New("no etcd given: pass --etcd http://HOST:2379, or run `millrace dev`, which brings its own")
	}
	for _, raw := range e.URLs {
		u, err := url.Parse(raw)
		switch {
		case strings.Contains(raw, "@"):
			return errors.New("an etcd URL holds a user name: pass --etcd-user and --etcd-password-file instead")
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Port() == "":
			return fmt.Errorf("etcd URL %q is not valid: write it as http://HOST:2379 or https://HOST:2379", raw)
		case u.Scheme == "http" && e.TLS != nil:
			return fmt.Errorf("etcd URL %q would not use the TLS files given for etcd: write it with https://", raw)
		}
	}
	return nil
}

func (e Endpoints) explain(ctx context.Context, err error) error {
	where := strings.Join(e.URLs, ",")
	for _, refusal := range []error{rpctypes.ErrAuthFailed, rpctypes.ErrUserEmpty, rpctypes.ErrPermissionDenied} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("etcd at %s refused this agent (%w): check --etcd-user, its password, and that its role covers --etcd-prefix", where, err)
		}
	}
	// gRPC reports only a time-out, so ask the socket itself for the cause.
	if cause := e.dial(ctx); cause != nil {
		err = cause
	}
	return fmt.Errorf("cannot reach etcd at %s (%w): check that it runs and has a quorum, and check --etcd and its TLS files", where, err)
}

func (e Endpoints) dial(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	u, _ := url.Parse(e.URLs[0]) // checked already
	dial := new(net.Dialer).DialContext
	if u.Scheme == "https" {
		dial = (&tls.Dialer{Config: e.TLS}).DialContext
	}
	conn, err := dial(ctx, "tcp", u.Host)
	if err == nil {
		_ = conn.Close()
	}
	return err
}
