package objectstore

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/test/rig"
)

func TestDeletesArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := newRemote(&directory{root: t.TempDir()}), time.Now()
		rig.Must(t, b.Delete(t.Context(), slices.Repeat([]string{"a"}, pageSize+3*deletesPerSecond)...))
		rig.Same(t, 3*time.Second, time.Since(began))
	})
}
