//go:build clients

package clients

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/test/rig"
)

// load is a library writing round after round, and reading them in a group.
type load struct {
	user
	reader *consumer
	rounds atomic.Int64
	// finish stops it, and fails the test if any send or poll did.
	finish func()
}

func (u user) startLoad(s settings) *load {
	s.Idempotent = true
	l, p, stop, failed := &load{user: u, reader: u.consumer(s)}, u.producer(s), make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(failed)
		for {
			if err := p.try(request{Verb: "send", Records: round(fmt.Sprint(l.rounds.Load()))}); err != nil {
				failed <- err
				return
			}
			l.rounds.Add(1)
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	l.finish = sync.OnceFunc(func() {
		close(stop)
		if err := errors.Join(<-failed, p.close(), l.reader.leave(), l.reader.err); err != nil {
			u.Errorf("%s: %v", u.name, err)
		}
	})
	u.Cleanup(l.finish)
	return l
}

// flows returns once a round that had yet to be written has been read, with all before it.
func (l *load) flows() {
	next := int(l.rounds.Load()) + 1
	rig.Eventually(l, l.name+"'s records", func() error { return rig.Differs(partitions, l.reader.has(fmt.Sprint(next))) })
	for key := range next {
		rig.Must(l, rig.Differs(partitions, l.reader.has(fmt.Sprint(key))))
	}
}

// The steps are those of docs/security.md.
func TestAClusterIsSecuredUnderRunningClients(t *testing.T) {
	t.Parallel()
	name := unique("securing")
	var plain, secure []string
	var agents []*rig.Agent
	for i := range 3 { // of two that restart within seconds, a client may know only the one that is away
		plain, secure = append(plain, rig.FreeAddr(t)), append(secure, rig.FreeAddr(t))
		agents = append(agents, startListening(t, name, plain[i], plain[i]))
	}
	c := reach(t, agents...)
	roll := func(loads []*load, listen func(i int) string, flags ...string) {
		flow := func() {
			for _, l := range loads {
				l.flows()
			}
		}
		flow()
		for i, agent := range c.agents {
			rig.Same(t, 0, agent.Terminate())
			c.agents[i] = startListening(t, name, agent.Addr, listen(i), slices.Concat(flags, tlsFlags(t), []string{"--superuser", "admin"})...)
			flow()
		}
	}
	var old, moved []*load
	for _, l := range mainLibraries() {
		u := user{t, l, l.start(t)}
		u.awaitDriver(c.brokers)
		old = append(old, u.startLoad(c.topic(t, partitions)))
	}
	roll(old, func(i int) string { return "PLAINTEXT://" + plain[i] + ",SASL_SSL://" + secure[i] }, "--acls=log")
	for _, l := range old {
		moved = append(moved, l.startLoad(team{user: l.user, cluster: c, bySASL: secure}.newUser()))
		l.finish()
	}
	roll(moved, func(i int) string { return "SASL_SSL://" + secure[i] })
	for _, l := range moved {
		l.finish()
	}
}
