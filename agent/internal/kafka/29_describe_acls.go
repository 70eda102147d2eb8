package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Version 0 knows only literal patterns, which is what its filter then asks for.

func serveDescribeACLs(ctx context.Context, c *Call, req *kmsg.DescribeACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeACLsResponse)
	filter := aclFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	why := mayManageACLs(ctx, c, opDescribe)
	if !why.failed() {
		why = filter.check()
	}
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); why.failed() {
		return resp
	}
	var last state.ACL
	for _, a := range matchingACLs(c, filter) {
		if a.ResourceType != last.ResourceType || a.Resource != last.Resource || a.Pattern != last.Pattern {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: kmsg.ACLResourceType(a.ResourceType), ResourceName: a.Resource, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
			})
		}
		resource := &resp.Resources[len(resp.Resources)-1]
		resource.ACLs = append(resource.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
		})
		last = a
	}
	return resp
}
