package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Version 4 asks for many keys at once. A coordinator is its slot's holder, whatever the client's zone. If that has
// no listener for the client, any other agent will do for a transaction, and a group must wait.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

func serveFindCoordinator(_ context.Context, c *Call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
	if req.Version < 4 {
		found := coordinator(c, req.CoordinatorType, req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = found.ErrorCode, found.ErrorMessage, found.NodeID, found.Host, found.Port
	}
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, coordinator(c, req.CoordinatorType, key))
	}
	return resp
}

func coordinator(c *Call, kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	slot := state.SlotOf(key)
	holder, actual := c.rosterFor(c.Client.Listener).Holder(slot), c.Slots.Roster().Holder(slot)
	switch {
	case kind == groupCoordinator && !c.mayGroup(opDescribe, key):
		found.ErrorCode = kerr.GroupAuthorizationFailed.Code
	case kind == transactionCoordinator && !c.mayTransaction(opDescribe, key):
		found.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
	case kind != groupCoordinator && kind != transactionCoordinator:
		found.ErrorCode, found.ErrorMessage = fail(kerr.InvalidRequest, "only groups and transactions have coordinators here").fields()
	case holder == nil || !c.Journal.Healthy():
		found.ErrorCode = kerr.CoordinatorNotAvailable.Code
	case kind == groupCoordinator && (actual == nil || actual.NodeID != holder.NodeID):
		found.ErrorCode, found.ErrorMessage = fail(kerr.CoordinatorNotAvailable, "the group's agent has no listener with this client's security.protocol yet").fields()
	default:
		found.NodeID = holder.NodeID
		found.Host, found.Port, _ = c.endpoint(holder)
	}
	return found
}
