//go:build faults

package faults

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/test/rig"
)

// registrations holds the id that each schema was answered with.
type registrations struct{ sync.Map }

// registerSchemas sends new schemas through one agent, each once, to a subject that all agents share.
func (r *run) registerSchemas(ctx context.Context, index int) {
	client, _ := sr.NewClient(sr.URLs("http://" + r.agents[index].http))
	for n := 0; rest(ctx, time.Second); n++ {
		text := fmt.Sprintf(`{"type":"record","name":"R","fields":[{"name":"f%d_%d","type":"int","default":0}]}`, index, n)
		if id, err := client.RegisterSchema(ctx, "shared", sr.Schema{Schema: text}, -1, -1); err == nil {
			r.schemas.Store(text, id)
		}
	}
}

// checkSchemas wants every answer to stand, after all losses of etcd, and the versions to have no gap.
func (r *run) checkSchemas() {
	client, _ := sr.NewClient(sr.URLs("http://" + r.agents[0].http))
	var versions []sr.SubjectSchema
	rig.Eventually(r.t, "the schemas", func() (err error) {
		versions, err = client.Schemas(r.t.Context(), "shared")
		return err
	})
	ids := map[any]any{}
	for i, v := range versions {
		if ids[v.Schema.Schema] = v.ID; v.Version != i+1 {
			r.t.Errorf("version %d of the schemas is missing", i+1)
		}
	}
	for text, id := range r.schemas.Range {
		if ids[text] != id {
			r.t.Errorf("%s was given the id %d, and now has %v", text, id, ids[text])
		}
	}
}
