//go:build servers

package storage

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/test/rig"
)

func registryOf(t *testing.T, agents ...*rig.Agent) *sr.Client {
	var urls []string
	for _, a := range agents {
		urls = append(urls, "http://"+a.HTTP)
	}
	client, err := sr.NewClient(sr.URLs(urls...))
	rig.Must(t, err)
	return client
}

// numbered is one of many schemas that all go with each other.
func numbered(n int) sr.Schema {
	return sr.Schema{Schema: fmt.Sprintf(`{"type":"record","name":"R","fields":[{"name":"f%d","type":"int","default":0}]}`, n)}
}

func TestFiftyClientsRegisterWhileAnAgentIsKilled(t *testing.T) {
	t.Parallel()
	const clients, subjects, shared = 50, 3, 2
	s, first := newSite(t, true)
	ctx, agents := rig.Patiently(t), []*rig.Agent{first, s.start(rig.Build{}), s.start(rig.Build{})}
	var mu sync.Mutex
	ids, registered := map[int]int{}, map[string]map[int]bool{}
	var answered atomic.Int64
	var all sync.WaitGroup
	for client := range clients {
		subject, registry := fmt.Sprint("s", client%subjects), registryOf(t, agents[client/subjects%3], agents[1+client%2])
		all.Go(func() {
			for _, n := range []int{0, shared + client, 1, shared + clients + client/2} {
				id, err := registry.RegisterSchema(ctx, subject, numbered(n), -1, -1)
				for err != nil && ctx.Err() == nil {
					id, err = registry.RegisterSchema(ctx, subject, numbered(n), -1, -1)
				}
				mu.Lock()
				if before, seen := ids[n]; err != nil || seen && before != id {
					t.Errorf("schema %d has the ids %d and %d: %v", n, before, id, err)
				}
				if ids[n] = id; registered[subject] == nil {
					registered[subject] = map[int]bool{}
				}
				registered[subject][id] = true
				mu.Unlock()
				if answered.Add(1) == clients+10 {
					first.Kill()
				}
			}
		})
	}
	all.Wait()
	rig.Same(t, len(ids), len(slices.Compact(slices.Sorted(maps.Values(ids)))))
	for subject, want := range registered {
		versions, err := registryOf(t, agents[2]).Schemas(ctx, subject)
		rig.Must(t, err)
		rig.Same(t, len(want), len(versions))
		for i, v := range versions {
			if v.Version != i+1 || !want[v.ID] {
				t.Errorf("%s has id %d as version %d, in place %d", subject, v.ID, v.Version, i+1)
			}
		}
	}
}

func TestSchemasOutlastEtcdAndAreMended(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, true)
	ctx := rig.Patiently(t)
	register := func(subject string, n int) int {
		id, err := registryOf(t, agent).RegisterSchema(ctx, subject, numbered(n), -1, -1)
		rig.Must(t, err)
		return id
	}
	rig.Same(t, []int{1, 2}, []int{register("kept", 1), register("gone", 2)})
	for _, how := range []sr.DeleteHow{sr.SoftDelete, sr.HardDelete} {
		_, err := registryOf(t, agent).DeleteSubject(ctx, "gone", how)
		rig.Must(t, err)
	}
	rig.Same(t, 3, register("kept", 3))
	agent.Kill()
	s.etcd.Members[0].Kill()
	s.recoverInto(rig.StartEtcd(s, 1))

	for name := range s.minio.Objects("c/schemas/") {
		rig.Must(t, s.minio.FlipBit("c/schemas/"+name, 0.5))
	}
	out, _, err := rig.Try(rig.Millrace(s, "verify", "--etcd", s.etcd.URLs(), "--store", s.store()))
	if err == nil || !strings.Contains(out, "PROBLEM schema 1: ") || !strings.Contains(out, "2 problems") {
		t.Errorf("%v: %s", err, out)
	}
	agent = s.start(rig.Build{})
	if found, err := registryOf(t, agent).SchemaByID(ctx, 3); err == nil {
		t.Errorf("a damaged schema was served: %v", found)
	}
	rig.Same(t, []int{1, 3, 4}, []int{register("kept", 1), register("kept", 3), register("kept", 4)})
	found, err := registryOf(t, agent).SchemaByID(ctx, 3)
	rig.Must(t, err)
	rig.Same(t, numbered(3), found)
	s.check(agent)
}

func TestTheRegistryWaitsForFormat2(t *testing.T) {
	t.Parallel()
	s, agent := newSite(t, false)
	if _, err := registryOf(t, agent).RegisterSchema(rig.Patiently(t), "a", numbered(1), -1, -1); err == nil || !strings.Contains(err.Error(), "millrace upgrade finalize") {
		t.Errorf("got %v", err)
	}
	rig.Same(t, 0, len(s.minio.Objects("c/schemas/")))
}
