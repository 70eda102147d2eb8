package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// A null name is the default. An entity's changes are made together or not at all. It is served in format 1 too,
// so that a tool shows why it is refused there.

func serveAlterClientQuotas(ctx context.Context, c *Call, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterClientQuotasResponse)
	resp.Entries = make([]kmsg.AlterClientQuotasResponseEntry, len(req.Entries))
	forbidden := c.mayManage(ctx, opAlterConfigs)
	if !forbidden.failed() {
		forbidden = problemOf(metadata.Outcome{Err: c.Journal.Format().Allows("a quota", format.V2)})
	}
	named := map[state.QuotaEntity]bool{}
	var ch changes
	for i, entry := range req.Entries {
		out := &resp.Entries[i]
		for _, part := range entry.Entity {
			out.Entity = append(out.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		command, why := planQuotas(entry)
		switch {
		case forbidden.failed():
			why = forbidden
		case why.failed():
		case named[command.Entity]:
			why = fail(kerr.InvalidRequest, "the request names this entity more than once")
		default:
			named[command.Entity] = true
		}
		if out.ErrorCode, out.ErrorMessage = why.fields(); !why.failed() && !req.ValidateOnly {
			ch.add(command, func(o metadata.Outcome) { out.ErrorCode, out.ErrorMessage = problemOf(o).fields() })
		}
	}
	c.commit(ctx, ch)
	return resp
}

func planQuotas(entry kmsg.AlterClientQuotasRequestEntry) (*state.AlterQuotas, problem) {
	command := &state.AlterQuotas{Set: map[string]string{}}
	entity := &command.Entity
	for _, asked := range entry.Entity {
		part := quota.Part(entity, asked.Type)
		if part == nil || part.Given || asked.Name != nil && *asked.Name == "" {
			return nil, fail(kerr.InvalidRequest, "an entity has the parts user, client-id and ip, each at most once, and none with an empty name")
		}
		*part = state.QuotaName{Given: true, Name: valueOf(asked.Name)}
	}
	entity.IP.Name = storedHost(entity.IP.Name)
	if err := quota.CheckEntity(*entity); err != nil {
		return nil, invalid(err)
	}
	if len(repeated(entry.Ops, func(op kmsg.AlterClientQuotasRequestEntryOp) string { return op.Key })) > 0 {
		return nil, fail(kerr.InvalidRequest, "the request names a quota more than once")
	}
	for _, op := range entry.Ops {
		err := quota.CheckName(*entity, op.Key)
		switch {
		case op.Remove && err != nil: // it is not there, as on Kafka
			continue
		case op.Remove:
			command.Delete = append(command.Delete, op.Key)
		case err == nil:
			command.Set[op.Key], err = quota.Format(op.Key, op.Value)
		}
		if err != nil {
			return nil, invalid(err)
		}
	}
	return command, problem{}
}
