package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
)

// The one feature that can change is the cluster's format. Version 1 can validate only, and version 2
// has no answer for each feature.

func serveUpdateFeatures(ctx context.Context, c *Call, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.UpdateFeaturesResponse)
	why := updateFeatures(ctx, c, req)
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); !why.failed() {
		for _, update := range req.FeatureUpdates {
			resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
		}
	}
	return resp
}

func updateFeatures(ctx context.Context, c *Call, req *kmsg.UpdateFeaturesRequest) problem {
	switch {
	case c.barrier(ctx) != nil:
		return noEtcd
	case !c.mayCluster(kmsg.ACLOperationAlter):
		return fail(kerr.ClusterAuthorizationFailed, "this needs ALTER on the cluster")
	case len(req.FeatureUpdates) != 1 || req.FeatureUpdates[0].Feature != format.Feature:
		return fail(kerr.InvalidUpdateVersion, "name one feature, %s: no other can change", format.Feature)
	}
	level, present := req.FeatureUpdates[0].MaxVersionLevel, c.Journal.Format()
	if level < int16(present) {
		return fail(kerr.InvalidUpdateVersion, "the cluster has format %d, and a format only rises", present)
	}
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	finalize := c.Journal.Finalize
	if req.ValidateOnly {
		finalize = c.Journal.CheckFinalize
	}
	err := finalize(ctx, format.Version(min(level, math.MaxUint8)))
	if !req.ValidateOnly {
		e := c.signed(audit.Event{Resource: "cluster", Name: auth.ClusterName, Detail: fmt.Sprintf("set %s=%d", format.Feature, level)})
		e.Outcome, e.Cause = audit.OutcomeOf(metadata.Outcome{Err: err})
		c.Guard.Audit.Record(e)
	}
	switch {
	case errors.Is(err, metadata.ErrOlderAgents):
		return fail(kerr.InvalidUpdateVersion, "%s", err)
	case err != nil:
		return problemOf(metadata.Outcome{Err: err})
	case !req.ValidateOnly && level > int16(present):
		c.Logger.Info("the cluster's format has been raised, and older builds can no longer join", "format", level, "by", c.caller.User)
	}
	return problem{}
}
