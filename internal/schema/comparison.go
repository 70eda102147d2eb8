package schema

import "errors"

// These bound the comparison of two schemas. Types that refer to each other can make it long and deep.
const maxComparisons, maxComparisonDepth = 500_000, 1000

var errTooIntricate = errors.New("the schemas are too intricate to compare: use the level NONE for this change")

// effort counts a comparison's work, and panics with errTooCostly at a bound.
type effort struct{ steps, depth int }

func (e *effort) spend(steps int) {
	if e.steps += steps; e.steps > maxComparisons || e.depth > maxComparisonDepth {
		panic(errTooCostly)
	}
}

// descend goes one level down, until what it returns is called.
func (e *effort) descend(steps int) func() {
	e.depth++
	e.spend(1 + steps)
	return func() { e.depth-- }
}

// within returns the reasons that compare gives, or else that it passed a bound.
func (*effort) within(compare func() []string) (reasons []string) {
	var err error
	func() {
		defer giveUp(&err)
		reasons = compare()
	}()
	if err != nil {
		return []string{errTooIntricate.Error()}
	}
	return reasons
}

// giveUp turns a panic with errTooCostly into an error. A library's validation can be stopped in no other way.
func giveUp(err *error) {
	if cause := recover(); cause == errTooCostly {
		*err = errTooCostly
	} else if cause != nil {
		panic(cause)
	}
}

// assumptions holds the claims that are proven or being proven, which ends recursion.
type assumptions[Claim comparable] struct {
	held map[Claim]bool
	// trail has them in order, so that one that fails takes with it those that may rest on it.
	trail []Claim
}

// assume calls prove, unless the claim is held already.
func (a *assumptions[Claim]) assume(claim Claim, prove func() bool) {
	if a.held[claim] {
		return
	} else if a.held == nil {
		a.held = map[Claim]bool{}
	}
	mark := len(a.trail)
	if a.held[claim], a.trail = true, append(a.trail, claim); !prove() {
		for _, void := range a.trail[mark:] {
			delete(a.held, void)
		}
		a.trail = a.trail[:mark]
	}
}
