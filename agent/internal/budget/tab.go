package budget

import (
	"context"
	"slices"
	"sync/atomic"
)

// AllowanceBytes is what the requests of one connection may hold without drawing on any budget. Ordinary
// requests fit, so they never wait for others.
const AllowanceBytes = 32 << 10

// Allowance counts what a connection has used of that.
type Allowance struct{ used atomic.Int64 }

// Tab is the memory that one request holds. All requests draw on budgets in the same order, and on none
// twice, so that they cannot wait for each other in a ring. It is for one goroutine at a time.
type Tab struct {
	allowance *Allowance
	own       int64
	total     int64
	budgets   []*Budget
	frees     []func()
}

// NewTab returns an empty tab for one of the connection's requests.
func (a *Allowance) NewTab() *Tab { return &Tab{allowance: a} }

// Charge takes n bytes from the connection's allowance if they fit, and otherwise waits for them.
func (t *Tab) Charge(ctx context.Context, from *Budget, n int64) error {
	if t.allowance.used.Add(n) <= AllowanceBytes {
		t.own, t.total = t.own+n, t.total+n
		return nil
	}
	t.allowance.used.Add(-n)
	free, err := from.Take(ctx, n)
	if err == nil {
		t.total, t.budgets, t.frees = t.total+n, append(t.budgets, from), append(t.frees, free)
	}
	return err
}

// Total is all that has been charged.
func (t *Tab) Total() int64 { return t.total }

// Budgets is some that are drawn on.
type Budgets []*Budget

// Contended reports whether anyone waits for one of them.
func (b Budgets) Contended() bool { return slices.ContainsFunc(b, (*Budget).Contended) }

// Budgets returns those that the tab draws on now. Any goroutine may use the result.
func (t *Tab) Budgets() Budgets { return t.budgets }

// WhenContended has f called, perhaps more than once, if anyone waits for one of those before the tab is settled.
func (t *Tab) WhenContended(f func()) {
	for _, b := range t.budgets {
		stop := context.AfterFunc(b.Wanted(), f)
		t.OnSettle(func() { stop() })
	}
}

// OnSettle has free called when the tab is settled.
func (t *Tab) OnSettle(free func()) { t.frees = append(t.frees, free) }

// Settle gives everything back, and leaves the tab empty.
func (t *Tab) Settle() {
	for _, free := range slices.Backward(t.frees) {
		free()
	}
	t.allowance.used.Add(-t.own)
	*t = Tab{allowance: t.allowance}
}
