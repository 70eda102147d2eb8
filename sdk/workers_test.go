package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

// fillKeyed writes the values from:to, whose keys are their remainders by keys.
func (f *fixture) fillKeyed(from, to, keys int) {
	p := f.producer()
	for i := from; i < to; i++ {
		p.SendAsync(f.ctx, message{Topic: f.topic, Key: strconv.Itoa(i % keys), Value: strconv.Itoa(i)}, nil)
	}
	rig.Must(f, p.Close())
}

// overlap makes its first n callers wait for each other, and finds two calls at once in one lane, or too many.
type overlap struct {
	n       int
	mu      sync.Mutex
	arrived int
	full    chan struct{}
	busy    map[string]bool
	last    map[string]int64
}

func newOverlap(n int) *overlap {
	return &overlap{n: n, full: make(chan struct{}), busy: map[string]bool{}, last: map[string]int64{}}
}

func (o *overlap) visit(ctx context.Context, lane string, offset int64) error {
	o.mu.Lock()
	last, seen := o.last[lane]
	if o.busy[lane] || len(o.busy) == o.n || seen && offset <= last {
		defer o.mu.Unlock()
		return fmt.Errorf("offset %d in lane %s comes after %d, beside %v", offset, lane, last, o.busy)
	}
	o.busy[lane], o.last[lane] = true, offset
	if o.arrived++; o.arrived == o.n {
		close(o.full)
	}
	o.mu.Unlock()
	select {
	case <-o.full:
	case <-ctx.Done():
		return errors.New("too few calls ran at once")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.busy, lane)
	return nil
}

// loops runs a handler under each guarantee that needs no database.
var loops = map[string]func(*fixture, *consumer, sdk.Handler[string, string]) error{
	"AtLeastOnce": func(f *fixture, c *consumer, handle sdk.Handler[string, string]) error {
		return c.AtLeastOnce(f.ctx, handle)
	},
	"AtMostOnce": func(f *fixture, c *consumer, handle sdk.Handler[string, string]) error {
		return c.AtMostOnce(f.ctx, handle)
	},
	"AtLeastOnceBatch": func(f *fixture, c *consumer, handle sdk.Handler[string, string]) error {
		return c.AtLeastOnceBatch(f.ctx, func(ctx context.Context, records []record) error {
			for _, r := range records {
				if err := handle(ctx, r); err != nil {
					return err
				}
			}
			return nil
		})
	},
	"ExactlyOnce": func(f *fixture, c *consumer, handle sdk.Handler[string, string]) error {
		return sdk.ExactlyOnce(f.ctx, c, f.producer(sdk.TransactionalID(f.topic)), func(ctx context.Context, r record, _ *tx) error { return handle(ctx, r) })
	},
}

func TestWorkersRunAtOnceAndKeepOrder(t *testing.T) {
	t.Parallel()
	for name, loop := range loops {
		for order, partitions := range map[sdk.Ordering]int32{sdk.ByKey: 1, sdk.ByPartition: 3} {
			t.Run(fmt.Sprint(name, order), func(t *testing.T) {
				f := setup(t, partitions)
				f.fillKeyed(0, 300, 20)
				var seen notes
				calls := newOverlap(3)
				rig.Must(t, loop(f, f.member(sdk.Workers(3, order), sdk.MaxPollRecords(40), sdk.UntilEnd()), func(ctx context.Context, r record) error {
					seen.add(r.Value)
					return calls.visit(ctx, map[sdk.Ordering]string{sdk.ByKey: r.Key, sdk.ByPartition: fmt.Sprint(r.Partition)}[order], r.Offset)
				}))

				rig.Same(t, sorted(numbers(0, 300)), sorted(seen.all()))
				group, err := f.admin.DescribeGroup(f.ctx, f.topic)
				rig.Must(t, err)
				rig.Same(t, 0, group.Lag)
			})
		}
	}
}

