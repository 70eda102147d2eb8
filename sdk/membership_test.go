package sdk_test

import (
	"fmt"
	"testing"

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
