package intake

import (
	"testing"
	"time"

	"github.com/millrace/millrace/test/rig"
)

func TestALightWritePassesAnothersBacklogAndNotItsOwn(t *testing.T) {
	onBench(t, func(b *bench) {
		b.BatchSize = 64 << 10
		greedy := new(Lane)
		const backlog = 10 * maxFlushesInFlight
		for range backlog {
			b.send(greedy, b.write(0, 64<<10))
		}
		own := b.send(greedy, b.write(0, 100))
		began := time.Now()
		rig.Must(b, b.send(new(Lane), b.write(1, 100))().Err)
		rig.Same(b, 2*putTime, time.Since(began))
		rig.Same(b, backlog, own().Offset)
	})
}

func TestAFloodDoesNotSpendAModestLanesQuickBudget(t *testing.T) {
	budget := QuickBudget{BytesPerSecond: 1 << 20, BurstBytes: 2 << 20}
	var a allowance
	var flood appetite
	modest, passed, now := make([]appetite, 3), 0.0, time.Now()
	const seconds = 30
	for tick := range seconds * 100 {
		if now = now.Add(10 * time.Millisecond); a.spend(budget, now, &flood, 100<<10) {
			passed += 100 << 10
		}
		for i := range modest {
			if passed += 1 << 10; !a.spend(budget, now, &modest[i], 1<<10) {
				t.Fatalf("a lane that offers 100 KiB a second is refused at tick %d", tick)
			}
		}
	}
	if passed > seconds<<20 {
		t.Errorf("%.0f bytes passed", passed)
	}
}

func TestManyModestLanesStayWithinTheQuickBudget(t *testing.T) {
	budget := QuickBudget{BytesPerSecond: 1 << 20, BurstBytes: 2 << 20}
	var a allowance
	lanes, passed, now := make([]appetite, 100), 0, time.Now()
	const seconds = 30
	for range seconds * 100 {
		now = now.Add(10 * time.Millisecond)
		for i := range lanes {
			if a.spend(budget, now, &lanes[i], 1<<10) {
				passed += 1 << 10
			}
		}
	}
	if passed < seconds<<19 || passed > (seconds+3)<<20 {
		t.Errorf("%d bytes passed", passed)
	}
}
