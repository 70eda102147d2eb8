package kafka

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/metadata/state"
)

// The console's changes take the way of any client's, so the same rules, ACLs and audit trail hold for them.

func (b *Broker) callAs(ctx context.Context, caller auth.Caller, clientID string, request kmsg.Request) (c *Call, end func()) {
	address, _ := netip.ParseAddr(caller.Host)
	client := b.NewClient(Link{Address: address, StopReading: func() {}, Reading: ctx})
	client.Admit(caller.User)
	client.Rename(clientID)
	c = b.NewCall(client, request, new(budget.Allowance).NewTab())
	c.Body = budget.Share(func() {})
	c.OpenAccount()
	return c, func() {
		c.RecordDenials()
		c.Body.Release()
		c.Tab.Settle()
	}
}

// ServeAs answers a request of somebody who has no Kafka connection. The response is nil if ctx ended first.
func (b *Broker) ServeAs(ctx context.Context, caller auth.Caller, clientID string, request kmsg.Request) kmsg.Response {
	c, end := b.callAs(ctx, caller, clientID, request)
	defer end()
	return b.requests[kmsg.Key(request.Key())].Serve(ctx, c)()
}

// ResetAs moves the offsets of a group without members. It need not be asked of the coordinator, since the state sees to that.
func (b *Broker) ResetAs(ctx context.Context, caller auth.Caller, clientID, group string, offsets map[state.PartitionID]int64) (code int16, err error) {
	c, end := b.callAs(ctx, caller, clientID, new(kmsg.OffsetCommitRequest))
	defer end()
	why, commands := problem{}, []state.Command{}
	if c.barrier(ctx) != nil {
		why = noEtcd
	} else if !c.mayGroup(opRead, group) {
		why = fail(kerr.GroupAuthorizationFailed, "resetting a group needs READ on it")
	}
	c.walk(func(s *state.State) {
		g := s.Groups[group]
		if g == nil || len(g.Members) > 0 {
			why = cmp.Or(why, fail(kerr.NonEmptyGroup, "the group has members, or is gone: stop its consumers first"))
			return
		}
		for some := range slices.Chunk(state.SortedPartitions(offsets), maxResets) {
			reset := &state.ResetQueues{Group: group, Starts: map[state.PartitionID]int64{}}
			commit := &state.CommitOffsets{Group: group, Claim: state.Claim{Generation: -1}, Offsets: map[state.PartitionID]state.GroupOffset{}}
			for _, id := range some {
				if t := s.Topic(id.Topic); t == nil || !c.mayTopic(opRead, t.Name) {
					why = cmp.Or(why, fail(kerr.TopicAuthorizationFailed, "resetting a group needs READ on its topics"))
				}
				reset.Starts[id], commit.Offsets[id] = offsets[id], state.GroupOffset{Offset: offsets[id], LeaderEpoch: -1}
				c.pause()
			}
			if commands = append(commands, commit); g.Shares() {
				commands[len(commands)-1] = reset
			}
		}
	})
	if !why.failed() {
		for _, outcome := range c.appendAll(ctx, commands) {
			why = cmp.Or(why, problemOf(outcome))
		}
	}
	if why.failed() {
		return why.code, errors.New(*why.message)
	}
	return 0, nil
}
