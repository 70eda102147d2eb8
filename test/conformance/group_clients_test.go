package conformance

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// eachBalancer runs a test with franz-go's options for each way of rebalancing.
func eachBalancer(t *testing.T, test func(c conn, opts ...kgo.Opt)) {
	t.Parallel()
	for name, opts := range map[string][]kgo.Opt{
		"eager":       {kgo.Balancers(kgo.RangeBalancer())},
		"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
		"KIP-848":     {kgo.ServerSideBalancer()},
	} {
		t.Run(name, func(t *testing.T) {
			test(start(t), append(opts, kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))...)
		})
	}
}

func TestClientsSharePartitionsAndTakeOver(t *testing.T) {
	eachBalancer(t, func(c conn, opts ...kgo.Opt) {
		group, p := c.newGroup(), c.topic(6)
		held := make([]atomic.Int32, 3)
		clients := make([]*kgo.Client, len(held))
		var ctx context.Context
		for i := range clients {
			count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
				return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
					held[i].Add(int32(sign * len(moved[p.topic])))
				}
			}
			clients[i], ctx = c.client(slices.Concat(opts, []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(p.topic),
				kgo.OnPartitionsAssigned(count(+1)), kgo.OnPartitionsRevoked(count(-1))})...)
		}
		shares := func() []int32 { return []int32{held[0].Load(), held[1].Load(), held[2].Load()} }
		becomes(c, "shares", shares, []int32{2, 2, 2})
		clients[2].Close()
		becomes(c, "shares", shares, []int32{3, 3, 0})

		for index := range int32(6) {
			c.write(p.sibling(index), values(strconv.Itoa(int(index))))
		}
		read := each(slices.Concat(c.poll(ctx, clients[0], 3), c.poll(ctx, clients[1], 3)), func(r *kgo.Record) int32 { return r.Partition })
		equal(c, "partitions read", slices.Sorted(slices.Values(read)), []int32{0, 1, 2, 3, 4, 5})
	})
}

func TestClientsStartWhereTheyShould(t *testing.T) {
	eachBalancer(t, func(c conn, opts ...kgo.Opt) {
		p := c.topic(1)
		c.write(p, values("a", "b", "c"))
		open := func(group string, reset kgo.Offset) (*kgo.Client, context.Context) {
			return c.client(slices.Concat(opts, []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(p.topic), kgo.DisableAutoCommit(), kgo.ConsumeResetOffset(reset)})...)
		}
		group := c.newGroup()
		client, ctx := open(group, kgo.NewOffset().AtStart())
		first := c.poll(ctx, client, 1)[0]
		equal(c, "earliest", first.Offset, 0)
		rig.Must(c, client.CommitRecords(ctx, first))
		client.Close()

		client, ctx = open(group, kgo.NewOffset().AtEnd())
		equal(c, "a restarted group", c.poll(ctx, client, 1)[0].Offset, 1)

		client, ctx = open(c.newGroup(), kgo.NewOffset().AtCommitted())
		c.check("with no reset and no commit, reading fails", client.PollFetches(ctx).Err() != nil && ctx.Err() == nil)

		client, ctx = open(c.newGroup(), kgo.NewOffset().AtEnd())
		var fresh []*kgo.Record
		for len(fresh) == 0 { // until a write comes after the client has found the end
			rig.Must(c, ctx.Err())
			c.write(p, values("fresh"))
			soon, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			fresh = client.PollFetches(soon).Records()
			cancel()
		}
		equal(c, "latest", string(fresh[0].Value), "fresh")
	})
}
