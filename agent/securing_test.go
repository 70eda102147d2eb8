package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

// application writes to every partition of its topic and reads them back in a group, and fails the test at any error.
type application struct {
	*testing.T
	stop       func()
	sent, read atomic.Int64
}

const applicationPartitions = 6

func startApplication(t *testing.T, topic string, seeds []string, options ...kgo.Opt) *application {
	own := func(address string) bool { return slices.Contains(seeds, address) }
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(50*time.Millisecond), kgo.WithHooks(dialWatch{t, own}),
		kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond))...)
	rig.Must(t, err)
	a := &application{T: t}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			var round []*kgo.Record
			for partition := range int32(applicationPartitions) {
				round = append(round, &kgo.Record{Partition: partition})
			}
			if err := client.ProduceSync(rig.Patiently(t), round...).FirstErr(); err != nil {
				t.Errorf("writing to %s: %v", topic, err)
				return
			}
			a.sent.Add(applicationPartitions)
		}
	})
	running.Go(func() {
		for fetches := client.PollFetches(ctx); ctx.Err() == nil; fetches = client.PollFetches(ctx) {
			err := errors.Join(fetches.Err(), client.CommitUncommittedOffsets(rig.Patiently(t)))
			if err != nil {
				t.Errorf("reading %s: %v", topic, err)
				return
			}
			a.read.Add(int64(fetches.NumRecords()))
		}
	})
	a.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		client.Close()
	})
	t.Cleanup(a.stop)
	return a
}

// flows returns once records that have yet to be written have been read.
func (a *application) flows() {
	a.Helper()
	due := a.sent.Load() + 3*applicationPartitions
	rig.Eventually(a, "records to flow", func() error { return rig.Differs(true, a.read.Load() >= due || a.Failed()) })
}

type dialWatch struct {
	*testing.T
	own func(address string) bool
}

func (d dialWatch) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, _ error) {
	if address := fmt.Sprint(broker.Host, ":", broker.Port); !d.own(address) {
		d.Errorf("a client was sent to %s, which has another protocol", address)
	}
}

// The steps are those of docs/security.md.
func TestARunningClusterIsSecuredWithNoFailedRequest(t *testing.T) {
	f, ca := newFleet(t), rig.NewAuthority(t)
	files := ca.Issue(t, "agent")
	var plain, secure []string
	var nodes []*node
	for i := range 3 {
		plain, secure = append(plain, rig.FreeAddr(t)), append(secure, rig.FreeAddr(t))
		nodes = append(nodes, f.start(func(c *agent.Config) { c.Listen = plain[i : i+1] }))
	}
	roll := func(logOnly bool, listen func(i int) []string, running *application) {
		for i := range nodes {
			rig.Must(t, nodes[i].Close())
			nodes[i] = f.start(func(c *agent.Config) {
				c.Listen, c.HTTP = listen(i), "http://127.0.0.1:0"
				c.Security = agent.SecurityConfig{CertFile: files.CertFile, KeyFile: files.KeyFile, Superusers: []string{"root"}, SuperuserPassword: rootPassword, LogACLs: logOnly}
			})
			running.flows()
		}
	}
	logs := func() string { return nodes[0].log.String() + nodes[1].log.String() + nodes[2].log.String() }
	nodes[0].createTopic("old", applicationPartitions)
	nodes[0].createTopic("moved", applicationPartitions)
	old := startApplication(t, "old", plain)
	old.flows()

	roll(true, func(i int) []string { return []string{"PLAINTEXT://" + plain[i], "SASL_SSL://" + secure[i]} }, old)
	nodes[0].browser().expect("/api/topics", 200, "moved")
	rig.Same(t, true, strings.Contains(logs(), "action=Produce resource=topic name=old detail=WRITE outcome=would_deny"))

	trust := kgo.DialTLSConfig(ca.ClientTLS(t))
	root := kadm.NewClient(nodes[0].client(kgo.SeedBrokers(secure...), trust, as("root", rootPassword)))
	users, err := root.AlterUserSCRAMs(rig.Patiently(t), nil, []kadm.UpsertSCRAM{{User: "ada", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: userPassword}})
	rig.Must(t, errors.Join(err, users.Error()))
	_, err = root.CreateACLs(rig.Patiently(t), kadm.NewACLs().Allow("User:ada").Topics("moved").Groups("moved").Operations(kadm.OpRead, kadm.OpWrite).ResourcePatternType(kadm.ACLPatternLiteral))
	rig.Must(t, err)
	moved := startApplication(t, "moved", secure, trust, as("ada", userPassword))
	moved.flows()
	old.stop()
	rig.Same(t, false, strings.Contains(logs(), "user=ada "))

	roll(false, func(i int) []string { return []string{"SASL_SSL://" + secure[i]} }, moved)
	moved.stop()
	nodes[0].browser().expect("/api/topics", 401)
	err = nodes[0].client(trust, as("ada", userPassword)).ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "old"}).FirstErr()
	rig.Same(t, true, errors.Is(err, kerr.TopicAuthorizationFailed))
	ends, err := kadm.NewClient(nodes[0].client(trust, as("root", rootPassword))).ListEndOffsets(rig.Patiently(t), "old", "moved")
	rig.Must(t, errors.Join(err, ends.Error()))
	var stored int64
	ends.Each(func(end kadm.ListedOffset) { stored += end.Offset })
	rig.Same(t, old.sent.Load()+moved.sent.Load(), stored)
}

