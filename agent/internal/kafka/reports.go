package kafka

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/health"
	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata/state"
)

// lagPatience is how long a report waits for the records that make lag in time exact.
const lagPatience = 3 * time.Second

// serveReport answers one of package report's questions. With an error code, the field holds the reason.
func serveReport(ctx context.Context, c *Call, req *kmsg.DescribeLogDirsRequest, question []byte) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	var q report.Question
	_ = json.Unmarshal(question, &q) // what is not one is about nothing that is known
	answer, why := c.report(ctx, q)
	encoded, _ := json.Marshal(answer) // its numbers are finite
	if resp.ErrorCode = why.code; why.failed() {
		encoded = []byte(*why.message)
	}
	resp.UnknownTags = tagged.Report.Mark(encoded)
	return resp
}

func (c *Call) report(ctx context.Context, q report.Question) (answer any, why problem) {
	if q.About == report.OfHealth {
		return c.Health.Check(ctx, health.Viewer{Cluster: c.seesCluster(), Topic: c.seesTopic, Group: c.seesGroup}), why
	}
	if c.barrier(ctx) != nil {
		return nil, noEtcd
	}
	switch q.About {
	case report.UsageByTopic, report.UsageByPrefix:
		if !c.mayCluster(opDescribe) {
			return nil, fail(kerr.ClusterAuthorizationFailed, "this needs DESCRIBE on the cluster")
		}
		bill, err := c.Meter.Split(ctx, q.About == report.UsageByPrefix, c.seesTopic)
		if err != nil {
			return nil, noEtcd
		}
		return bill, why
	case report.OfLag:
		return c.reportLag(ctx, q.Name), why
	case report.OfSizes:
		return c.reportSizes(q.Name), why
	case report.OfTables:
		if q.Name != "" {
			return c.Tables.Describe(q.Name, c.seesTopic), why
		}
		return c.Tables.List(func(_, topic string) bool { return c.seesTopic(topic) }), why
	case report.OfUndo:
		return c.reportUndo(q.Name), why
	}
	return nil, fail(kerr.InvalidRequest, "this agent has no such report: upgrade it")
}

func (c *Call) reportLag(ctx context.Context, only string) []report.GroupLag {
	var groups []*lag.Group
	c.walk(func(s *state.State) {
		for name := range s.Groups {
			if c.pause(); (only == "" || name == only) && c.seesGroup(name) {
				groups = append(groups, c.Lag.Look(s, name, c.seesTopic, c.pause))
			}
		}
	})
	c.Lag.Refine(ctx, lagPatience, groups...)
	lags := make([]report.GroupLag, len(groups))
	for i, g := range groups {
		if lags[i] = g.GroupLag; only != "" {
			for _, id := range slices.SortedFunc(maps.Keys(g.Progress), state.PartitionID.Compare) {
				lags[i].Partitions = append(lags[i].Partitions, report.PartitionLag{Topic: g.Progress[id].Topic, Partition: id.Index, Delay: c.Lag.In(g, id)})
			}
		}
	}
	return lags
}

func (c *Call) reportSizes(only string) (sizes []report.TopicSize) {
	c.walk(func(s *state.State) {
		if t := s.TopicNamed(only); t != nil && c.seesTopic(only) {
			size := report.TopicSize{Name: only, Size: admin.TopicSize(t, c.pause)}
			for _, p := range t.Partitions {
				size.Partitions = append(size.Partitions, admin.PartitionSize(p))
				c.pause()
			}
			sizes = append(sizes, size)
		}
		for _, t := range s.Topics {
			if c.pause(); only == "" && c.seesTopic(t.Name) {
				sizes = append(sizes, report.TopicSize{Name: t.Name, Size: admin.TopicSize(t, c.pause)})
			}
		}
	})
	return sizes
}

func (c *Call) reportUndo(only string) (r report.Restorable) {
	c.walk(func(s *state.State) {
		r = admin.Restorable(s, func(topic string) bool { return (only == "" || topic == only) && c.seesTopic(topic) }, c.pause)
		if t := s.TopicNamed(only); t != nil && c.seesTopic(only) {
			r.Dropped = admin.Dropped(t, c.pause)
		}
	})
	return r
}

// reportCost is for the largest that a question can ask for.
func reportCost(c *Call, s *state.State, question []byte) int {
	var q report.Question
	_ = json.Unmarshal(question, &q)
	cost := allTopicsCost(c, s) + topicBytes*len(s.Deleted) + 2*recordBytes*len(s.Tables)
	if t := s.TopicNamed(q.Name); t != nil {
		cost += rowBytes * len(t.Partitions)
	}
	for name, g := range s.Groups {
		if c.pause(); q.About == report.OfLag && (q.Name == "" || name == q.Name) {
			cost += recordBytes + len(name) + rowBytes*(len(g.Offsets)+s.QueueCount(name))
		}
	}
	return cost
}
