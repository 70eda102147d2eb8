package sdk

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Protocol is a value of group.protocol.
type Protocol string

// In a classic group a member deals out the partitions. With ConsumerProtocol, which is KIP-848, the broker does.
const (
	ClassicProtocol  Protocol = "classic"
	ConsumerProtocol Protocol = "consumer"
)

// GroupProtocol sets group.protocol. All members of a group need the same.
func GroupProtocol(protocol Protocol) Option { return setting("group.protocol", string(protocol)) }

// InstanceID sets group.instance.id, which makes a static member: it does not leave on Close, and gets its
// partitions back without a rebalance if it returns within the session time-out. The empty string means none.
func InstanceID(id string) Option { return setting("group.instance.id", id) }

// Assignor is a way to deal out a group's partitions.
type Assignor string

// Only CooperativeSticky lets a classic group go on reading while it rebalances.
const (
	CooperativeSticky Assignor = "cooperative-sticky"
	Sticky            Assignor = "sticky"
	Range             Assignor = "range"
	RoundRobin        Assignor = "roundrobin"
)

// Assignors sets partition.assignment.strategy, in order of preference. With [ConsumerProtocol] the
// first one chooses among the broker's: range for Range, and uniform for the sticky ones.
func Assignors(assignors ...Assignor) Option {
	names := make([]string, len(assignors))
	for i, assignor := range assignors {
		names[i] = string(assignor)
	}
	return setting("partition.assignment.strategy", strings.Join(names, ","))
}

var balancers = map[Assignor]func() kgo.GroupBalancer{
	CooperativeSticky: kgo.CooperativeStickyBalancer, Sticky: kgo.StickyBalancer, Range: kgo.RangeBalancer, RoundRobin: kgo.RoundRobinBalancer,
}

// joining is how a consumer joins its group.
type joining struct {
	protocol       Protocol
	instanceID     string
	assignors      []Assignor
	remoteAssignor string
}

func (j *joining) parsers() map[string]parser {
	return map[string]parser{
		"group.protocol":                oneOf(&j.protocol, ClassicProtocol, ConsumerProtocol),
		"group.instance.id":             text(&j.instanceID),
		"group.remote.assignor":         oneOf(&j.remoteAssignor, "uniform", "range"),
		"partition.assignment.strategy": j.parseAssignors,
	}
}

// parseAssignors takes librdkafka's names and Java's classes.
func (j *joining) parseAssignors(value string) error {
	const java = "org.apache.kafka.clients.consumer."
	classes := map[string]string{
		java + "CooperativeStickyAssignor": string(CooperativeSticky), java + "StickyAssignor": string(Sticky),
		java + "RangeAssignor": string(Range), java + "RoundRobinAssignor": string(RoundRobin),
	}
	j.assignors = nil
	for name := range strings.SplitSeq(value, ",") {
		var assignor Assignor
		if err := synonyms(classes, oneOf(&assignor, CooperativeSticky, Sticky, Range, RoundRobin))(strings.TrimSpace(name)); err != nil {
			return err
		}
		if !slices.Contains(j.assignors, assignor) {
			j.assignors = append(j.assignors, assignor)
		}
	}
	return nil
}

func (j *joining) check() error {
	switch {
	case j.remoteAssignor != "" && j.protocol != ConsumerProtocol:
		return configError("group.remote.assignor needs group.protocol=consumer")
	case j.remoteAssignor == "range":
		j.assignors = []Assignor{Range}
	case j.remoteAssignor == "uniform":
		j.assignors = []Assignor{CooperativeSticky}
	case j.protocol == ConsumerProtocol && j.assignors[0] == RoundRobin:
		return configError("with group.protocol=consumer the broker assigns, and it has no roundrobin: remove partition.assignment.strategy")
	}
	return nil
}

func (j *joining) options() []kgo.Opt {
	var chosen []kgo.GroupBalancer
	for _, assignor := range j.assignors {
		chosen = append(chosen, balancers[assignor]())
	}
	options := []kgo.Opt{kgo.Balancers(chosen...)}
	if j.protocol == ConsumerProtocol {
		options = append(options, kgo.ServerSideBalancer())
	}
	if j.instanceID != "" {
		options = append(options, kgo.InstanceID(j.instanceID))
	}
	return options
}

// releaseInstance tells a KIP-848 group that a static member is away, so that its successor may join at once.
// Before v1.22.4 franz-go's own message lacks the instance id, for which brokers refuse it.
func (c *config) releaseInstance(client *kgo.Client) {
	if c.group == "" || c.joining.protocol != ConsumerProtocol || c.joining.instanceID == "" {
		return
	}
	const away = -2
	ctx, cancel := c.detach(context.Background())
	defer cancel()
	if client.LeaveGroupContext(ctx) == nil {
		return
	}
	req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	req.Group, req.InstanceID, req.MemberEpoch = c.group, &c.joining.instanceID, away
	req.MemberID, _ = client.GroupMetadata()
	_, _ = req.RequestWith(ctx, client) // failing that, the session times out
}