func TestAnUnfinishedRecordHoldsBackCommitsAndFetches(t *testing.T) {
	f := setup(t, 1)
	f.fillKeyed(0, 2000, 2000)
	var seen notes
	var decoded atomic.Int32
	c, err := sdk.NewConsumer(sdk.String(), counting{sdk.String(), &decoded}, sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.Group(f.topic),
		sdk.StartAt(sdk.Earliest()), sdk.UntilEnd(), sdk.Workers(4, sdk.ByKey), sdk.MaxPollRecords(20), sdk.FetchMaxBytes(50_000), sdk.AutoCommitInterval(0))
	rig.Must(t, err)
	defer c.Close()
	release := make(chan struct{})
	ended := background(func() error {
		return c.AtLeastOnce(f.ctx, func(ctx context.Context, r record) error {
			if r.Offset == 5 {
				<-release
			}
			return seen.handle(ctx, r)
		})
	})
	f.eventually("the others have gone ahead", func() bool { return len(seen.all()) >= 24 && f.committed() == 5 })
	rig.Must(t, c.Commit(f.ctx))
	rig.Same(t, 5, f.committed())
	rig.Same(t, 24, len(seen.all()))
	rig.Same(t, true, decoded.Load() < 150)
	close(release)
	rig.Must(t, ended())
	rig.Same(t, 2000, f.committed())
}

type counting struct {
	sdk.Serializer[string]
	n *atomic.Int32
}

func (c counting) Deserialize(topic string, data []byte) (string, error) {
	c.n.Add(1)
	return c.Serializer.Deserialize(topic, data)
}

func TestAWorkersErrorOrPanicLeavesItsRecordNextInLine(t *testing.T) {
	f := setup(t, 1)
	f.fillKeyed(0, 100, 4)
	c := f.member(sdk.Workers(4, sdk.ByKey), sdk.UntilEnd())
	var seen notes
	failAt := func(value string, fail func() error) error {
		return c.AtLeastOnce(f.ctx, func(ctx context.Context, r record) error {
			if r.Value == value {
				return fail()
			}
			return seen.handle(ctx, r)
		})
	}
	is(t, failAt("10", func() error { return errBoom }), errBoom)
	rig.Same(t, 10, f.committed())
	rig.Same(t, false, slices.Contains(seen.all(), "14")) // it has the same key
	func() {
		defer func() { is(t, recover().(error), errBoom) }()
		_ = failAt("50", func() error { panic(errBoom) })
	}()
	rig.Must(t, c.Commit(f.ctx))
	rig.Same(t, 50, f.committed())
	rig.Must(t, failAt("", nil))
	rig.Same(t, sorted(numbers(0, 100)), slices.Compact(sorted(seen.all())))

	_, err := c.Poll(f.ctx)
	is(t, err, sdk.ErrConfig)
}

func TestWorkersHeedPauseAndSeek(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 50)...)
	var seen notes
	c := f.member(sdk.Workers(2, sdk.ByPartition), sdk.AutoCommitInterval(0))
	c.Pause(f.tp(0))
	ended := background(func() error { return c.AtLeastOnce(f.ctx, seen.handle) })
	f.eventually("it has begun", func() bool { return f.committed() == 0 })
	rig.Same(t, nil, seen.all())
	rig.Must(t, c.Seek(f.ctx, sdk.AtOffset(40)))
	c.Resume(f.tp(0))
	f.eventually("it is through", func() bool { return f.committed() == 50 })
	rig.Must(t, c.Seek(f.ctx, sdk.AtOffset(48)))
	f.eventually("it has gone back", func() bool { return len(seen.all()) == 12 })
	c.Stop()
	rig.Must(t, ended())
	rig.Same(t, append(numbers(40, 50), "48", "49"), seen.all())
}

