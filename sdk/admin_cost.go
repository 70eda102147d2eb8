package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/costtag"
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
	return a.usage(ctx, costtag.ByTopic)
}

// UsageByPrefix is UsageByTopic with one part for all names that are the same up to their first '.', '_' or '-'.
func (a *Admin) UsageByPrefix(ctx context.Context) (Usage, error) {
	return a.usage(ctx, costtag.ByPrefix)
}

func (a *Admin) usage(ctx context.Context, by string) (usage Usage, err error) {
	const op = "describe the cluster's usage"
	cluster, err := a.Cluster(ctx)
	if err != nil {
		return usage, err
	}
	req := kmsg.NewPtrDescribeLogDirsRequest()
	req.Topics = []kmsg.DescribeLogDirsRequestTopic{}
	req.UnknownTags.Set(costtag.Tag, []byte(by))
	answer, err := a.client.Broker(int(cluster.Controller)).RetriableRequest(ctx, req)
	if err != nil {
		return usage, wrap(op, err)
	}
	resp := answer.(*kmsg.DescribeLogDirsResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return usage, wrap(op, err)
	}
	bill := costtag.In(&resp.UnknownTags)
	if bill == nil {
		return usage, wrap(op, fmt.Errorf("%w: broker %d is not Millrace, or is an older build", errors.ErrUnsupported, cluster.Controller))
	}
	return usage, wrap(op, json.Unmarshal(bill, &usage))
}
