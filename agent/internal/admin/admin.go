// Package admin holds what Kafka's requests, the console and the metrics must agree on: what makes a
// topic or a setting valid, and how far a group lags. It does no I/O, and leaves ACLs to its callers.
package admin

import (
	"errors"
	"fmt"
)

// What a broken rule was about. The errors that wrap these have the cause and the remedy as their text.
var (
	ErrName       = errors.New("invalid topic name")
	ErrPartitions = errors.New("invalid number of partitions")
	ErrSetting    = errors.New("invalid setting")
	ErrRequest    = errors.New("invalid request")
)

type brokenRule struct {
	about error
	text  string
}

func (b brokenRule) Error() string { return b.text }
func (b brokenRule) Unwrap() error { return b.about }

func broken(about error, format string, args ...any) error {
	return brokenRule{about, fmt.Sprintf(format, args...)}
}
