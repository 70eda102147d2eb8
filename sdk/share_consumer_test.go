package sdk_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func (f *fixture) worker(options ...sdk.Option) *sdk.ShareConsumer[string, int] {
	rig.Must(f, f.admin.AlterGroupConfig(f.ctx, f.topic, map[string]string{"share.auto.offset.reset": "earliest"}))
	c, err := sdk.NewShareConsumer(sdk.String(), sdk.JSON[int](), append(options, sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.Group(f.topic))...)
	rig.Must(f, err)
	f.Cleanup(func() { _ = c.Close() })
	return c
}

// deliveries polls once, and checks what it is given as "value#count".
func (f *fixture) deliveries(c *sdk.ShareConsumer[string, int], want ...string) []sdk.Delivery[string, int] {
	f.Helper()
	deliveries, err := c.Poll(f.ctx)
	rig.Must(f, err)
	var got []string
	for _, d := range deliveries {
		got = append(got, fmt.Sprint(d.Value, "#", d.Count))
	}
	rig.Same(f, want, got)
	return deliveries
}

func TestAShareConsumerSettlesOnlyWhatItWasDoneWith(t *testing.T) {
	f := setup(t, 1)
	f.fill("0", "1", "2", "3", "4")
	c := f.worker(sdk.MaxPollRecords(4), sdk.Acquire(sdk.RecordLimit))
	first := f.deliveries(c, "0#1", "1#1", "2#1", "3#1")
	first[0].Accept()
	first[1].Release()
	first[2].Reject()
	first[3].Renew()
	rig.Must(t, c.Commit(f.ctx))
	f.deliveries(c, "1#2", "4#1") // which accepts 3
	rig.Must(t, c.Close())
	_, err := c.Poll(f.ctx)
	is(t, err, sdk.ErrClosed)

	group, err := f.admin.DescribeGroup(f.ctx, f.topic)
	rig.Must(t, err)
	rig.Same(t, "share", group.Type)
	rig.Same(t, []sdk.PartitionLag{{TopicPartition: f.tp(0), Committed: 1, End: 5, Lag: 2}}, group.Offsets)
	plan, err := f.admin.PlanReset(f.ctx, f.topic, sdk.AtOffset(3))
	rig.Must(t, err)
	rig.Must(t, f.admin.ApplyReset(f.ctx, f.topic, plan))

	c = f.worker(sdk.Acquire(sdk.RecordLimit), sdk.Settings(map[string]string{"share.acknowledgement.mode": "explicit"}))
	f.deliveries(c, "3#1", "4#1")[0].Accept()
	f.deliveries(c, "4#2")
}

func TestAShareConsumerReleasesWhatItCannotDecode(t *testing.T) {
	f := setup(t, 1)
	f.fill("0", "one", "2")
	c := f.worker(sdk.Acquire(sdk.RecordLimit))
	f.deliveries(c, "0#1")
	_, err := c.Poll(f.ctx)
	if undecoded, ok := errors.AsType[*sdk.DecodeError](err); !ok || string(undecoded.Record.Value) != "one" {
		t.Fatalf("got %v", err)
	}
	f.deliveries(c, "2#1")
	_, err = c.Poll(f.ctx)
	is(t, err, sdk.ErrSerialization)
}

func TestAShareConsumerLearnsOfALockThatRanOut(t *testing.T) {
	f := setup(t, 1)
	f.fill("0")
	rig.Must(t, f.admin.AlterGroupConfig(f.ctx, f.topic, map[string]string{"share.record.lock.duration.ms": "1000"}))
	slow := f.worker(sdk.Acquire(sdk.RecordLimit))
	held := f.deliveries(slow, "0#1")
	f.deliveries(f.worker(sdk.Acquire(sdk.RecordLimit)), "0#2")
	held[0].Accept()
	is(t, slow.Commit(f.ctx), sdk.ErrRebalanced, sdk.ErrRetriable)
}

func TestAShareConsumerRefusesWhatOnlyItsGroupCanSet(t *testing.T) {
	for _, option := range []sdk.Option{sdk.Group(""), sdk.StartAt(sdk.Earliest()), sdk.Isolation(sdk.ReadCommitted), sdk.UntilEnd()} {
		_, err := sdk.NewShareConsumer(sdk.String(), sdk.String(), sdk.Topics("t"), sdk.Group("g"), option)
		is(t, err, sdk.ErrConfig)
	}
}