func TestStopFinishesWhatIsInHandAndCancelDoesNot(t *testing.T) {
	t.Parallel()
	for name, loop := range loops {
		for _, workers := range []int{1, 4} {
			t.Run(fmt.Sprint(name, workers), func(t *testing.T) {
				f := setup(t, 1)
				f.fillKeyed(0, 200, 7)
				var seen notes
				c := f.member(sdk.Workers(workers, sdk.ByKey), sdk.MaxPollRecords(20))
				rig.Must(t, loop(f, c, func(ctx context.Context, r record) error {
					if r.Offset == 30 {
						c.Stop()
					}
					return errors.Join(ctx.Err(), seen.handle(ctx, r))
				}))

				n := len(seen.all())
				rig.Same(t, sorted(numbers(0, n)), sorted(seen.all()))
				rig.Same(t, int64(n), f.committed())
				group, err := f.admin.DescribeGroup(f.ctx, f.topic)
				rig.Must(t, err)
				rig.Same(t, 0, len(group.Members))

				f.fillKeyed(200, 201, 7)
				hasty := *f
				var cancel func()
				hasty.ctx, cancel = context.WithCancel(f.ctx)
				defer cancel()
				rig.Must(t, loop(&hasty, f.member(sdk.Workers(workers, sdk.ByKey)), func(ctx context.Context, _ record) error {
					cancel()
					<-ctx.Done()
					return ctx.Err()
				}))

				if name != "AtMostOnce" {
					rig.Same(t, int64(n), f.committed())
				}
			})
		}
	}
}

func TestARebalanceDoesNotWaitForAllThatWasFetched(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{1, 4} {
		t.Run(fmt.Sprint(workers), func(t *testing.T) {
			f := setup(t, 2)
			f.fill(numbers(0, 600)...)
			var seen notes
			var shared atomic.Bool
			slow := f.member(sdk.Workers(workers, sdk.ByPartition))
			quick := f.member(sdk.OnAssigned(func([]sdk.TopicPartition) { shared.Store(true) }))
			slowEnded := background(func() error {
				return slow.AtLeastOnce(f.ctx, func(ctx context.Context, r record) error {
					if !shared.Load() {
						time.Sleep(time.Second / 2) // at this rate one poll's records outlast the test's patience
					}
					return seen.handle(ctx, r)
				})
			})
			f.eventually("it has begun", func() bool { return len(seen.all()) > 0 })
			quickEnded := background(func() error { return quick.AtLeastOnce(f.ctx, seen.handle) })
			f.eventually("all is handled", func() bool { return len(seen.all()) >= 600 })
			slow.Stop()
			quick.Stop()
			rig.Must(t, errors.Join(slowEnded(), quickEnded()))
			rig.Same(t, sorted(numbers(0, 600)), sorted(seen.all()))
		})
	}
}

func TestWorkThatOutlastsARevocationIsCancelled(t *testing.T) {
	f := setup(t, 1)
	f.fill("stuck")
	var events notes
	options := []sdk.Option{sdk.Assignors(sdk.Range), sdk.MaxPollInterval(4 * time.Second)} // eager, so that it must give all up
	c := f.member(append(options, sdk.Workers(2, sdk.ByKey), sdk.OnRevoked(func([]sdk.TopicPartition) { events.add("revoked") }))...)
	ended := background(func() error {
		return c.AtLeastOnce(f.ctx, func(ctx context.Context, _ record) error {
			events.add("begun")
			<-ctx.Done()
			events.add("cancelled")
			return ctx.Err()
		})
	})
	f.eventually("it has begun", func() bool { return events.has("begun") })
	other := f.member(append(options, sdk.AutoCommit(false))...)
	f.eventually("it has let go", func() bool { f.pollBriefly(other); return events.has("revoked") })
	rig.Same(t, []string{"begun", "cancelled", "revoked"}, events.all()[:3])
	rig.Same(t, 0, f.committed())
	rig.Must(t, c.Close())
	rig.Must(t, ended())
}

