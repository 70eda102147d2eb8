package objectstore

import "time"

// DateObserver is told the store's time, in whole seconds, as it answers a request that took so long.
// It is called from many goroutines.
type DateObserver func(date time.Time, took time.Duration)
