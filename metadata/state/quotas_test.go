package state_test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

func TestQuotasAreAlteredKeptAndCapped(t *testing.T) {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	user := func(name string) state.QuotaEntity {
		return state.QuotaEntity{User: state.QuotaName{Given: true, Name: name}}
	}
	anyClient, one := state.QuotaEntity{ClientID: state.QuotaName{Given: true}}, map[string]string{"a": "1"}
	m.apply(
		&state.AlterQuotas{Entity: user("ada"), Set: map[string]string{"a": "1", "b": "2"}},
		&state.AlterQuotas{Entity: user(""), Set: one}, &state.AlterQuotas{Entity: anyClient, Set: one})
	m.apply(&state.AlterQuotas{Entity: user("ada"), Set: map[string]string{"c": "3"}, Delete: []string{"a"}}, &state.AlterQuotas{Entity: user(""), Delete: []string{"a"}})
	m.restore()
	if got := fmt.Sprint(len(m.Quotas), m.Quotas[user("ada")], m.Quotas[anyClient], m.QuotaVersion); got != "2 map[b:2 c:3] map[a:1] 5" {
		t.Fatal(got)
	}

	m.checksFrozen = false
	for i := len(m.Quotas); i < state.MaxQuotaEntities; i++ {
		m.do(&state.AlterQuotas{Entity: user(fmt.Sprint(i)), Set: one})
	}
	results := m.apply(&state.AlterQuotas{Entity: user("new"), Set: one}, &state.AlterQuotas{Entity: user("ada"), Set: one})
	if results[0].Refusal != state.OverCap || results[1].Refusal != "" {
		t.Fatalf("at the cap: %+v", results)
	}
}
