package sdk_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

// notes collects text from any goroutine: a log's lines, or the values that a handler saw.
type notes struct {
	mu    sync.Mutex
	lines []string
}

func (n *notes) add(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lines = append(n.lines, line)
}

func (n *notes) all() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.lines)
}

func (n *notes) Write(line []byte) (int, error) { n.add(string(line)); return len(line), nil }
func (n *notes) logger() sdk.Option             { return sdk.Logger(slog.New(slog.NewTextHandler(n, nil))) }
func (n *notes) has(text string) bool           { return strings.Contains(strings.Join(n.all(), "\n"), text) }

func (n *notes) handle(_ context.Context, r record) error { n.add(r.Value); return nil }

func sorted(values []string) []string { return slices.Sorted(slices.Values(values)) }

func (f *fixture) remake(topic string, partitions int32) {
	rig.Must(f, f.admin.DeleteTopic(f.ctx, topic))
	rig.Must(f, f.admin.CreateTopic(f.ctx, topic, partitions, nil))
}

// background runs a loop, and returns a function that waits for its result.
func background(loop func() error) func() error {
	outcome := make(chan error, 1)
	go func() { outcome <- loop() }()
	return sync.OnceValue(func() error { return <-outcome })
}

func TestCloseDoesNotCommitWhatTheProgramGaveUpOn(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 10)...)
	polling := f.member(sdk.MaxPollRecords(2), sdk.AutoCommitInterval(0))
	for failed := false; !failed; {
		records, err := polling.Poll(f.ctx)
		rig.Must(t, err)
		failed = slices.Contains(values(records), "2")
	}
	rig.Must(t, polling.Close())
	rig.Same(t, 2, f.committed())

	ranging := f.member(sdk.AutoCommitInterval(0))
	rig.Same(t, numbers(2, 6), f.take(ranging, 4))
	rig.Must(t, ranging.Close())
	rig.Same(t, 5, f.committed())

	careful := f.member()
	rig.Same(t, numbers(5, 7), f.take(careful, 2))
	rig.Must(t, careful.Commit(f.ctx))
	rig.Must(t, careful.Close()) // which must not take the commit back
	rig.Same(t, 7, f.committed())
}

// The group has read further in the first epoch than the broker says that epoch goes, as after Kafka's unclean election.
func TestAConsumerGoesOnAfterTheBrokerLostRecords(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 3)...)
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()))
	rig.Must(t, err)
	defer client.Close()
	var ahead kadm.Offsets
	ahead.AddOffset(f.topic, 0, 8, 0)
	rig.Must(t, kadm.NewClient(client).CommitAllOffsets(f.ctx, f.topic, ahead))

	var log notes
	c := f.member(log.logger(), sdk.AutoOffsetReset(sdk.ResetLatest))
	f.eventually("it has logged the loss", func() bool { rig.Same(t, nil, f.pollBriefly(c)); return log.has("read_to=8 going_on_at=3") })
	rig.Must(t, c.Close())
	rig.Same(t, 3, f.committed())
	f.fill("after")
	rig.Same(t, []string{"after"}, f.take(f.member(), 1))
}

func TestConsumersFollowATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]func(*fixture) []sdk.Option{
		"alone":   func(*fixture) []sdk.Option { return []sdk.Option{sdk.Group("")} },
		"classic": func(*fixture) []sdk.Option { return nil },
		"KIP-848": func(*fixture) []sdk.Option {
			return []sdk.Option{sdk.Settings(map[string]string{"group.protocol": "consumer"})}
		},
	} {
		for _, gap := range []time.Duration{0, 3 * time.Second} {
			t.Run(name+" after "+gap.String(), func(t *testing.T) {
				f := setup(t, 1)
				steady := *f
				steady.topic = f.newTopic(1, nil)
				// From the end, as by default: the new topic must be read from its start all the same.
				c := f.member(append(options(f), sdk.Topics(steady.topic), sdk.AutoOffsetReset(sdk.ResetLatest))...)
				f.eventually("it has its positions", func() bool { f.pollBriefly(c); lag, _ := c.Lag(f.ctx); return len(lag) == 2 })
				f.fill(numbers(0, 3)...)
				steady.fill("a")
				f.take(c, 4)

				rig.Must(t, f.admin.DeleteTopic(f.ctx, f.topic))
				for end := time.Now().Add(gap); time.Now().Before(end); {
					rig.Same(t, nil, f.pollBriefly(c))
				}
				rig.Must(t, f.admin.CreateTopic(f.ctx, f.topic, 2, nil))
				f.fill(numbers(10, 20)...)
				steady.fill("b")
				rig.Same(t, append(numbers(10, 20), "b"), sorted(f.take(c, 11)))
			})
		}
	}
}

