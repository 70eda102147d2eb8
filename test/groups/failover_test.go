//go:build servers

package groups

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// dialPatiently reports a refused connection as one that timed out. franz-go retries those, but it rejoins
// its group if two searches for the coordinator in a row are refused, and it picks whom to ask at random.
func dialPatiently(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: os.ErrDeadlineExceeded}
	}
	return conn, nil
}

func TestLosingTheCoordinatorCausesNoRebalance(t *testing.T) {
	for name, protocol := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.CooperativeStickyBalancer()), "KIP-848": kgo.ServerSideBalancer()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
			agents, brokers := map[string]*rig.Agent{}, []string{}
			for range 3 {
				a := rig.StartAgent(t, etcd.URLs(), minio.StoreURL("groups"))
				agents[a.Addr], brokers = a, append(brokers, a.Addr)
			}
			producer, ctx := withTopic(t, 2, brokers...)
			// A new client for each question: franz-go's OffsetFetch keeps dialling a coordinator that has died.
			ask := func(question func(*kadm.Client) error) func() error {
				return func() error {
					live := slices.DeleteFunc(slices.Clone(brokers), func(addr string) bool { return !agents[addr].Running() })
					client, _ := connect(t, kgo.SeedBrokers(live...))
					defer client.Close()
					return question(kadm.NewClient(client))
				}
			}

			var members [2]*kgo.Client
			var held [2]atomic.Int32
			for i := range members {
				count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
					return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
						held[i].Add(int32(sign * len(moved[topic])))
					}
				}
				members[i], _ = connect(t, kgo.SeedBrokers(brokers...), kgo.ConsumerGroup("g"), kgo.ConsumeTopics(topic), protocol, kgo.DisableAutoCommit(), kgo.Dialer(dialPatiently),
					kgo.HeartbeatInterval(200*time.Millisecond), kgo.OnPartitionsAssigned(count(+1)), kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)))
			}
			rig.Eventually(t, "a partition each", func() error {
				if held[0].Load() != 1 || held[1].Load() != 1 {
					return fmt.Errorf("they have %d and %d", held[0].Load(), held[1].Load())
				}
				return nil
			})
			identities := func() (all []string) {
				for _, member := range members {
					all = append(all, fmt.Sprint(member.GroupMetadata()))
				}
				return all
			}
			commitOneEach := func() {
				rig.Must(t, producer.ProduceSync(ctx, &kgo.Record{Partition: 0}, &kgo.Record{Partition: 1}).FirstErr())
				for _, member := range members {
					var records []*kgo.Record
					for len(records) == 0 {
						rig.Must(t, ctx.Err())
						records = member.PollFetches(ctx).Records()
					}
					rig.Eventually(t, "a commit", func() error { return member.CommitRecords(ctx, records...) })
				}
			}
			commitOneEach()
			before := identities()

			for round, lose := range []func(*rig.Agent){(*rig.Agent).Kill, func(a *rig.Agent) { a.Terminate() }} {
				rig.Eventually(t, "a live coordinator", ask(func(admin *kadm.Client) error {
					found := admin.FindGroupCoordinators(ctx, "g")["g"]
					a := agents[net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port)))]
					if a == nil || !a.Running() {
						return fmt.Errorf("it is %+v", found)
					}
					lose(a)
					return nil
				}))
				var offsets kadm.OffsetResponses
				rig.Eventually(t, "the next coordinator", ask(func(admin *kadm.Client) (err error) {
					offsets, err = admin.FetchOffsets(ctx, "g")
					return err
				}))
				if got := []int64{offsets[topic][0].At, offsets[topic][1].At}; got[0] != int64(round+1) || got[1] != got[0] {
					t.Fatalf("the commits are at %v, want %d", got, round+1)
				}
				commitOneEach()
				if after := identities(); !slices.Equal(before, after) {
					t.Fatalf("member ids and generations went from %v to %v", before, after)
				}
			}
		})
	}
}
