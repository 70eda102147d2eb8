package state

import (
	"cmp"
	"maps"

	"github.com/millrace/millrace/internal/format"
)

// MaxQuotaEntities caps those that have a quota. Past it a new one is refused with OverCap.
const MaxQuotaEntities = 10_000

const kindAlterQuotas commandKind = 160

func quotaCommands() commandTable {
	return commandTable{kindAlterQuotas: since[AlterQuotas](format.V2)}
}

type quotaState struct {
	// Quotas holds each entity's, as decimal numbers under Kafka's names. They are replaced, never changed.
	Quotas map[QuotaEntity]map[string]string
	// QuotaVersion rises whenever a quota changes.
	QuotaVersion uint64

	keptQuotas keeper[QuotaEntity]
}

func (s *State) codeQuotas(c *codec) {
	num(c, &s.QuotaVersion)
	largeTable(c, &s.Quotas, &s.keptQuotas, QuotaEntity.Compare, codeQuotaEntity, func(c *codec, quotas *map[string]string) { table(c, quotas, text, text) })
}

// QuotaEntity is whom a quota is for: a user, a client id, both, or an address.
type QuotaEntity struct{ User, ClientID, IP QuotaName }

// QuotaName is one part of an entity. If it is Given without a Name, it is the default.
type QuotaName struct {
	Given bool
	Name  string
}

func codeQuotaEntity(c *codec, e *QuotaEntity) {
	for _, part := range []*QuotaName{&e.User, &e.ClientID, &e.IP} {
		flag(c, &part.Given)
		text(c, &part.Name)
	}
}

// Compare orders entities by user, client id and address.
func (e QuotaEntity) Compare(other QuotaEntity) int {
	return cmp.Or(e.User.compare(other.User), e.ClientID.compare(other.ClientID), e.IP.compare(other.IP))
}

func (n QuotaName) compare(other QuotaName) int {
	switch {
	case n.Given == other.Given:
		return cmp.Compare(n.Name, other.Name)
	case n.Given:
		return -1
	}
	return 1
}

// AlterQuotas sets and deletes an entity's quotas. One that has none left is gone.
type AlterQuotas struct {
	Entity QuotaEntity
	Set    map[string]string
	Delete []string
}

func (*AlterQuotas) kind() commandKind { return kindAlterQuotas }

func (a *AlterQuotas) code(c *codec) {
	codeQuotaEntity(c, &a.Entity)
	table(c, &a.Set, text, text)
	list(c, &a.Delete, text)
}

func (a *AlterQuotas) apply(s *State) Result {
	old, next := s.Quotas[a.Entity], map[string]string{}
	maps.Copy(next, old)
	for _, name := range a.Delete {
		delete(next, name)
	}
	switch maps.Copy(next, a.Set); {
	case maps.Equal(old, next):
		return Result{}
	case old == nil && len(s.Quotas) >= MaxQuotaEntities:
		return refuse(OverCap)
	}
	s.keptQuotas.willChange(a.Entity)
	s.QuotaVersion++
	if s.Quotas[a.Entity] = next; len(next) == 0 {
		delete(s.Quotas, a.Entity)
	}
	return Result{}
}
