package kafka

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// aclFilter selects ACLs for DescribeAcls and DeleteAcls. A nil text matches any.
type aclFilter kmsg.DeleteACLsRequestFilter

func (f aclFilter) check() problem {
	if f.ResourceType == 0 || f.ResourcePatternType == 0 || f.Operation == 0 || f.PermissionType == 0 {
		return fail(kerr.InvalidRequest, "the filter has an unknown resource type, pattern, operation or permission")
	}
	return problem{}
}

func (f aclFilter) matches(a state.ACL) bool {
	const anyValue = 1 // in each of the four enumerations
	number := func(wanted, have int8) bool { return wanted == anyValue || wanted == have }
	text := func(wanted *string, have string) bool { return wanted == nil || *wanted == have }
	if !number(int8(f.ResourceType), a.ResourceType) || !number(int8(f.Operation), a.Operation) || !number(int8(f.PermissionType), a.Permission) ||
		!text(f.Principal, a.Principal) || !text(f.Host, a.Host) {
		return false
	}
	switch {
	case f.ResourcePatternType != kmsg.ACLResourcePatternTypeMatch:
		return number(int8(f.ResourcePatternType), a.Pattern) && text(f.ResourceName, a.Resource)
	case f.ResourceName == nil:
		return true
	case a.Pattern == int8(kmsg.ACLResourcePatternTypePrefixed):
		return strings.HasPrefix(*f.ResourceName, a.Resource)
	}
	return a.Resource == *f.ResourceName || a.Resource == "*"
}

// storedHost writes an address as a connection's is written. ACLs and filters both pass through it.
func storedHost(host string) string {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String()
	}
	return host
}

func matchingACLs(c *Call, f aclFilter) (acls []state.ACL) {
	if f.Host != nil {
		f.Host = new(storedHost(*f.Host))
	}
	c.walk(func(s *state.State) {
		for a := range s.ACLs {
			if c.pause(); f.matches(a) {
				acls = append(acls, a)
			}
		}
	})
	slices.SortFunc(acls, state.ACL.Compare)
	return acls
}

// mayManage checks a request that needs an operation on the cluster, behind a barrier.
func (c *Call) mayManage(ctx context.Context, op kmsg.ACLOperation) problem {
	switch {
	case c.barrier(ctx) != nil:
		return noEtcd
	case !c.mayCluster(op):
		return fail(kerr.ClusterAuthorizationFailed, "this needs %s on the cluster", op)
	}
	return problem{}
}

func mayManageACLs(ctx context.Context, c *Call, op kmsg.ACLOperation) problem {
	if !c.Guard.ACLs {
		return fail(kerr.SecurityDisabled, "ACLs are off: start the agents with --sasl or --tls-client-ca, or with --acls=log to make them first")
	}
	return c.mayManage(ctx, op)
}
