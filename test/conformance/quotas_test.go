package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

type quotaOp = kmsg.AlterClientQuotasRequestEntryOp

// quotaEntry reads an entity such as "user=a client-id", where a part without a name is the default.
func quotaEntry(entity string, ops ...quotaOp) (entry kmsg.AlterClientQuotasRequestEntry) {
	for part := range strings.FieldsSeq(entity) {
		kind, name, named := strings.Cut(part, "=")
		if entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind}); named {
			entry.Entity[len(entry.Entity)-1].Name = &name
		}
	}
	entry.Ops = ops
	return entry
}

func (c conn) alterQuotas(validateOnly bool, entry kmsg.AlterClientQuotasRequestEntry) int16 {
	request := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}, ValidateOnly: validateOnly}
	return call[*kmsg.AlterClientQuotasResponse](c, request).Entries[0].ErrorCode
}

// quotaFilter reads a filter such as "user=a client-id ip*": a name, the default, and any.
func quotaFilter(filter string, strict bool) *kmsg.DescribeClientQuotasRequest {
	request := &kmsg.DescribeClientQuotasRequest{Strict: strict}
	for _, part := range quotaEntry(filter).Entity {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: strings.TrimSuffix(part.Type, "*"), Match: part.Name}
		if component.EntityType != part.Type {
			component.MatchType = kmsg.QuotasMatchTypeAny
		} else if part.Name == nil {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		}
		request.Components = append(request.Components, component)
	}
	return request
}

func TestQuotasAreAlteredAndDescribed(t *testing.T) {
	c := start(t)
	finds := func(filter string, strict bool, want ...string) {
		t.Helper()
		rig.Eventually(t, filter, func() error {
			var got []string
			for _, entry := range call[*kmsg.DescribeClientQuotasResponse](c, quotaFilter(filter, strict)).Entries {
				var values []string
				for _, v := range entry.Values {
					values = append(values, fmt.Sprint(v.Key[:1], v.Value))
				}
				slices.Sort(values)
				got = append(got, strings.Join(values, " "))
			}
			slices.Sort(got)
			return rig.Differs(want, got)
		})
	}
	rate := func(value float64) quotaOp { return quotaOp{Key: "producer_byte_rate", Value: value} }
	for _, entry := range []kmsg.AlterClientQuotasRequestEntry{
		quotaEntry("user=quota-ada", rate(1), quotaOp{Key: "request_percentage", Value: 2.5}), quotaEntry("user=quota-ada client-id=quota-app", rate(2)),
		quotaEntry("user=quota-ada client-id", rate(3)), quotaEntry("client-id=quota-app", rate(4)),
		quotaEntry("ip=192.0.2.1", quotaOp{Key: "connection_creation_rate", Value: 5}),
	} {
		c.expect("set", c.alterQuotas(false, entry), nil)
	}
	c.expect("validate", c.alterQuotas(true, quotaEntry("user=quota-ada", rate(9))), nil)
	finds("ip=192.0.2.1", true, "c5")
	finds("user=quota-ada", false, "p1 r2.5", "p2", "p3")
	finds("user=quota-ada", true, "p1 r2.5")
	finds("user=quota-ada client-id", true, "p3")
	finds("user=quota-ada client-id*", true, "p2", "p3")
	finds("client-id=quota-app", false, "p2", "p4")

	c.expect("delete", c.alterQuotas(false, quotaEntry("user=quota-ada", quotaOp{Key: "producer_byte_rate", Remove: true})), nil)
	c.expect("delete the last", c.alterQuotas(false, quotaEntry("client-id=quota-app", quotaOp{Key: "producer_byte_rate", Remove: true})), nil)
	c.expect("delete what is not set", c.alterQuotas(false, quotaEntry("user=quota-bob", quotaOp{Key: "producer_byte_rate", Remove: true})), nil)
	finds("user=quota-ada", true, "r2.5")
	finds("client-id=quota-app", true)

	for what, entry := range map[string]kmsg.AlterClientQuotasRequestEntry{
		"nobody": quotaEntry("", rate(1)), "an empty name": quotaEntry("user=", rate(1)), "a group": quotaEntry("group=a", rate(1)),
		"a user at an address": quotaEntry("user=a ip=192.0.2.1", rate(1)), "bytes of an address": quotaEntry("ip=192.0.2.1", rate(1)),
		"connections of a user": quotaEntry("user=a", quotaOp{Key: "connection_creation_rate", Value: 1}),
		"an unknown quota":      quotaEntry("user=a", quotaOp{Key: "speed", Value: 1}),
		"half a byte":           quotaEntry("user=a", rate(1.5)), "zero": quotaEntry("user=a", rate(0)), "less": quotaEntry("user=a", rate(-1)),
	} {
		c.expect(what, c.alterQuotas(true, entry), kerr.InvalidRequest)
	}
	for filter, want := range map[string]*kerr.Error{"user* ip*": kerr.InvalidRequest, "user* user": kerr.InvalidRequest, "group*": kerr.UnsupportedVersion} {
		c.expect(filter, call[*kmsg.DescribeClientQuotasResponse](c, quotaFilter(filter, false)).ErrorCode, want)
	}
}
