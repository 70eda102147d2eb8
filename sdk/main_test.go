package sdk_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/sdk/millracetest"
	"github.com/millrace/millrace/test/rig"
)

var broker *millracetest.Broker

type (
	producer = sdk.Producer[string, string]
	consumer = sdk.Consumer[string, string]
	message  = sdk.Message[string, string]
	record   = sdk.Record[string, string]
	tx       = sdk.Tx[string, string]
)

func TestMain(m *testing.M) {
	// The tests mostly wait for time-outs, so more can run at once than there are cores.
	err := flag.Set("test.parallel", "16")
	if err == nil {
		broker, err = millracetest.New()
	}
	if err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := broker.Close(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// fixture is one test's topic on the shared broker. Its name also serves as group and transactional id.
type fixture struct {
	testing.TB
	ctx   context.Context
	admin *sdk.Admin
	topic string
}

func setup(t *testing.T, partitions int32) *fixture {
	t.Parallel()
	return setupSerial(t, partitions)
}

func setupSerial(t testing.TB, partitions int32) *fixture {
	ctx := rig.Patiently(t)
	admin, err := sdk.NewAdmin(sdk.Brokers(broker.Addr()))
	rig.Must(t, err)
	t.Cleanup(admin.Close)
	f := &fixture{TB: t, ctx: ctx, admin: admin}
	f.topic = f.newTopic(partitions, nil)
	return f
}

func (f *fixture) newTopic(partitions int32, config map[string]string) string {
	name := "t" + rand.Text()
	rig.Must(f, f.admin.CreateTopic(f.ctx, name, partitions, config))
	return name
}

func (f *fixture) tp(partition int32) sdk.TopicPartition {
	return sdk.TopicPartition{Topic: f.topic, Partition: partition}
}

func (f *fixture) producer(options ...sdk.Option) *producer {
	p, err := sdk.NewProducer(sdk.String(), sdk.String(), append([]sdk.Option{sdk.Brokers(broker.Addr())}, options...)...)
	rig.Must(f, err)
	f.Cleanup(func() { _ = p.Shutdown(f.ctx) })
	return p
}

func (f *fixture) consumer(options ...sdk.Option) *consumer {
	c, err := sdk.NewConsumer(sdk.String(), sdk.String(), append([]sdk.Option{sdk.Brokers(broker.Addr())}, options...)...)
	rig.Must(f, err)
	f.Cleanup(func() { _ = c.Close() })
	return c
}

// member is a consumer in the test's group that notices rebalances quickly.
func (f *fixture) member(options ...sdk.Option) *consumer {
	return f.consumer(append([]sdk.Option{
		sdk.Topics(f.topic), sdk.Group(f.topic), sdk.AutoOffsetReset(sdk.ResetEarliest), sdk.HeartbeatInterval(100 * time.Millisecond),
	}, options...)...)
}

// fill writes the values round-robin.
func (f *fixture) fill(values ...string) {
	p := f.producer()
	for _, value := range values {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: value}, nil)
	}
	rig.Must(f, p.Close())
}

// drain reads a consumer made with UntilEnd.
func (f *fixture) drain(c *consumer) (records []record) {
	f.Helper()
	for r, err := range c.Records(f.ctx) {
		rig.Must(f, err)
		records = append(records, r)
	}
	rig.Must(f, f.ctx.Err())
	return records
}

func (f *fixture) read(topic string, options ...sdk.Option) []record {
	f.Helper()
	return f.drain(f.consumer(append(options, sdk.Topics(topic), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())...))
}

// take reads exactly n values.
func (f *fixture) take(c *consumer, n int) (got []string) {
	f.Helper()
	for r, err := range c.Records(f.ctx) {
		rig.Must(f, err)
		if got = append(got, r.Value); len(got) == n {
			return got
		}
	}
	f.Fatalf("got only %q, want %d values", got, n)
	return nil
}

// pollBriefly lets a consumer take part in its group, and returns what it got meanwhile.
func (f *fixture) pollBriefly(c *consumer) []string {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
	defer cancel()
	records, err := c.Poll(ctx)
	if !errors.Is(err, context.DeadlineExceeded) {
		rig.Must(f, err)
	}
	return values(records)
}

// committed returns the group's offset in partition 0, or -1.
func (f *fixture) committed() int64 {
	f.Helper()
	plan, err := f.admin.PlanReset(f.ctx, f.topic, sdk.Earliest(), f.topic)
	rig.Must(f, err)
	return plan[0].From
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for !done() {
		select {
		case <-f.ctx.Done():
			f.Fatalf("gave up waiting until %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func values(records []record) (all []string) {
	for _, r := range records {
		all = append(all, r.Value)
	}
	return all
}

// numbers returns "from" up to and excluding "to".
func numbers(from, to int) (all []string) {
	for i := from; i < to; i++ {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

// is checks that err matches exactly these of the two questions, besides the causes given.
func is(t testing.TB, err error, targets ...error) {
	t.Helper()
	wanted := map[error]bool{sdk.ErrRetriable: false, sdk.ErrMaybeWritten: false}
	for _, target := range targets {
		wanted[target] = true
	}
	for target, want := range wanted {
		if errors.Is(err, target) != want {
			t.Fatalf("errors.Is(%v, %q) is %t", err, target, !want)
		}
	}
}
