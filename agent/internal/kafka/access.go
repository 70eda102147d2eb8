package kafka

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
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

// maxDenials bounds those of one request that are told apart in the audit trail.
const maxDenials = 64

// access says what a caller may do. It takes no lock, so it may be asked while the state is being viewed.
// The methods that begin with "may" are for what the caller has asked for, and note a denial.
type access struct {
	caller auth.Caller
	// rules are the ACLs as of the request's arrival, or of its last barrier.
	rules   *auth.Rules
	denials []audit.Event
	// listsTopics is set once the topics at hand are those of a list that we made.
	listsTopics bool
}

func (a *access) may(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	if a.rules.Grants(a.caller, op, kind, name) {
		return true
	}
	allowed := a.allows(op, kind, name)
	if !a.listsTopics || kind != kmsg.ACLResourceTypeTopic {
		a.noteDenial(auth.Denial(a.caller, "", op, kind, name, allowed))
	}
	return allowed
}

func (a *access) noteDenial(e audit.Event) {
	if len(a.denials) >= maxDenials {
		e.Name, e.Cause = "", "and more in the same request"
	}
	if !slices.Contains(a.denials, e) {
		a.denials = append(a.denials, e)
	}
}

// allows is for what an answer leaves out without a word. Any goroutine may ask.
func (a *access) allows(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	return a.rules.Allows(a.caller, op, kind, name)
}

func (a *access) seesTopic(topic string) bool {
	return a.allows(opDescribe, kmsg.ACLResourceTypeTopic, topic)
}

func (a *access) seesGroup(group string) bool {
	return a.allows(opDescribe, kmsg.ACLResourceTypeGroup, group)
}

func (a *access) seesCluster() bool {
	return a.allows(opDescribe, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}

func (a *access) mayTopic(op kmsg.ACLOperation, topic string) bool {
	return a.may(op, kmsg.ACLResourceTypeTopic, topic)
}

// mayTopicOrAll is for an operation that an ACL on the cluster grants for every topic.
func (a *access) mayTopicOrAll(op kmsg.ACLOperation, topic string) bool {
	return a.rules.Grants(a.caller, op, kmsg.ACLResourceTypeCluster, auth.ClusterName) || a.mayTopic(op, topic)
}

func (a *access) mayGroup(op kmsg.ACLOperation, group string) bool {
	return a.may(op, kmsg.ACLResourceTypeGroup, group)
}

func (a *access) mayTransaction(op kmsg.ACLOperation, id string) bool {
	return a.may(op, kmsg.ACLResourceTypeTransactionalId, id)
}

func (a *access) mayCluster(op kmsg.ACLOperation) bool {
	return a.may(op, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}

// guardsAuditTopic reports whether the operation would change the audit topic, which nobody may, and notes the denial.
func (a *access) guardsAuditTopic(op kmsg.ACLOperation, topic string) bool {
	if topic != audit.TopicName || op == opRead || op == opDescribe || op == opDescribeConfigs {
		return false
	}
	e := auth.Denial(a.caller, "", op, kmsg.ACLResourceTypeTopic, topic, false)
	e.Cause = "only agents change the audit topic"
	a.noteDenial(e)
	return true
}

// authorizedOperations fills the response field of that name, which is the lowest int32 unless asked for.
func (a *access) authorizedOperations(asked bool, kind kmsg.ACLResourceType, name string) int32 {
	if !asked {
		return math.MinInt32
	}
	return a.rules.Operations(a.caller, kind, name)
}

func (a *access) clusterOperations(asked bool) int32 {
	if asked && !a.seesCluster() {
		return 0
	}
	return a.authorizedOperations(asked, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}
