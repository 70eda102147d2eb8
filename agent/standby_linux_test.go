package agent_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

// movingName is a host name whose addresses the test sets. Only Linux has more loopback addresses than one.
type movingName struct {
	port string
	ips  atomic.Pointer[[]string]
}

const (
	theName      = "agent-0.test"
	oldIP, newIP = "127.0.0.2", "127.0.0.3"
)

// newName returns a fleet too. Their tests change what all agents share, so they do not run in parallel.
func newName(t *testing.T) (*fleet, *movingName) {
	m, real := new(movingName), *agent.LookupHost
	_, m.port, _ = net.SplitHostPort(rig.FreeAddr(t))
	t.Cleanup(func() { *agent.LookupHost = real })
	*agent.LookupHost = m.lookup
	m.pointAt()
	return newFleet(struct{ testing.TB }{t}), m
}

func (m *movingName) pointAt(ips ...string) { m.ips.Store(&ips) }

func (m *movingName) lookup(_ context.Context, host string) ([]string, error) {
	if host != theName {
		return []string{host}, nil
	}
	return *m.ips.Load(), nil
}

func (m *movingName) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	ips, _ := m.lookup(ctx, host)
	return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ips[0], port))
}

func (m *movingName) on(ip string) func(*agent.Config) {
	return func(c *agent.Config) {
		c.Listen, c.Advertise = []string{net.JoinHostPort(ip, m.port)}, []string{theName}
	}
}

func (n *node) awaitSlots(want float64) {
	n.Helper()
	rig.Eventually(n, "slots", func() error { return rig.Differs(want, n.metric("millrace_leases")) })
}

func (n *node) keepsSlots(want float64) {
	n.Helper()
	time.Sleep(1500 * time.Millisecond)
	rig.Same(n, want, n.metric("millrace_leases"))
}

// longestWait repeats a request until stop is called, and measures the longest time between two successes.
func longestWait(t *testing.T, request func(context.Context) error) (stop func() time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	var longest time.Duration
	var running sync.WaitGroup
	running.Go(func() {
		for last := time.Now(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			err := request(ctx)
			if longest = max(longest, time.Since(last)); err == nil {
				last = time.Now()
			}
		}
	})
	return func() time.Duration { cancel(); running.Wait(); return longest }
}

// traffic is a producer, and the heartbeats of groups on both agents. Its result is the longest that any waited.
func traffic(t *testing.T, m *movingName, through *node) (stop func() time.Duration) {
	client := through.client(kgo.Dialer(m.dial), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	through.createTopic("orders", 8, kgo.Dialer(m.dial))
	var stops []func() time.Duration
	for i := range int32(8) {
		member := through.client(kgo.Dialer(m.dial))
		beat := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		beat.Group, beat.MemberID, beat.RebalanceTimeoutMillis = fmt.Sprint("group-", i), "member", 60_000
		beat.SubscribedTopicNames, beat.Topics = []string{"unused"}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		stops = append(stops, longestWait(t, func(ctx context.Context) error {
			found, err := (&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{beat.Group}}).RequestWith(ctx, member.SeedBrokers()[0])
			if err != nil {
				return err
			}
			answer, err := beat.RequestWith(ctx, member.Broker(int(found.Coordinators[0].NodeID)))
			if err != nil {
				return err
			}
			if answer.ErrorCode == 0 {
				beat.MemberEpoch = answer.MemberEpoch
			}
			return rig.Differs(0, answer.ErrorCode)
		}), longestWait(t, func(ctx context.Context) error {
			return client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Partition: i}).FirstErr()
		}))
	}
	return func() (longest time.Duration) {
		for _, stop := range stops {
			longest = max(longest, stop())
		}
		return longest
	}
}

func TestNobodyWaitsForANameThatMovesLate(t *testing.T) {
	for name, deploy := range map[string]func(m *movingName, old, successor *node){
		"while the old agent runs": func(m *movingName, old, successor *node) {
			old.keepsSlots(60)
			m.pointAt(oldIP, newIP)
			old.keepsSlots(60)
			m.pointAt(newIP)
			successor.awaitSlots(60)
			old.awaitSlots(0)
			successor.keepsSlots(60)
		},
		"after the old agent has stopped": func(m *movingName, old, successor *node) {
			rig.Must(old, old.Close())
			successor.keepsSlots(0)
			successor.keepsSlots(0)
			m.pointAt(newIP)
			successor.awaitSlots(60)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, m := newName(t)
			m.pointAt(oldIP)
			other, old := f.start(), f.start(m.on(oldIP))
			rig.Same(t, 60, old.metric("millrace_leases"))
			stop := traffic(t, m, other)
			old.keepsSlots(60)
			successor := f.start(m.on(newIP))
			deploy(m, old, successor)
			successor.keepsSlots(60)
			longest := stop()
			if t.Logf("the longest wait was %v", longest); longest > 2*time.Second {
				t.Fail()
			}
		})
	}
}

func TestAReplacedAgentComesBackIfItsSuccessorGoes(t *testing.T) {
	f, m := newName(t)
	authority := rig.NewAuthority(t)
	files := authority.Issue(t, "agent")
	secure := func(c *agent.Config) {
		c.HTTP, c.Security = "", agent.SecurityConfig{CertFile: files.CertFile, KeyFile: files.KeyFile, ClientCAFile: authority.File, DisableACLs: true}
	}
	logs := func(n *node, text string, times int) {
		t.Helper()
		rig.Eventually(t, text, func() error { return rig.Differs(times, strings.Count(n.log.String(), text)) })
	}
	m.pointAt(oldIP)
	old, successor := f.start(m.on(oldIP), secure), f.start(m.on(newIP), secure)
	logs(successor, "standing by", 1)
	m.pointAt(newIP)
	logs(successor, "taking slots", 1)
	logs(old, "has taken its slots", 1)
	rig.Must(t, successor.Close())
	logs(old, "taking slots", 1)
	logs(old, "closing a connection", 0)
}

func TestAnAddressThatOnlyClientsReachKeepsWorking(t *testing.T) {
	f, m := newName(t)
	mapped := func(c *agent.Config) { c.Advertise = []string{net.JoinHostPort(oldIP, m.port)} }

	first := f.start(mapped)
	rig.Same(t, 120, first.metric("millrace_leases"))
	second := f.start(mapped)
	second.keepsSlots(0)
	rig.Must(t, first.Close())
	second.awaitSlots(120)

	named := f.start(m.on(newIP), func(c *agent.Config) { c.AdvertiseWait = time.Second }) // its name does not resolve here
	named.awaitSlots(60)
}
