package metadata

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/stats"
)

// An agent that was behind a snapshot finds nothing amiss in an etcd that is restored from it, and would give out offsets
// a second time. But a restore breaks every connection. So nothing that comes over a new one counts before etcd's identity is checked.

// rememberedLinks is more than a client has at once. Forgetting one costs only a check.
const rememberedLinks = 32

// links is a stats.Handler that counts the connections over which keys are read, written or watched.
type links struct {
	// doubts counts them, and the times that the agent was out of touch. settled is its value at the last check, or zero before the first.
	doubts, settled atomic.Int64

	mu   sync.Mutex
	seen []net.Addr
}

type linksKey struct{}

func (l *links) HandleRPC(_ context.Context, event stats.RPCStats) {
	sent, ok := event.(*stats.OutHeader)
	if !ok || !strings.HasPrefix(sent.FullMethod, "/etcdserverpb.KV/") && !strings.HasPrefix(sent.FullMethod, "/etcdserverpb.Watch/") {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Addresses are pointers, so a later connection from the same port is another.
	if !slices.Contains(l.seen, sent.LocalAddr) {
		l.seen = append(l.seen[max(len(l.seen)-rememberedLinks, 0):], sent.LocalAddr)
		l.doubts.Add(1)
	}
}

func (*links) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*links) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*links) HandleConn(context.Context, stats.ConnStats)                       {}

// trust comes between hearing from etcd and acting on that. It stops the journal if etcd has been restored.
func (j *Journal) trust() error {
	l := j.etcd.links
	doubts, settled := l.doubts.Load(), l.settled.Load()
	if settled == 0 || settled >= doubts {
		return nil
	}
	err := j.etcd.CheckIdentity(j.ctx)
	if errors.Is(err, ErrRestored) {
		j.stop(fmt.Errorf("%w, so it may lack acknowledged records: stop all agents, and run `millrace recover` on an empty etcd", err))
	} else if err == nil {
		raise(&l.settled, doubts)
	}
	return err
}
