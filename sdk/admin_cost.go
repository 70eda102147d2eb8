package sdk

import (
	"context"

	"github.com/millrace/millrace/internal/report"
)

// Usage is what a Millrace cluster would be billed for in a month at its present rate.
type Usage struct {
	// Seconds is the shortest time over which an agent has measured its rates.
	Seconds float64 `json:"seconds"`
	// Missing has the ids of the agents that did not answer, and whose requests are not counted.
	Missing []int32 `json:"missing"`
	// Parts add up to the whole. A name in brackets is no topic's.
	Parts []UsagePart `json:"parts"`
}

// UsagePart is the share of one topic, or of all with one prefix.
type UsagePart struct {
	Name        string  `json:"name"`
	StoredBytes float64 `json:"stored_bytes"`
	// Puts counts lists too.
	Puts float64 `json:"puts"`
	Gets float64 `json:"gets"`
	// EtcdBytes is the traffic of quick topics between etcd's zones.
	EtcdBytes float64 `json:"etcd_bytes"`
}

// UsageByTopic says which topics make the bill. It needs DESCRIBE on the cluster, and names only topics that the user may describe.
func (a *Admin) UsageByTopic(ctx context.Context) (Usage, error) {
	return a.usage(ctx, report.UsageByTopic)
}

// UsageByPrefix is UsageByTopic with one part for all names that are the same up to their first '.', '_' or '-'.
func (a *Admin) UsageByPrefix(ctx context.Context) (Usage, error) {
	return a.usage(ctx, report.UsageByPrefix)
}

func (a *Admin) usage(ctx context.Context, by report.Subject) (usage Usage, err error) {
	err = a.cfg.retry(ctx, func() error {
		return wrap("describe the cluster's usage", report.Ask(ctx, a.client, report.Question{About: by}, &usage))
	})
	return usage, err
}
