package sdk

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// QuotaDefault stands in a [QuotaEntity] for each user, client id or address that has no quota of its own.
const QuotaDefault = "<default>"

// QuotaEntity is whom a quota is for: a user, a client id or both, or else an IP address.
type QuotaEntity struct {
	User     string `json:"user,omitempty"`
	ClientID string `json:"client_id,omitempty"`
	IP       string `json:"ip,omitempty"`
}

type quotaPart struct {
	kind string
	name *string
}

func (e *QuotaEntity) parts() []quotaPart {
	return []quotaPart{{"user", &e.User}, {"client-id", &e.ClientID}, {"ip", &e.IP}}
}

// Quota is an entity's limits, under Kafka's names such as "producer_byte_rate". Each broker counts by itself.
type Quota struct {
	QuotaEntity
	Limits map[string]float64 `json:"limits"`
}

// Quotas lists all quotas, by user, client id and address.
func (a *Admin) Quotas(ctx context.Context) ([]Quota, error) {
	const op = "list quotas"
	resp, err := kmsg.NewPtrDescribeClientQuotasRequest().RequestWith(ctx, a.client)
	if err != nil {
		return nil, wrap(op, err)
	}
	quotas := []Quota{}
	for _, entry := range resp.Entries {
		q := Quota{Limits: map[string]float64{}}
		for _, part := range q.parts() {
			for _, given := range entry.Entity {
				if given.Type == part.kind {
					*part.name = cmp.Or(deref(given.Name), QuotaDefault)
				}
			}
		}
		for _, value := range entry.Values {
			q.Limits[value.Key] = value.Value
		}
		quotas = append(quotas, q)
	}
	slices.SortFunc(quotas, func(a, b Quota) int {
		return cmp.Or(cmp.Compare(a.IP, b.IP), cmp.Compare(a.User, b.User), cmp.Compare(a.ClientID, b.ClientID))
	})
	return quotas, aclError(op, resp.ErrorCode, resp.ErrorMessage)
}

// SetQuota sets some of an entity's limits, and leaves its others as they are.
func (a *Admin) SetQuota(ctx context.Context, quota Quota) error {
	var changes []kmsg.AlterClientQuotasRequestEntryOp
	for _, name := range slices.Sorted(maps.Keys(quota.Limits)) {
		changes = append(changes, kmsg.AlterClientQuotasRequestEntryOp{Key: name, Value: quota.Limits[name]})
	}
	return a.alterQuota(ctx, "set a quota", quota.QuotaEntity, changes)
}

// DeleteQuota removes the named limits of an entity. One that is not set is passed over.
func (a *Admin) DeleteQuota(ctx context.Context, entity QuotaEntity, names ...string) error {
	var changes []kmsg.AlterClientQuotasRequestEntryOp
	for _, name := range names {
		changes = append(changes, kmsg.AlterClientQuotasRequestEntryOp{Key: name, Remove: true})
	}
	return a.alterQuota(ctx, "delete a quota", entity, changes)
}

func (a *Admin) alterQuota(ctx context.Context, op string, entity QuotaEntity, changes []kmsg.AlterClientQuotasRequestEntryOp) error {
	if entity == (QuotaEntity{}) || len(changes) == 0 {
		return configError("a quota needs an entity, and the name of a limit")
	}
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: changes}
	for _, part := range entity.parts() {
		if *part.name == QuotaDefault {
			part.name = nil
		} else if *part.name == "" {
			continue
		}
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: part.kind, Name: part.name})
	}
	resp, err := (&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}).RequestWith(ctx, a.client)
	if err != nil {
		return wrap(op, err)
	}
	for _, result := range resp.Entries {
		err = cmp.Or(err, brokerError(op, kerr.ErrorForCode(result.ErrorCode), deref(result.ErrorMessage)))
	}
	return err
}
