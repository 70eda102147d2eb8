package sdk_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestProtocolsAndAssignors(t *testing.T) {
	t.Parallel()
	const java = "org.apache.kafka.clients.consumer."
	for want, settings := range map[string]map[string]string{
		"[cooperative-sticky]":       nil,
		"[range cooperative-sticky]": {"partition.assignment.strategy": java + "RangeAssignor, " + java + "CooperativeStickyAssignor"},
		"[roundrobin sticky]":        {"partition.assignment.strategy": "roundrobin,sticky"},
		"uniform":                    {"group.protocol": "CONSUMER"},
		"range":                      {"group.protocol": "consumer", "group.remote.assignor": "range"},
	} {
		t.Run(want, func(t *testing.T) {
			f := setup(t, 2)
			f.fill(numbers(0, 4)...)
			out := f.newTopic(1, nil)
			var wire tap
			c := f.member(wire.option(), sdk.Settings(settings), sdk.InstanceID("one"), sdk.UntilEnd())
			rig.Must(t, sdk.ExactlyOnce(f.ctx, c, f.producer(sdk.TransactionalID(f.topic)), copyTo(out, func(record) {})))
			rig.Same(t, numbers(0, 4), sorted(f.settled(out)))

			if joins := wire.sent(kmsg.JoinGroup); len(joins) > 0 {
				var offered []string
				for _, protocol := range joins[0].Request.(*kmsg.JoinGroupRequest).Protocols {
					offered = append(offered, protocol.Name)
				}
				rig.Same(t, want, fmt.Sprint(offered))
			} else {
				rig.Same(t, want, *wire.sent(kmsg.ConsumerGroupHeartbeat)[0].Request.(*kmsg.ConsumerGroupHeartbeatRequest).ServerAssignor)
			}
		})
	}
}

func TestAStaticMemberComesBackWithoutARebalance(t *testing.T) {
	t.Parallel()
	for _, protocol := range []sdk.Protocol{sdk.ClassicProtocol, sdk.ConsumerProtocol} {
		t.Run(string(protocol), func(t *testing.T) {
			f := setup(t, 2)
			var moves notes
			static := []sdk.Option{sdk.GroupProtocol(protocol), sdk.InstanceID("pod-0")}
			first := f.member(static...)
			other := f.member(sdk.GroupProtocol(protocol), sdk.OnAssigned(func(gained []sdk.TopicPartition) { moves.add(fmt.Sprint(gained)) }))
			shared := func(c *consumer) func() bool {
				return func() bool {
					f.pollBriefly(c)
					f.pollBriefly(other)
					return len(c.Assigned()) == 1 && len(other.Assigned()) == 1
				}
			}
			f.eventually("they share the topic", shared(first))
			held, movesBefore := first.Assigned(), moves.all()
			rig.Must(t, first.Close())
			f.pollBriefly(other)
			second := f.member(static...)
			f.eventually("it is back", shared(second))
			rig.Same(t, held, second.Assigned())
			rig.Same(t, movesBefore, moves.all())

			// Of two with one id, the older is put out of a classic group, and the newer kept out of the other kind.
			third := f.member(static...)
			if protocol == sdk.ClassicProtocol {
				f.pollBriefly(third)
				third = second
			}
			_, err := third.Poll(f.ctx)
			is(t, err, sdk.ErrFenced)
		})
	}
}

// The broker answers no JoinGroup while it waits for a static member that is away, here for longer than the test may take.
func TestStopCommitsAndLeavesDuringARebalanceThatWaits(t *testing.T) {
	f := setup(t, 2)
	var seen notes
	wire := &tap{}
	c := f.member(wire.option(), sdk.AutoCommitInterval(time.Hour), sdk.RequestTimeout(10*time.Second))
	away, other := f.member(sdk.InstanceID("away"), sdk.SessionTimeout(10*time.Minute)), f.member()
	ended := background(func() error { return c.AtLeastOnce(f.ctx, seen.handle) })
	f.eventually("each has a partition", func() bool { f.pollBriefly(away); return len(away.Assigned()) == 1 && len(c.Assigned()) == 1 })
	f.fill(numbers(0, 4)...)
	f.eventually("it has handled its two", func() bool { return len(seen.all()) == 2 })
	own := c.Assigned()[0]
	rig.Must(t, away.Close())

	joins := len(wire.sent(kmsg.JoinGroup))
	f.eventually("it joins again", func() bool { f.pollBriefly(other); return len(wire.sent(kmsg.JoinGroup)) > joins })
	c.Stop()
	rig.Must(t, errors.Join(ended(), other.Close()))
	group, err := f.admin.DescribeGroup(f.ctx, f.topic)
	rig.Must(t, err)
	rig.Same(t, 1, len(group.Members))
	for _, offset := range group.Offsets {
		if offset.TopicPartition == own {
			rig.Same(t, 2, offset.Committed)
			return
		}
	}
	t.Fatalf("%v has no offset", own)
}
