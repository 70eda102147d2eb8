package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/internal/wallclock"
)

// clockInterval is how often an idle agent compares the clocks.
const clockInterval = time.Second

// clockTrouble says how the clocks disagree and what follows, or nothing.
func (a *Agent) clockTrouble() string {
	r := a.clock.Read()
	if r.Trust != wallclock.Doubted {
		return ""
	}
	direction, witness, end := "ahead of", "the bucket's", "Set the wrong one right."
	if r.Skew < 0 {
		direction = "behind"
	}
	if !r.ByStore {
		witness, end = "the journal's time", fmt.Sprintf("Set it right; if it is, the agent follows it within %v.", wallclock.SettleTime)
	}
	return fmt.Sprintf("This machine's clock is %v %s %s. The agent takes the time to be %s, and neither expires nor compacts anything by age. %s",
		r.Skew.Abs().Round(time.Second), direction, witness, r.Now.UTC().Format(time.RFC3339), end)
}

func (a *Agent) watchClock(ctx context.Context) {
	for was, more := "", true; more; more = wait.For(ctx, clockInterval) {
		trouble := a.clockTrouble()
		switch {
		case trouble != "" && was == "":
			a.log.Error("the clocks disagree", "detail", trouble)
		case trouble == "" && was != "":
			a.log.Info("the clocks agree again")
		}
		was = trouble
	}
}

func (a *Agent) registerClockMetrics() {
	a.metrics.Gauge("millrace_clock_skew_seconds", "How far this machine's clock is ahead of the bucket's, or of the journal's time if the bucket has no clock.",
		func() float64 { return a.clock.Read().Skew.Seconds() })
	a.metrics.Gauge("millrace_clock_doubted", "1 while the clocks disagree, and this agent expires nothing by age.", func() float64 {
		if a.clock.Read().Trust == wallclock.Doubted {
			return 1
		}
		return 0
	})
}
