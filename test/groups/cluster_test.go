package groups

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

const topic = "orders"

func connect(tb testing.TB, opts ...kgo.Opt) (*kgo.Client, context.Context) {
	tb.Helper()
	client, err := kgo.NewClient(append(opts, kgo.MetadataMinAge(100*time.Millisecond))...)
	rig.Must(tb, err)
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Patience)
	tb.Cleanup(client.Close)
	tb.Cleanup(cancel)
	return client, ctx
}

// withTopic creates the topic, and returns a client whose records name their partitions.
func withTopic(tb testing.TB, partitions int32, brokers ...string) (*kgo.Client, context.Context) {
	tb.Helper()
	client, ctx := connect(tb, kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	_, err := kadm.NewClient(client).CreateTopic(ctx, partitions, 1, nil, topic)
	rig.Must(tb, err)
	return client, ctx
}
