package state_test

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

func newRegistry(t testing.TB) *machine {
	m := newMachine(t)
	m.do(&state.RaiseFormat{To: format.V2})
	return m
}

// registration is what an agent would append for the next version.
func (m *machine) registration(subject, text string) *state.RegisterSchema {
	r := &state.RegisterSchema{SubjectVersion: state.SubjectVersion{Subject: subject, Version: 1}, Basis: m.SubjectBasis(subject), Sum: sha1.Sum([]byte(text))}
	if versions := m.Subjects[subject]; len(versions) > 0 {
		r.Version = versions[len(versions)-1].Number + 1
	}
	return r
}

func (m *machine) deletion(subject string, version int, permanent bool) *state.DeleteSchemas {
	return &state.DeleteSchemas{SubjectVersion: state.SubjectVersion{Subject: subject, Version: int32(version)}, Basis: m.SubjectBasis(subject), Permanent: permanent}
}

func TestSchemaStories(t *testing.T) {
	datadriven.Walk(t, "testdata/schemas", func(t *testing.T, path string) {
		m, held := newRegistry(t), state.Command(nil)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			defer m.restore()
			given := func(key string, into ...any) bool {
				if d.HasArg(key) {
					d.ScanArgs(t, key, into...)
				}
				return d.HasArg(key)
			}
			var subject, text string
			var id, version, referredID int
			given("subject", &subject)
			given("version", &version)
			command := held
			switch d.Cmd {
			case "register":
				d.ScanArgs(t, "schema", &text)
				r := m.registration(subject, text)
				if given("id", &id) {
					r.ID = int32(id)
				}
				if given("on", &text, &version, &referredID) {
					r.References = []state.SchemaReference{{SubjectVersion: state.SubjectVersion{Subject: text, Version: int32(version)}, ID: int32(referredID)}}
				}
				command = r
			case "delete":
				command = m.deletion(subject, version, d.HasArg("permanent"))
			case "set":
				command = &state.AlterSubject{Subject: subject, Set: map[string]string{"mode": "READONLY"}}
			case "show":
				return fmt.Sprint(m.Subjects, m.SubjectSettings)
			}
			if d.HasArg("late") {
				held = command
				return "on its way"
			}
			result := m.do(command)
			if r, ok := command.(*state.RegisterSchema); ok && result.Refusal == "" {
				return fmt.Sprint("id ", r.Answer(result))
			} else if result.Refusal == "" {
				return "ok"
			}
			return string(result.Refusal)
		})
	})
}

// One state runs on, and another is restored at every step, so what is derived must not depend on the way there.
func TestAnIDNeverMeansTwoSchemas(t *testing.T) {
	for seed := range uint64(10) {
		m, restored, random := newRegistry(t), newRegistry(t), rand.New(rand.NewPCG(seed, 0))
		meaning := map[int64]state.SchemaSum{}
		for range 300 {
			subject, other := fmt.Sprint(random.IntN(4)), fmt.Sprint(random.IntN(4))
			r := m.registration(subject, fmt.Sprint(random.IntN(12)))
			if versions := m.Subjects[other]; len(versions) > 0 && random.IntN(4) == 0 {
				r.References = []state.SchemaReference{{SubjectVersion: state.SubjectVersion{Subject: other, Version: versions[0].Number}, ID: versions[0].ID}}
				r.Sum = sha1.Sum(fmt.Append(nil, r.References))
			}
			if random.IntN(4) == 0 {
				r.ID = 1 + random.Int32N(40)
			}
			var command state.Command = r
			if random.IntN(2) == 0 {
				command = m.deletion(subject, random.IntN(4), random.IntN(2) == 0)
			}
			result := m.do(command)
			restored.do(command)
			if restored.restore(); !bytes.Equal(m.Checkpoint(), restored.Checkpoint()) {
				t.Fatalf("seed %d: a restored state takes %+v in another way", seed, command)
			}
			if id := r.Answer(result); id != 0 {
				if sum, used := meaning[id]; used && sum != r.Sum {
					t.Fatalf("seed %d: id %d was given out again", seed, id)
				}
				meaning[id] = r.Sum
			}
			for id, references := range m.SchemaReferences {
				versions := m.Subjects[references[0].Subject]
				if at, found := versions.Find(references[0].Version); !found || versions[at].ID != references[0].ID {
					t.Fatalf("seed %d: schema %d has lost what it builds on", seed, id)
				}
			}
		}
	}
}

func TestIDsDoNotWrap(t *testing.T) {
	m := newRegistry(t)
	last := m.registration("a", "a")
	last.ID = math.MaxInt32
	rig.Same(t, math.MaxInt32, ask(m.do, last))
	rig.Same(t, state.OverCap, m.do(m.registration("a", "b")).Refusal)
}

func TestAHundredThousandVersionsFitTwentyMiB(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, subjects := range []int{10_000, 100_000} {
		m, before := newRegistry(t), heap()
		m.checksFrozen = false
		for i := range 100_000 {
			m.do(m.registration(fmt.Sprintf("payments.orders.%09d-value", i%subjects), fmt.Sprint(i)))
		}
		used := float64(heap()-before) / (1 << 20)
		if t.Logf("%.1f MiB in %d subjects, and a checkpoint of %d KiB", used, subjects, len(m.Checkpoint())>>10); used > 20 || len(m.Schemas) != 100_000 {
			t.Errorf("%d schemas take %.1f MiB", len(m.Schemas), used)
		}
	}
}
