package fetch

import (
	"context"

	"github.com/millrace/millrace/agent/internal/metrics"
)

// onBehalf is a load's context: it lasts as long as the reader, and is charged to whoever began it.
type onBehalf struct {
	context.Context
	of context.Context
}

func (c onBehalf) Value(key any) any { return c.of.Value(key) }

func (r *Reader) onBehalfOf(ctx context.Context) context.Context {
	return onBehalf{r.ctx, context.WithoutCancel(ctx)}
}

type topicKey struct{}

// forTopic has the GETs that a context causes counted towards a topic's cost.
func forTopic(ctx context.Context, topic uint32) context.Context {
	return context.WithValue(ctx, topicKey{}, topic)
}

// Get reads from the bucket, when fewer than maxConcurrentGets others do.
func (r source) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	done, err := r.gets.Take(ctx, 1)
	if err != nil {
		return nil, context.Cause(ctx)
	}
	defer done()
	r.Metrics.CacheMisses.Inc()
	if topic, known := ctx.Value(topicKey{}).(uint32); known {
		r.Metrics.Topics.Add(topic, metrics.Usage{Gets: 1})
	}
	return r.Bucket.Get(ctx, name, offset, length)
}
