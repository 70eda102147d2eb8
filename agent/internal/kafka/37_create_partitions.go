package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

func serveCreatePartitions(ctx context.Context, c *Call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	resp.Topics = make([]kmsg.CreatePartitionsResponseTopic, len(req.Topics))
	twice := repeated(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	current := c.barrier(ctx) == nil
	var ch changes
	c.Journal.View(func(s *state.State) {
		for i, t := range req.Topics {
			topic := c.viewTopic(s, topicRef{name: t.Topic}, opAlter)
			command := &state.GrowTopic{Topic: topic.number, Partitions: t.Count}
			why := refused(command.Check(s))
			switch growth := admin.CheckGrowth(topic.partitions, t.Count); {
			case twice[t.Topic]:
				why = fail(kerr.InvalidRequest, "the request names this topic more than once")
			case !current:
				why = noEtcd
			case topic.code != 0:
				why = explained(topic.code)
			case growth != nil:
				why = invalid(growth)
			case len(t.Assignment) > 0 && len(t.Assignment) != int(t.Count-topic.partitions):
				why = fail(kerr.InvalidReplicaAssignment, "the assignment must have one entry for each new partition")
			case len(t.Assignment) > 0 && !why.failed():
				var replicas [][]int32
				for _, a := range t.Assignment {
					replicas = append(replicas, a.Replicas)
				}
				why = checkReplicas(replicas)
			}
			if !why.failed() && !req.ValidateOnly {
				why = c.chargeMutations(t.Count - topic.partitions)
			}
			out := &resp.Topics[i]
			out.Topic, out.ErrorCode, out.ErrorMessage = t.Topic, why.code, why.message
			if !why.failed() && !req.ValidateOnly {
				ch.add(command, func(o metadata.Outcome) { out.ErrorCode, out.ErrorMessage = problemOf(o).fields() })
			}
		}
	})
	c.commit(ctx, ch)
	return resp
}
