//go:build faults

package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	partitionsPerTopic = 3
	// tick is the mean pause between a producer's bursts.
	tick = 500 * time.Millisecond
	// The clients' own time-outs must leave them room to recover within RecoveryLimit.
	sessionTimeout     = 6 * time.Second
	transactionTimeout = 7 * time.Second
	callTimeout        = 10 * time.Second
)

// dialect is a generation of the protocol.
type dialect struct {
	name    string
	options []kgo.Opt
}

// dialects returns transaction version 1 with classic groups, and version 2 with those of KIP-848.
func dialects() []dialect {
	return []dialect{
		{"old", []kgo.Opt{kgo.MaxVersions(kversion.V2_8_0()), kgo.Balancers(kgo.RangeBalancer())}},
		{"new", []kgo.Opt{kgo.ServerSideBalancer()}},
	}
}

func clientOptions(ctx context.Context, addrs []string, more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.WithContext(ctx), kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(500 * time.Millisecond), kgo.RequestTimeoutOverhead(3 * time.Second), kgo.ProduceRequestTimeout(3 * time.Second),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*100*time.Millisecond, time.Second) }),
		kgo.FetchMaxWait(time.Second), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.SessionTimeout(sessionTimeout), kgo.RebalanceTimeout(sessionTimeout), kgo.HeartbeatInterval(time.Second),
		kgo.TransactionTimeout(transactionTimeout),
	}, more...)
}

// connect returns a client, and a function that drops it without a word to the brokers.
func connect(addrs []string, options ...kgo.Opt) (*kgo.Client, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	client, err := kgo.NewClient(clientOptions(ctx, addrs, options...)...)
	if err != nil {
		panic(err) // only options that contradict each other
	}
	return client, func() { cancel(); client.CloseAllowingRebalance() }
}

func readCommitted() kgo.Opt { return kgo.FetchIsolationLevel(kgo.ReadCommitted()) }

func partitionsOf(topics ...string) (partitions []Partition) {
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		for i := range int32(partitionsPerTopic) {
			partitions = append(partitions, Partition{topic, i})
		}
	}
	return partitions
}

// rest waits for about d, and reports false if ctx has ended.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d/2 + rand.N(d)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
