package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/metadata/state"
)

// An entity must have every part that the filter names, and under Strict no other. To match any name takes in the default too.

type quotaFilter map[string]kmsg.DescribeClientQuotasRequestComponent

func serveDescribeClientQuotas(ctx context.Context, c *Call, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	filter, why := quotaFilterOf(req.Components)
	if forbidden := c.mayManage(ctx, opDescribeConfigs); forbidden.failed() {
		why = forbidden
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); why.failed() {
		return resp
	}
	found := map[state.QuotaEntity]map[string]string{}
	c.walk(func(s *state.State) {
		for entity, quotas := range s.Quotas {
			if c.pause(); filter.matches(entity, req.Strict) {
				found[entity] = quotas
			}
		}
	})
	for _, entity := range slices.SortedFunc(maps.Keys(found), state.QuotaEntity.Compare) {
		var out kmsg.DescribeClientQuotasResponseEntry
		for _, name := range quota.Parts {
			if part := quota.Part(&entity, name); part.Name != "" {
				out.Entity = append(out.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: name, Name: &part.Name})
			} else if part.Given {
				out.Entity = append(out.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: name})
			}
		}
		for _, name := range slices.Sorted(maps.Keys(found[entity])) {
			out.Values = append(out.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: name, Value: quota.Parse(found[entity][name])})
		}
		resp.Entries = append(resp.Entries, out)
	}
	return resp
}

func quotaFilterOf(components []kmsg.DescribeClientQuotasRequestComponent) (quotaFilter, problem) {
	filter := quotaFilter{}
	for _, part := range components {
		switch _, twice := filter[part.EntityType]; {
		case part.EntityType == "" || twice:
			return nil, fail(kerr.InvalidRequest, "each part of the filter needs a type of its own")
		case !slices.Contains(quota.Parts, part.EntityType):
			return nil, fail(kerr.UnsupportedVersion, "quotas are by user, client-id or ip, and not by %.100q", part.EntityType)
		case part.MatchType < kmsg.QuotasMatchTypeExact || part.MatchType > kmsg.QuotasMatchTypeAny || (part.MatchType == kmsg.QuotasMatchTypeExact) != (part.Match != nil):
			return nil, fail(kerr.InvalidRequest, "match a name exactly, or else the default or any name without giving one")
		case part.EntityType == quota.IPPart && part.Match != nil:
			part.Match = new(storedHost(*part.Match))
		}
		filter[part.EntityType] = part
	}
	if _, byIP := filter[quota.IPPart]; byIP && len(filter) > 1 {
		return nil, fail(kerr.InvalidRequest, "no quota is for an ip together with a user or a client id: filter by one or the other")
	}
	return filter, problem{}
}

func (f quotaFilter) matches(entity state.QuotaEntity, strict bool) bool {
	return !slices.ContainsFunc(quota.Parts, func(name string) bool {
		have := quota.Part(&entity, name)
		switch wanted, named := f[name]; {
		case !named:
			return strict && have.Given
		case wanted.MatchType == kmsg.QuotasMatchTypeExact:
			return have.Name == "" || have.Name != *wanted.Match
		case wanted.MatchType == kmsg.QuotasMatchTypeDefault:
			return !have.Given || have.Name != ""
		}
		return !have.Given
	})
}

func quotasCost(_ *Call, s *state.State) int64 { return int64(recordBytes * len(s.Quotas)) }
