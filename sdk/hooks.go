package sdk

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Hooks passes hooks to franz-go, such as those of its plug-ins kprom and kotel. They see the values of
// a send's context, and what they put in a fetched record's context reaches the handler of a guarantee loop.
// A kprom.Metrics serves one client, so give each producer and consumer its own.
func Hooks(hooks ...kgo.Hook) Option {
	return direct(func(c *config) { c.hooks = slices.Concat(c.hooks, hooks) })
}

// contextOf is the context of a record's handler: it ends with ctx, and has the values of both.
func contextOf(ctx context.Context, record *kgo.Record) context.Context {
	if record.Context == nil {
		return ctx
	}
	return withValues{ctx, context.WithoutCancel(record.Context)}
}

type withValues struct {
	context.Context
	first context.Context
}

func (c withValues) Value(key any) any {
	if value := c.first.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
