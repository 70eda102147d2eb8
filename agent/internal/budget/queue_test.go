package budget

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// flood has a party ask for n again and again, and hold each for a second.
func flood(ctx context.Context, b *Budget, n int64) {
	for ctx = WithNewParty(ctx); ; {
		release, err := b.Take(ctx, n)
		if err != nil {
			return
		}
		time.AfterFunc(time.Second, release)
	}
}

func waited(ctx context.Context, b *Budget, n int64) time.Duration {
	began := time.Now()
	release, _ := b.Take(WithNewParty(ctx), n)
	release()
	return time.Since(began)
}

func TestAGreedyPartyLeavesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1000)
		go flood(t.Context(), b, 10)
		if synctest.Wait(); b.Used() != 750 {
			t.Errorf("it holds %d of 1000", b.Used())
		}
		if took := waited(t.Context(), b, 200); took != 0 {
			t.Errorf("another waited %v", took)
		}
	})
}

func TestASmallPartyIsNextAndALargeOneIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1000)
		for range 100 {
			go flood(t.Context(), b, 100)
		}
		time.Sleep(2500 * time.Millisecond)
		if took := waited(t.Context(), b, 1); took > 10*time.Second {
			t.Errorf("behind ten seconds' worth of others, a small one waited %v", took)
		}
		if took := waited(t.Context(), b, 1000); took > 15*time.Second {
			t.Errorf("one who needs it all waited %v", took)
		}
	})
}

func TestNothingIsLostOrOverspentWhenWaitersGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		var askers sync.WaitGroup
		for seed := range uint64(8) {
			party := WithNewParty(t.Context())
			for i := range uint64(4) {
				random := rand.New(rand.NewPCG(seed, i))
				askers.Go(func() {
					for range 200 {
						ctx, cancel := context.WithTimeout(party, time.Duration(random.IntN(50)))
						if release, err := b.Take(ctx, 1+random.Int64N(60)); err == nil {
							if b.Used() > 100 {
								t.Errorf("%d of 100 are in use", b.Used())
							}
							time.Sleep(time.Duration(random.IntN(5)))
							release()
						}
						cancel()
					}
				})
			}
		}
		askers.Wait()
		if q := b.free; q.free != 100 || len(q.held)+len(q.asked)+len(q.waiting) > 0 || b.Contended() {
			t.Errorf("at the end: %+v", q)
		}
	})
}
