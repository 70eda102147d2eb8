package intake

import (
	"math"
	"time"
)

// modestShare keeps a lane to this part of the modest lanes' tokens, so that some are always left for the next.
const modestShare = 4

// allowance is the bytes that an agent's quick writes have in hand.
type allowance struct {
	// all is charged for every write. modest is for the lanes that write little, while others have spent all.
	all, modest float64
	spentAt     time.Time
}

// appetite is about what a lane has offered in the last second.
type appetite struct {
	bytes float64
	at    time.Time
}

func (a *appetite) add(now time.Time, bytes float64) float64 {
	a.bytes, a.at = a.bytes*math.Exp(-now.Sub(a.at).Seconds())+bytes, now
	return a.bytes
}

// spend reports whether the budget covers a write. It charges those that it does not cover too, up to a second's
// worth: under a load that is above the budget, going back and forth would only make writes wait for each other.
func (a *allowance) spend(budget QuickBudget, now time.Time, lane *appetite, bytes float64) bool {
	rate, burst := float64(budget.BytesPerSecond), float64(budget.BurstBytes)
	earned, offered := rate*now.Sub(a.spentAt).Seconds(), lane.add(now, bytes)
	a.all, a.modest, a.spentAt = max(min(a.all+earned, burst)-bytes, -rate-1), min(a.modest+earned, rate, burst), now
	if a.all >= 0 {
		return true
	}
	if offered > a.modest/modestShare {
		return false
	}
	a.modest -= bytes
	return true
}