func TestAProducerFollowsATopicThatIsMadeAgain(t *testing.T) {
	f := setup(t, 3)
	p := f.producer()
	_, err := p.Send(f.ctx, message{Topic: f.topic, Value: "old"})
	rig.Must(t, err)
	f.remake(f.topic, 1)
	for _, value := range numbers(0, 300) {
		p.SendAsync(f.ctx, message{Topic: f.topic, Key: "k", Value: value}, nil)
		time.Sleep(time.Millisecond) // so that sends go on while it finds out
	}
	rig.Must(t, p.Flush(f.ctx))
	rig.Same(t, numbers(0, 300), values(f.read(f.topic)))
}

func TestExactlyOnceFollowsTopicsThatAreMadeAgain(t *testing.T) {
	f := setup(t, 1)
	out := f.newTopic(1, nil)
	f.fill(numbers(0, 5)...)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	c, p := f.member(), f.producer(sdk.TransactionalID(f.topic))
	remade := false
	ended := background(func() error {
		defer cancel()
		return sdk.ExactlyOnce(ctx, c, p, copyTo(out, func(r record) {
			if r.Value == "5" && !remade { // its offset must not be committed for the new topic
				remade = true
				f.remake(f.topic, 1)
				f.fill(numbers(10, 18)...)
			}
		}))
	})
	f.eventually("it has committed", func() bool { return f.committed() == 5 })
	f.remake(out, 1)
	f.fill("5")
	f.eventually("the new topic is copied", func() bool {
		return ctx.Err() != nil || slices.Contains(values(f.read(out, sdk.Isolation(sdk.ReadCommitted))), "17")
	})
	cancel()
	rig.Must(t, ended())
	rig.Same(t, numbers(10, 18), f.settled(out))
}

func TestExactlyOnceCommitsASlowBatchInParts(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	for name, delay := range map[string]func(record) time.Duration{
		"all slow": func(record) time.Duration { return timeout / 6 },
		// Each fits a transaction, but the second begins too late in the first's.
		"one nearly too slow": func(r record) time.Duration {
			return map[string]time.Duration{"0": timeout * 3 / 10, "1": timeout * 13 / 20}[r.Value]
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, 1)
			f.fill(numbers(0, 10)...)
			out := f.newTopic(1, nil)
			p := f.producer(sdk.TransactionalID(f.topic), sdk.TransactionTimeout(timeout))
			rig.Must(t, sdk.ExactlyOnce(f.ctx, f.member(sdk.UntilEnd()), p, copyTo(out, func(r record) { time.Sleep(delay(r)) })))
			rig.Same(t, numbers(0, 10), f.settled(out))
		})
	}
}

func TestExactlyOnceNamesTheTimeOutThatOneRecordMisses(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 3)...)
	out := f.newTopic(1, nil)
	p := f.producer(sdk.TransactionalID(f.topic), sdk.TransactionTimeout(2*time.Second))
	err := sdk.ExactlyOnce(f.ctx, f.member(sdk.UntilEnd()), p, copyTo(out, func(r record) {
		if r.Value == "1" {
			rig.Must(t, p.Flush(f.ctx))
			f.settled(out) // waits until the transaction has been ended for it
		}
	}))
	rig.Same(t, true, errors.Is(err, sdk.ErrFenced))
	rig.Same(t, true, strings.Contains(err.Error(), "offset 1 of "+f.topic+"/0: this one record does not finish within transaction.timeout.ms (2s)"))
	rig.Same(t, []string{"0"}, f.settled(out))
}
