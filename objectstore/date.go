package objectstore

import (
	"net/http"
	"time"
)

// DateObserver is told the store's time, in whole seconds, as it answers a request that took so long.
// It is called from many goroutines.
type DateObserver func(date time.Time, took time.Duration)

func observingDates(send roundTripper, observe DateObserver) roundTripper {
	if observe == nil {
		return send
	}
	return func(request *http.Request) (*http.Response, error) {
		began := time.Now()
		response, err := send(request)
		// A cache repeats an old Date, and a gateway that fails gives its own.
		if err == nil && response.StatusCode < http.StatusInternalServerError && response.Header.Get("Age") == "" {
			if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
				observe(date, time.Since(began))
			}
		}
		return response, err
	}
}
