package kafka

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// maxACLTextBytes caps an ACL's resource name and its principal.
const maxACLTextBytes = 1024

var guardedResources = []kmsg.ACLResourceType{kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeCluster, kmsg.ACLResourceTypeTransactionalId}

func serveCreateACLs(ctx context.Context, c *Call, req *kmsg.CreateACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateACLsResponse)
	resp.Results = make([]kmsg.CreateACLsResponseResult, len(req.Creations))
	forbidden := mayManageACLs(ctx, c, opAlter)
	var ch changes
	for i, creation := range req.Creations {
		out := &resp.Results[i]
		acl, why := checkACL(creation)
		if forbidden.failed() {
			why = forbidden
		}
		if out.ErrorCode, out.ErrorMessage = why.fields(); !why.failed() {
			ch.add(&state.CreateACL{ACL: acl}, func(o metadata.Outcome) { out.ErrorCode, out.ErrorMessage = problemOf(o).fields() })
		}
	}
	c.commit(ctx, ch)
	return resp
}

// checkACL refuses an ACL that could never match: a DENY like that would give a false sense of safety.
func checkACL(a kmsg.CreateACLsRequestCreation) (state.ACL, problem) {
	var why string
	_, hostErr := netip.ParseAddr(a.Host)
	switch {
	case !slices.Contains(guardedResources, a.ResourceType):
		why = "the resource must be a topic, a group, a transactional id or the cluster"
	case a.ResourcePatternType != kmsg.ACLResourcePatternTypeLiteral && a.ResourcePatternType != kmsg.ACLResourcePatternTypePrefixed:
		why = "the pattern must be literal or prefixed"
	case a.Operation < kmsg.ACLOperationAll || a.PermissionType < kmsg.ACLPermissionTypeDeny:
		why = "name one operation, and either allow or deny"
	case a.ResourceName == "" || len(a.ResourceName) > maxACLTextBytes || len(a.Principal) > maxACLTextBytes:
		why = "the resource name and the principal must have 1 to 1024 bytes"
	case a.ResourceType == kmsg.ACLResourceTypeCluster && a.ResourceName != auth.ClusterName:
		why = "the cluster's name is " + auth.ClusterName
	case !strings.HasPrefix(a.Principal, "User:"):
		why = "write the principal as User:NAME"
	case a.Host != "*" && hostErr != nil:
		why = "the host must be an IP address, or *"
	default:
		return state.ACL{
			ResourceType: int8(a.ResourceType), Pattern: int8(a.ResourcePatternType), Resource: a.ResourceName,
			Principal: a.Principal, Host: storedHost(a.Host), Operation: int8(a.Operation), Permission: int8(a.PermissionType),
		}, problem{}
	}
	return state.ACL{}, fail(kerr.InvalidRequest, "%s", why)
}
