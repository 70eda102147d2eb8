package console

import (
	"testing"

	"github.com/millrace/millrace/metadata/state"
)

func FuzzCursor(f *testing.F) {
	f.Add(cursor{state.TopicID{1}, []mark{{5, unknownMs}, {1 << 62, 1 << 62}}}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseCursor(text); err == nil {
			if again, err := parseCursor(c.String()); err != nil || again.String() != c.String() || len(again.marks) != len(c.marks) {
				t.Errorf("%v became %v, %v", c, again, err)
			}
		}
	})
}
