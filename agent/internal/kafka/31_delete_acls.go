package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

func serveDeleteACLs(ctx context.Context, c *Call, req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteACLsResponse)
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	forbidden := mayManageACLs(ctx, c, opAlter)
	for i, filter := range req.Filters {
		out, why := &resp.Results[i], forbidden
		if !why.failed() {
			why = aclFilter(filter).check()
		}
		if out.ErrorCode, out.ErrorMessage = why.fields(); why.failed() {
			continue
		}
		// Each filter is committed before the next is matched, so the answer is no larger than the ACLs.
		var ch changes
		for _, a := range matchingACLs(c, aclFilter(filter)) {
			ch.add(&state.DeleteACL{ACL: a}, func(o metadata.Outcome) {
				match := kmsg.DeleteACLsResponseResultMatchingACL{
					ResourceType: kmsg.ACLResourceType(a.ResourceType), ResourceName: a.Resource, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
					Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
				}
				match.ErrorCode, match.ErrorMessage = problemOf(o).fields()
				out.MatchingACLs = append(out.MatchingACLs, match)
			})
		}
		c.commit(ctx, ch)
	}
	return resp
}
