package migrate

import (
	"errors"
	"fmt"
	"net/url"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func (s *site) registry() *sr.Client {
	client, err := sdk.NewRegistry(append(s.options(), sdk.RegistryURL("http://"+s.config.HTTP))...)
	rig.Must(s, err)
	return client
}

func (s *site) register(subject, name, fields string, references ...sr.SchemaReference) int {
	s.Helper()
	id, err := s.registry().RegisterSchema(s.Context(), subject, sr.Schema{
		Schema: fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, fields), References: references,
	}, -1, -1)
	rig.Must(s, err)
	return id
}

// schemas describes all that a registry has.
func (s *site) schemas() (all []string) {
	registry := s.registry()
	listed, err := (&registries{source: registry}).sourceVersions(s.Context())
	rig.Must(s, err)
	for _, v := range listed {
		schema, err := registry.SchemaByVersion(sr.WithParams(s.Context(), sr.ShowDeleted), v.subject, v.version)
		rig.Must(s, err)
		all = append(all, fmt.Sprint(v, schema.ID, schema.Schema.Schema, schema.References, registry.Compatibility(sr.WithParams(s.Context(), sr.DefaultToGlobal), v.subject)[0].Level))
	}
	return all
}

func TestSchemasKeepTheirIDs(t *testing.T) {
	m := newMove(t, secured)
	m.config.SourceRegistry, m.config.Registry = "http://root:"+url.PathEscape(password)+"@"+m.from.config.HTTP, "http://"+m.to.config.HTTP
	from := m.from.registry()
	m.from.register("gone", "Gone", "")
	m.from.register("z/address", "Address", `{"name":"street","type":"string"}`)
	rig.Must(t, from.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatNone}, "orders-value")[0].Err)
	m.from.register("orders-value", "Order", "")
	m.from.register("orders-value", "Order", `{"name":"to","type":"Address"}`, sr.SchemaReference{Name: "Address", Subject: "z/address", Version: 1})
	_, softErr := from.DeleteSubject(t.Context(), "gone", sr.SoftDelete)
	_, hardErr := from.DeleteSubject(t.Context(), "gone", sr.HardDelete)
	rig.Must(t, errors.Join(softErr, hardErr, from.DeleteSchema(t.Context(), "orders-value", 1, sr.SoftDelete)))

	plan, err := m.connect().Plan(t.Context())
	rig.Must(t, err)
	rig.Same(t, "3 0", fmt.Sprint(plan.Schemas, len(m.to.schemas())))
	for range 2 { // the second finds all there
		m.copy()
		rig.Same(t, m.from.schemas(), m.to.schemas())
	}

	// New ids follow the copied ones. If both sides give one out, the second is refused.
	rig.Same(t, 5, m.to.register("orders-value", "Order", `{"name":"here","type":"int"}`))
	rig.Same(t, 5, m.from.register("other", "Other", ""))
	before := m.to.schemas()
	rig.Must(t, has(fmt.Sprint(m.tryCopy()), `version 1 of "other" its id 5`))
	rig.Same(t, before, m.to.schemas())
	m.to.register("other", "Mine", "")
}
