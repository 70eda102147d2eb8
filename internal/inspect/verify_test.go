package inspect_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestDamagedObjectIsWorkedAroundAndNamedByVerify(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	c.FillIntake(id)
	c.FillIntake(id)
	name := c.Names("intake/")[3]
	data, err := c.Bucket.Get(t.Context(), name, 0, objectstore.ToEnd)
	rig.Must(t, err)
	data[20] ^= 1
	c.Front.Take(c.Front.Merge, c.Front.Merge)
	rig.Same(t, []state.ObjectKind{state.Pack, state.Intake, state.Pack}, c.Kinds(id))

	result, err := inspect.Verify(t.Context(), c.Snapshot, c.Bucket, func(inspect.Verification) {})
	if err != nil || len(result.Problems) != 1 || !strings.Contains(result.Problems[0].Error, name) || result.Records != 30 {
		t.Fatalf("%+v, %v", result, err)
	}
	rig.Same(t, []string{"t/0 6-7"}, result.Problems[0].Offsets)
	data[20] ^= 1
	c.Check()
}
