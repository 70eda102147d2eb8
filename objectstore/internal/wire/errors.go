package wire

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// The first five are those of package objectstore, which describes them.
var (
	ErrNotFound = errors.New("no such object")
	ErrExists   = errors.New("object already exists")
	ErrNoBucket = errors.New("no such bucket")
	ErrDenied   = errors.New("access denied")
	ErrRejected = errors.New("request rejected")

	ErrPastEnd   = errors.New("the range starts past the object's end")
	ErrThrottled = errors.New("the store is overloaded")
	// ErrClock is worth a retry, which is signed by the store's clock.
	ErrClock = errors.New("this machine's clock is too far from the store's")
)

// Classify turns a store's refusal into a sentinel where there is one. Any other error is worth a retry.
func Classify(status int, code, message string) error {
	detail := fmt.Sprintf("the store answered %d %s %.200q", status, code, message)
	var sentinel error
	switch {
	case code == "NoSuchBucket":
		return ErrNoBucket
	case code == "NoSuchKey", code == "NoSuchUpload":
		return ErrNotFound
	case status == http.StatusPreconditionFailed:
		return ErrExists
	case status == http.StatusRequestedRangeNotSatisfiable:
		return ErrPastEnd
	case code == "RequestTimeTooSkewed":
		sentinel = ErrClock
	case status == http.StatusServiceUnavailable, status == http.StatusTooManyRequests:
		sentinel = ErrThrottled
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		sentinel = ErrDenied
	case code == "RequestTimeout", code == "ExpiredToken", code == "BadDigest", code == "IncompleteBody",
		code == "XAmzContentChecksumMismatch", status == http.StatusRequestTimeout, status == http.StatusConflict:
		return errors.New(detail)
	case status >= 300 && status < 500, status == http.StatusNotImplemented:
		sentinel = ErrRejected
	default:
		return errors.New(detail)
	}
	return fmt.Errorf("%w (%s)", sentinel, detail)
}

// Unless returns err, or nil if it is the one that a caller expects.
func Unless(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

var ErrNotTheStore = errors.New("the answer is not the store's, but a proxy's or another server's")

func NotTheStore(status int) error {
	return fmt.Errorf("%w (status %d)", ErrNotTheStore, status)
}

// CheckObject refuses an answer to a read that lacks the header which marks an object, or starts elsewhere than the range.
func CheckObject(response *http.Response, wanted, mark string) error {
	start, _, _ := strings.Cut(strings.TrimPrefix(wanted, "bytes="), "-")
	fromStart := start == "" || start == "0"
	if response.Header.Get(mark) == "" || !fromStart && !strings.HasPrefix(response.Header.Get("Content-Range"), "bytes "+start+"-") {
		return NotTheStore(response.StatusCode)
	}
	return nil
}
