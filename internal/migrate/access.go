package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/sdk"
)

// entriesPerRequest is how many ACLs or quotas are changed at once.
const entriesPerRequest = 500

var errOpenToAll = refusef("the source has ACLs, and here anyone may do anything: start the agents with --sasl or --tls-client-ca")

// accessSeen is what this run has copied. Only changes to that are followed, so what an operator changes here stays,
// and what was there before is never taken away.
type accessSeen struct {
	acls   map[sdk.ACL]bool
	quotas map[quotaKey]quota
}

// sourceACLs returns those to copy, and those that would mean nothing here. One for a single topic goes with its topic.
func (m *Migration) sourceACLs(ctx context.Context) (carried, left []sdk.ACL, err error) {
	all, err := m.source.sdk.ACLs(ctx, sdk.ACL{})
	if errors.Is(err, kerr.SecurityDisabled) {
		return nil, nil, nil
	}
	for _, acl := range all {
		switch {
		case acl.Resource == "topic" && acl.Pattern == "literal" && acl.Name != "*" && !m.selects(acl.Name):
		case !slices.Contains([]string{"topic", "group", "cluster", "transactional_id"}, acl.Resource) || !strings.HasPrefix(acl.Principal, "User:"):
			left = append(left, acl)
		default:
			carried = append(carried, acl)
		}
	}
	// No ALLOW must be in force here without the DENY that narrows it.
	slices.SortStableFunc(carried, func(a, b sdk.ACL) int { return cmp.Compare(b.Permission, a.Permission) })
	return carried, left, withoutHint(m.source.fault("list the ACLs", err), ACLs)
}

func withoutHint(err error, subject string) error {
	if lasting(err) {
		return fmt.Errorf("%w; or leave them out with --without %s", err, subject)
	}
	return err
}

func (m *Migration) followACLs(ctx context.Context) error {
	acls, left, err := m.sourceACLs(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(left, func(acl sdk.ACL) bool { return acl.Permission == "deny" && !strings.HasPrefix(acl.Principal, "User:") }); i >= 0 {
		return withoutHint(refusef("none is copied, since the source denies something to %s, and Millrace knows only users: deny it to each of them there", left[i].Principal), ACLs)
	}
	now := map[sdk.ACL]bool{}
	var added, removed []sdk.ACL
	for _, acl := range acls {
		if now[acl] = true; !m.access.acls[acl] {
			added = append(added, acl)
		}
	}
	for acl := range m.access.acls {
		if !now[acl] {
			removed = append(removed, acl)
		}
	}
	for some := range slices.Chunk(added, entriesPerRequest) {
		if err == nil {
			err = m.here.sdk.CreateACLs(ctx, some...)
		}
	}
	for some := range slices.Chunk(removed, entriesPerRequest) {
		if err == nil {
			_, err = m.here.sdk.DeleteACLs(ctx, some...)
		}
	}
	if errors.Is(err, kerr.SecurityDisabled) {
		err = errOpenToAll
	}
	if err == nil {
		m.access.acls = now
	}
	return withoutHint(m.here.fault("change the ACLs", err), ACLs)
}

type quotaKey struct{ entity, name string }

type quota struct {
	entity kadm.ClientQuotaEntity
	value  float64
}

func (m *Migration) sourceQuotas(ctx context.Context) (map[quotaKey]quota, error) {
	described, err := m.source.admin.DescribeClientQuotas(ctx, false, nil)
	quotas := map[quotaKey]quota{}
	for _, d := range described {
		slices.SortFunc(d.Entity, func(a, b kadm.ClientQuotaEntityComponent) int { return cmp.Compare(b.Type, a.Type) })
		for _, v := range d.Values {
			quotas[quotaKey{d.Entity.String(), v.Key}] = quota{d.Entity, v.Value}
		}
	}
	return quotas, withoutHint(m.source.fault("list the quotas", err), Quotas)
}

// alterQuota returns why Millrace has no such quota, or else an error.
func (m *Migration) alterQuota(ctx context.Context, entity kadm.ClientQuotaEntity, op kadm.AlterClientQuotaOp, onlyAsk bool) (unknown, err error) {
	alter := m.here.admin.AlterClientQuotas
	if onlyAsk {
		alter = m.here.admin.ValidateAlterClientQuotas
	}
	altered, err := kadm.FirstE(alter(ctx, []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}}}))
	if errors.Is(altered.Err, kerr.InvalidRequest) {
		return fmt.Errorf("%s of %s is not copied: %s", op.Key, entity, altered.ErrMessage), nil
	}
	return nil, withoutHint(m.here.fault("change the quotas", cmp.Or(err, altered.Err)), Quotas)
}

func (m *Migration) followQuotas(ctx context.Context) error {
	quotas, err := m.sourceQuotas(ctx)
	if err != nil {
		return err
	}
	for key, q := range quotas {
		if seen, has := m.access.quotas[key]; has && seen.value == q.value {
			continue
		}
		unknown, err := m.alterQuota(ctx, q.entity, kadm.AlterClientQuotaOp{Key: key.name, Value: q.value}, false)
		if err != nil {
			return err
		}
		if m.access.quotas[key] = q; unknown != nil {
			m.Note(unknown.Error())
		}
	}
	for key, q := range m.access.quotas {
		if _, has := quotas[key]; !has {
			if _, err := m.alterQuota(ctx, q.entity, kadm.AlterClientQuotaOp{Key: key.name, Remove: true}, false); err != nil {
				return err
			}
			delete(m.access.quotas, key)
		}
	}
	return nil
}
