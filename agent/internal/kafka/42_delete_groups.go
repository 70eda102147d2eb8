package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Only a group without members can be deleted. Its offsets go with it.
func serveDeleteGroups(ctx context.Context, c *Call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteGroupsResponse)
	var ch changes
	for i, id := range distinct(req.Groups) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.checkGroup(opDelete, id)})
		if resp.Groups[i].ErrorCode == 0 {
			ch.add(&state.DeleteGroup{Group: id}, func(outcome metadata.Outcome) { resp.Groups[i].ErrorCode = coordinatorCode(outcome, true) })
		}
	}
	c.commit(ctx, ch)
	return resp
}