// Members come, and go in every way, while records flow. A record may come again, but never before its key's previous one.
func TestWorkersUnderRandomKillsAndRebalances(t *testing.T) {
	t.Parallel()
	const keys, rounds, perRound = 40, 8, 400
	for seed, joining := range []sdk.Option{sdk.Assignors(sdk.CooperativeSticky), sdk.Assignors(sdk.Range), sdk.GroupProtocol(sdk.ConsumerProtocol)} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := setup(t, 4)
			random := rand.New(rand.NewPCG(uint64(seed), 18))
			var mu sync.Mutex
			finished, failedOnce := map[int]bool{}, map[int]bool{}
			count := func() int { mu.Lock(); defer mu.Unlock(); return len(finished) }

			join := func(slot int) (leave func(how int)) {
				wire, process := &tap{}, new(atomic.Bool)
				ctx, cancel := context.WithCancel(f.ctx)
				// Slot 0 is static, so that its successor need not wait out the session of a killed member.
				c := f.member(joining, wire.option(), sdk.InstanceID([]string{"static", "", ""}[slot]), sdk.Workers(1+random.IntN(16), sdk.ByKey),
					sdk.MaxPollRecords(10+random.IntN(90)), sdk.AutoCommitInterval(20*time.Millisecond), sdk.RequestTimeout(5*time.Second),
					sdk.RetryHandler(sdk.RetryPolicy{Attempts: 2, Backoff: time.Millisecond}))
				ended := background(func() error {
					return c.AtLeastOnce(ctx, func(ctx context.Context, r record) error {
						n, _ := strconv.Atoi(r.Value)
						time.Sleep(time.Duration(n*7919%5) * time.Millisecond)
						mu.Lock()
						defer mu.Unlock()
						switch {
						case process.Load() || ctx.Err() != nil:
							return context.Canceled
						case n%37 == 0 && !failedOnce[n]:
							failedOnce[n] = true
							return errBoom
						case n >= keys && !finished[n-keys]:
							t.Errorf("%d came before %d", n, n-keys)
						}
						finished[n] = true
						return nil
					})
				})
				// Its last commit may meet a rebalance, and another member then handles those records again.
				check := func(err error) {
					if !errors.Is(err, sdk.ErrRebalanced) {
						rig.Must(t, err)
					}
				}
				return func(how int) {
					defer cancel()
					switch how {
					case 0:
						c.Stop()
					case 1:
						cancel()
					case 2:
						check(c.Close())
					case 3:
						wire.dead.Store(true)
						process.Store(true)
						cancel()
						go c.Close() // it can only wait for time-outs
						return
					}
					check(ended())
					check(c.Close())
				}
			}

			members := []func(int){join(0), join(1), join(2)}
			for round := range rounds {
				f.fillKeyed(round*perRound, (round+1)*perRound, keys)
				partWay := round*perRound + random.IntN(perRound/2)
				f.eventually("work is under way", func() bool { return count() > partWay })
				slot, how := random.IntN(len(members)), random.IntN(3)
				// Under KIP-848 a static member cannot be replaced before its 45 s are over.
				if round%2 == 1 && seed != 2 {
					slot, how = 0, 3
				}
				members[slot](how)
				members[slot] = join(slot)
			}
			f.eventually("nothing is skipped", func() bool { return count() == rounds*perRound })
			for _, leave := range members {
				leave(0)
			}
		})
	}
}

func TestBadLoopOptions(t *testing.T) {
	for want, option := range map[string]sdk.Option{
		"from 1 to":         sdk.Workers(0, sdk.ByKey),
		"Attempts":          sdk.RetryHandler(sdk.RetryPolicy{Backoff: time.Second}),
		"name of a topic":   sdk.DeadLetters(""),
		"go round for ever": sdk.DeadLetters("t"),
	} {
		_, err := sdk.NewConsumer(sdk.String(), sdk.String(), sdk.Topics("t"), option)
		is(t, err, sdk.ErrConfig)
		rig.Same(t, true, strings.Contains(err.Error(), want))
	}
}
