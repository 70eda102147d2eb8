package fetch

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/test/rig"
)

func TestAReplayDoesNotPushOutWhatAnotherIsReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries, entryBytes = 100, 1000
		c := newCache(entries*entryBytes, func(ctx context.Context, load func(context.Context)) { go load(ctx) })
		next := int64(0)
		read := func(n int) (keys []key) {
			ctx := budget.WithNewParty(t.Context())
			for range n {
				next++
				keys = append(keys, key{part: next})
				_, _, err := c.get(ctx, key{part: next}, func(context.Context) (any, int64, error) { return nil, entryBytes - entryOverheadBytes, nil })
				rig.Must(t, err)
			}
			return keys
		}
		kept := func(keys []key) (n int) {
			for _, k := range keys {
				if _, known := c.peek(k); known {
					n++
				}
			}
			return n
		}
		slow := read(10)
		rig.Same(t, entries-10, kept(read(10*entries)))
		rig.Same(t, 10, kept(slow))

		time.Sleep(inUseFor)
		for range entries {
			read(1)
		}
		rig.Same(t, entries-entries/sparedShare, kept(read(10*entries))) // however many others there are
		rig.Same(t, 0, kept(slow))
	})
}
