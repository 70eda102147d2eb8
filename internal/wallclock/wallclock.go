// Package wallclock tells an agent the time of day, and how far it can be trusted. Durations are measured with
// package time, whose monotonic clock no setting of the date disturbs.
package wallclock

import (
	"sync/atomic"
	"time"
)

var skew atomic.Int64

// machineAt returns what the machine's clock said at a moment that time.Now gave.
func machineAt(moment time.Time) time.Time { return moment.Round(0).Add(time.Duration(skew.Load())) }

// SetSkew puts the machine's clock ahead by d. Only tests, and a build with the faults tag, call it.
func SetSkew(d time.Duration) { skew.Store(int64(d)) }
