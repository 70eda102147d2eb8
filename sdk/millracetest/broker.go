// Package millracetest runs a real Millrace broker inside a test's process, on a
// free loopback port, with its own etcd and bucket in a temporary directory.
package millracetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/millrace/millrace/agent"
)

// Broker is a running broker, as `millrace dev` starts it. Topics are created on first use.
type Broker struct {
	addr  string
	http  string
	close func() error
}

// Start returns a broker that is serving, and removes it when the test ends.
func Start(t testing.TB) *Broker {
	t.Helper()
	broker, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := broker.Close(); err != nil {
			t.Error(err)
		}
	})
	return broker
}

// New is [Start] for where there is no test, such as TestMain. The caller must Close the broker.
func New() (*Broker, error) {
	dir, err := os.MkdirTemp("", "millracetest-")
	if err != nil {
		return nil, fmt.Errorf("start a test broker: %w", err)
	}
	cfg := agent.DevConfig(dir)
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, "127.0.0.1:0"
	running, err := agent.Start(context.Background(), cfg)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a test broker: %w", err), os.RemoveAll(dir))
	}
	return &Broker{
		addr:  running.Addr(),
		http:  running.HTTPAddr(),
		close: sync.OnceValue(func() error { return errors.Join(running.Close(), os.RemoveAll(dir)) }),
	}, nil
}

// Addr returns the host:port to give any Kafka client.
func (b *Broker) Addr() string { return b.addr }

// RegistryURL returns the schema.registry.url to give any client of a schema registry.
func (b *Broker) RegistryURL() string { return "http://" + b.http }

// Close stops the broker and deletes its data.
func (b *Broker) Close() error { return b.close() }
