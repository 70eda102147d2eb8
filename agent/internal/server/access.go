package server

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

// These take no lock, so they may be called while the state is being viewed.

func (c *conn) mayTopic(op kmsg.ACLOperation, topic string) bool {
	return c.rules.Allows(c.caller, op, kmsg.ACLResourceTypeTopic, topic)
}

func (c *conn) mayGroup(op kmsg.ACLOperation, group string) bool {
	return c.rules.Allows(c.caller, op, kmsg.ACLResourceTypeGroup, group)
}

func (c *conn) mayTransaction(op kmsg.ACLOperation, id string) bool {
	return c.rules.Allows(c.caller, op, kmsg.ACLResourceTypeTransactionalId, id)
}

func (c *conn) mayCluster(op kmsg.ACLOperation) bool {
	return c.rules.Allows(c.caller, op, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}

// authorizedOperations fills the response field of that name, which is the lowest int32 unless asked for.
func (c *conn) authorizedOperations(asked bool, kind kmsg.ACLResourceType, name string) int32 {
	if !asked {
		return math.MinInt32
	}
	return c.rules.Operations(c.caller, kind, name)
}

func (c *conn) clusterOperations(asked bool) int32 {
	if asked && !c.mayCluster(opDescribe) {
		return 0
	}
	return c.authorizedOperations(asked, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}
