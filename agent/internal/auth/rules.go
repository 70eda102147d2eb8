package auth

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// ClusterName is the name of the one cluster resource.
	ClusterName = "kafka-cluster"
	// Anonymous is the user of a connection to a listener without authentication.
	Anonymous = "ANONYMOUS"

	wildcard = "*"
)

// Rules is the ACLs at one moment, indexed by resource. The nil Rules allows everything.
type Rules struct {
	version    uint64
	logOnly    bool
	superusers []string
	byResource map[resource][]state.ACL
	// prefixLengths holds those that any prefixed ACL has, ascending.
	prefixLengths []int
}

type resource struct {
	kind     kmsg.ACLResourceType
	prefixed bool
	name     string
}

// Rules returns the current rules. They may be used while the state is being viewed; this may not.
func (g *Guard) Rules() *Rules {
	if !g.ACLs {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	var acls []state.ACL
	var version uint64
	var stale bool
	g.Journal.View(func(s *state.State) {
		if version, stale = s.AccessVersion, g.rules == nil || g.rules.version != s.AccessVersion; stale {
			acls = s.AllACLs()
		}
	})
	if stale {
		g.rules = NewRules(acls, g.Superusers)
		g.rules.version, g.rules.logOnly = version, g.LogOnly
	}
	return g.rules
}

// NewRules indexes ACLs.
func NewRules(acls []state.ACL, superusers []string) *Rules {
	r := &Rules{superusers: superusers, byResource: map[resource][]state.ACL{}}
	for _, acl := range acls {
		at := resource{kmsg.ACLResourceType(acl.ResourceType), acl.Pattern == int8(kmsg.ACLResourcePatternTypePrefixed), acl.Resource}
		r.byResource[at] = append(r.byResource[at], acl)
		if at.prefixed {
			r.prefixLengths = append(r.prefixLengths, len(at.name))
		}
	}
	slices.Sort(r.prefixLengths)
	r.prefixLengths = slices.Compact(r.prefixLengths)
	return r
}

// Allows reports whether the operation is let through. It leaves no trace, so it is for what a list shows: see Guard.Permit.
func (r *Rules) Allows(c Caller, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	return r == nil || r.logOnly || r.Grants(c, op, kind, name)
}

// Grants reports whether some ACL allows the operation and none denies it, whether or not they are enforced.
func (r *Rules) Grants(c Caller, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	if r == nil || slices.Contains(r.superusers, c.User) {
		return true
	}
	var allowed, denied bool
	weigh := func(at resource) {
		for _, acl := range r.byResource[at] {
			allowed, denied = allowed || grants(acl, c, op), denied || forbids(acl, c, op)
		}
	}
	weigh(resource{kind, false, name})
	weigh(resource{kind, false, wildcard})
	for _, length := range r.prefixLengths {
		if length > len(name) {
			break
		}
		weigh(resource{kind, true, name[:length]})
	}
	return allowed && !denied
}

// GrantsAny reports whether the operation is granted on some resource of a kind.
func (r *Rules) GrantsAny(c Caller, op kmsg.ACLOperation, kind kmsg.ACLResourceType) bool {
	if r == nil || slices.Contains(r.superusers, c.User) {
		return true
	}
	for at := range r.byResource {
		name := at.name
		if at.prefixed {
			name += "\x00" // stands for the names that only the prefix covers
		}
		if at.kind == kind && r.Grants(c, op, kind, name) {
			return true
		}
	}
	return false
}

func concerns(acl state.ACL, c Caller) bool {
	return (acl.Principal == "User:"+c.User || acl.Principal == "User:*") && (acl.Host == c.Host || acl.Host == wildcard)
}

func forbids(acl state.ACL, c Caller, op kmsg.ACLOperation) bool {
	named := kmsg.ACLOperation(acl.Operation)
	return acl.Permission == int8(kmsg.ACLPermissionTypeDeny) && (named == op || named == kmsg.ACLOperationAll) && concerns(acl, c)
}

func grants(acl state.ACL, c Caller, op kmsg.ACLOperation) bool {
	if acl.Permission != int8(kmsg.ACLPermissionTypeAllow) || !concerns(acl, c) {
		return false
	}
	switch named := kmsg.ACLOperation(acl.Operation); named {
	case op, kmsg.ACLOperationAll:
		return true
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return op == kmsg.ACLOperationDescribe
	case kmsg.ACLOperationAlterConfigs:
		return op == kmsg.ACLOperationDescribeConfigs
	}
	return false
}

var operationsOn = map[kmsg.ACLResourceType][]kmsg.ACLOperation{
	kmsg.ACLResourceTypeTopic: {kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs},
	kmsg.ACLResourceTypeGroup: {kmsg.ACLOperationRead, kmsg.ACLOperationDelete, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs},
	kmsg.ACLResourceTypeCluster: {kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite},
}

// Operations returns what the caller may do to a resource, as the bits of Kafka's "authorized operations".
func (r *Rules) Operations(c Caller, kind kmsg.ACLResourceType, name string) (bits int32) {
	for _, op := range operationsOn[kind] {
		if r.Allows(c, op, kind, name) {
			bits |= 1 << op
		}
	}
	return bits
}
