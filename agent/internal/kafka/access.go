package kafka

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
)

// The operations that ACLs name.
const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
)

// access says what a caller may do. It takes no lock, so it may be asked while the state is being viewed.
type access struct {
	caller auth.Caller
	// rules are the ACLs as of the request's arrival, or of its last barrier.
	rules *auth.Rules
}

func (a access) mayTopic(op kmsg.ACLOperation, topic string) bool {
	return a.rules.Allows(a.caller, op, kmsg.ACLResourceTypeTopic, topic)
}

func (a access) mayGroup(op kmsg.ACLOperation, group string) bool {
	return a.rules.Allows(a.caller, op, kmsg.ACLResourceTypeGroup, group)
}

func (a access) mayTransaction(op kmsg.ACLOperation, id string) bool {
	return a.rules.Allows(a.caller, op, kmsg.ACLResourceTypeTransactionalId, id)
}

func (a access) mayCluster(op kmsg.ACLOperation) bool {
	return a.rules.Allows(a.caller, op, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}

// authorizedOperations fills the response field of that name, which is the lowest int32 unless asked for.
func (a access) authorizedOperations(asked bool, kind kmsg.ACLResourceType, name string) int32 {
	if !asked {
		return math.MinInt32
	}
	return a.rules.Operations(a.caller, kind, name)
}

func (a access) clusterOperations(asked bool) int32 {
	if asked && !a.mayCluster(opDescribe) {
		return 0
	}
	return a.authorizedOperations(asked, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}
