package kafka

import (
	"context"
	"iter"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Tools ask every broker and add the answers up, so an agent answers for its own slots. Version 1 filters
// by how long a transaction has been open, and version 2 by a pattern that the whole id must match.

var transactionStates = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}

func serveListTransactions(ctx context.Context, c *Call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListTransactionsResponse)
	source := valueOf(req.TransactionalIDPattern)
	var pattern *regexp.Regexp
	if source != "" {
		if len(source) <= maxTransactionalIDBytes {
			pattern, _ = regexp.Compile("^(?:" + source + ")$")
		}
		if pattern == nil {
			resp.ErrorCode = kerr.InvalidRegularExpression.Code
			return resp
		}
	}
	if c.barrier(ctx) != nil {
		resp.ErrorCode = kerr.CoordinatorNotAvailable.Code
		return resp
	}
	states := map[string]bool{}
	for _, name := range req.StateFilters {
		if states[name] = true; !slices.Contains(transactionStates, name) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
	}
	slices.Sort(req.ProducerIDFilters)
	startedBy := c.Journal.Now().UnixMilli() - req.DurationFilterMillis
	// Growing so long a list would hold the state for as long.
	var count int
	c.walk(func(s *state.State) {
		for range transactionsToList(s, req) {
			count++
			c.pause()
		}
	})
	found := make([]kmsg.ListTransactionsResponseTransactionState, 0, count+count/64)
	c.walk(func(s *state.State) {
		for id, t := range transactionsToList(s, req) {
			_, named := slices.BinarySearch(req.ProducerIDFilters, t.Producer.ID)
			if (named || len(req.ProducerIDFilters) == 0) && (len(states) == 0 || states[transactionState(t)]) &&
				(req.DurationFilterMillis < 0 || t.Open.StartedMs < startedBy) {
				found = append(found, kmsg.ListTransactionsResponseTransactionState{TransactionalID: id, ProducerID: t.Producer.ID, TransactionState: transactionState(t)})
			}
			c.pause()
		}
	})
	resp.TransactionStates = slices.DeleteFunc(found, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		id := t.TransactionalID
		return !c.owns(state.SlotOf(id)) || !c.allows(opDescribe, kmsg.ACLResourceTypeTransactionalId, id) || pattern != nil && !pattern.MatchString(id)
	})
	return resp
}

// transactionsToList passes over those that have ended if no filter could let them through.
func transactionsToList(s *state.State, req *kmsg.ListTransactionsRequest) iter.Seq2[string, *state.Transaction] {
	if req.DurationFilterMillis >= 0 || slices.Equal(req.StateFilters, []string{"Ongoing"}) {
		return s.OpenTransactions()
	}
	return maps.All(s.Transactions)
}
