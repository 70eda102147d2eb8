// Package wallclock is where an agent reads the time of day, so that the fault suite can make it wrong.
// Durations are measured with package time, whose monotonic clock no setting of the date disturbs.
package wallclock

import (
	"sync/atomic"
	"time"
)

var skew atomic.Int64

// Now returns the time of day.
func Now() time.Time { return At(time.Now()) }

// At returns the time of day at a moment that time.Now gave.
func At(moment time.Time) time.Time { return moment.Add(time.Duration(skew.Load())) }

// SetSkew puts the clock ahead by d. Only a build with the faults tag calls it.
func SetSkew(d time.Duration) { skew.Store(int64(d)) }