func TestAClientIsOnlyToldOfAgentsWithItsProtocol(t *testing.T) {
	f := newFleet(t)
	open, secured := f.start(), f.start(withSASL)
	open.createTopic("orders", applicationPartitions)
	loggedIn := secured.dial()
	loggedIn.logIn("root", rootPassword)
	for n, w := range map[*node]*wire{open: open.dial(), secured: loggedIn} {
		rig.Eventually(t, "both agents", func() error { return rig.Differs(2.0, n.metric("millrace_agents")) })
		m := w.metadata()
		rig.Same(t, []string{n.Addr()}, []string{fmt.Sprint(m.Brokers[0].Host, ":", m.Brokers[0].Port)}[:len(m.Brokers)])
		for _, p := range m.Topics[0].Partitions {
			rig.Same(t, []int32{m.Brokers[0].NodeID}, p.Replicas)
		}
		codes := map[string]bool{}
		for i := range 40 {
			found := w.call(&kmsg.FindCoordinatorRequest{Version: 1, CoordinatorType: int8(i % 2), CoordinatorKey: fmt.Sprint(i / 2)}).(*kmsg.FindCoordinatorResponse)
			codes[fmt.Sprint(i%2, found.ErrorCode)] = true
			rig.Same(t, true, found.ErrorCode != 0 || found.NodeID == m.Brokers[0].NodeID)
		}
		// Groups of the other agent wait. Transactions never do.
		rig.Same(t, map[string]bool{"0 0": true, fmt.Sprint(0, kerr.CoordinatorNotAvailable.Code): true, "1 0": true}, codes)
	}
}

func TestAPlainListenersClientsAreAnonymousUnderACLs(t *testing.T) {
	n := newFleet(t).start(withSASL, func(c *agent.Config) { c.Listen = []string{"SASL_PLAINTEXT://127.0.0.1:0", "PLAINTEXT://127.0.0.1:0"} })
	for _, topic := range []string{"public", "private"} {
		n.createTopic(topic, 1, as("root", rootPassword))
	}
	n.addACLs(kadm.NewACLs().Allow("User:ANONYMOUS").Topics("public").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral))
	inside, outside := dial(t, n.Addrs()[1], nil), n.dial()
	seen := inside.metadata().Topics
	rig.Same(t, true, len(seen) == 1 && *seen[0].Topic == "public")
	rig.Same(t, kerr.IllegalSaslState.Code, inside.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode)
	outside.send(&kmsg.MetadataRequest{})
	outside.expectClosed()
	n.browser().expect("/api/topics", 401)
}
