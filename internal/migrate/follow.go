package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/internal/wait"
)

// follower brings something other than records up to date, once.
type follower struct {
	subject  string
	interval time.Duration
	step     func(context.Context) error
}

// followers returns those that are wanted. With last, every group offset is taken anew, and only if no transaction holds it.
func (m *Migration) followers(copies func() []*topic, last bool) []follower {
	all := []follower{
		{Groups, roundInterval, func(ctx context.Context) error { return m.followGroups(ctx, copies(), last) }},
		{ACLs, 5 * time.Second, m.followACLs},
		{Quotas, 5 * time.Second, m.followQuotas},
	}
	if m.registries != nil {
		all = append(all, follower{"schemas", 5 * time.Second, m.registries.follow})
	}
	return slices.DeleteFunc(all, func(f follower) bool { return slices.Contains(m.Without, f.subject) })
}

// follow runs the followers side by side, until ctx ends.
func (m *Migration) follow(ctx context.Context, copies func() []*topic) {
	followers := m.followers(copies, false)
	parallel.Each(len(followers), len(followers), func(_, i int) {
		for f, failures := followers[i], 0; ; {
			began := time.Now()
			err := f.step(ctx)
			if failures++; err == nil {
				failures = 0
			}
			if err == nil || lasting(err) || time.Duration(failures)*f.interval > complainAfter {
				m.report(f.title(), err)
			}
			if !wait.For(ctx, max(f.interval, restShare*time.Since(began))) {
				return
			}
		}
	})
}

// title cannot be taken for a topic's name.
func (f follower) title() string { return "the " + f.subject }

// followToEnd runs each follower until it is through, and returns the troubles of those that are not.
func (m *Migration) followToEnd(ctx context.Context, copies []*topic, last bool) map[string]error {
	troubles := map[string]error{}
	for _, f := range m.followers(func() []*topic { return copies }, last) {
		if err := persist(ctx, f.step); err != nil {
			troubles[f.title()] = err
		}
	}
	return troubles
}

// persist tries again while there is a trouble that may pass.
func persist(ctx context.Context, try func(context.Context) error) (err error) {
	for range retries {
		if err = try(ctx); err == nil || lasting(err) || !wait.For(ctx, retryPause) {
			break
		}
	}
	return err
}
