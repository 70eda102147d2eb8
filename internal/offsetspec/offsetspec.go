// Package offsetspec reads the ways that a person names a place in a partition, on the command line and in the console.
package offsetspec

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Help lists the ways, and ShiftHelp the one more that a group's offsets have.
const (
	Help      = "earliest, latest, an offset, a time (2026-01-31T09:00:00Z) or an age (90m, 7d)"
	ShiftHelp = Help + ", or +N or -N from the committed offset"
)

// Kind is a way.
type Kind int

// The kinds.
const (
	Earliest Kind = iota
	Latest
	AtOffset
	AtTime
	Shift
)

// Spec is a place. Offset is set for AtOffset and Shift, and Time for AtTime.
type Spec struct {
	Kind   Kind
	Offset int64
	Time   time.Time
}

// Parse counts an age back from now.
func Parse(text string, now time.Time) (Spec, error) {
	text = strings.TrimSpace(text)
	number, numberErr := strconv.ParseInt(text, 10, 64)
	age, ageErr := parseAge(strings.TrimPrefix(text, "-"))
	moment, momentErr := ParseTime(text)
	switch {
	case text == "earliest":
		return Spec{Kind: Earliest}, nil
	case text == "latest":
		return Spec{Kind: Latest}, nil
	case numberErr == nil && (text[0] == '+' || text[0] == '-'):
		return Spec{Kind: Shift, Offset: number}, nil
	case numberErr == nil:
		return Spec{Kind: AtOffset, Offset: number}, nil
	case ageErr == nil:
		return Spec{Kind: AtTime, Time: now.Add(-age)}, nil
	case momentErr == nil:
		return Spec{Kind: AtTime, Time: moment}, nil
	}
	return Spec{}, errors.New("want " + ShiftHelp)
}

// parseAge is time.ParseDuration with days before the rest.
func parseAge(text string) (time.Duration, error) {
	days, rest, found := strings.Cut(text, "d")
	if !found {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	hours, daysErr := time.ParseDuration(days + "h")
	age, err := time.ParseDuration(rest)
	if strings.Trim(days, "0123456789.") != "" || age < 0 || hours > (math.MaxInt64-age)/24 {
		return 0, errors.New("not an age")
	}
	return 24*hours + age, errors.Join(daysErr, err)
}

// ParseTime reads RFC 3339, also as databases and strftime write it. A zone is required: guessing one would misplace records.
func ParseTime(text string) (time.Time, error) {
	text = strings.Replace(text, " ", "T", 1)
	if moment, err := time.Parse("2006-01-02T15:04:05Z0700", text); err == nil {
		return moment, nil
	}
	return time.Parse(time.RFC3339, text)
}

// Shifted moves a committed offset, and keeps it within a partition's offsets.
func (s Spec) Shifted(committed, start, end int64) int64 {
	return max(committed+min(s.Offset, end-committed), start)
}
