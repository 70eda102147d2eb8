package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/report"
)

// ask gets one of Millrace's reports. Another broker has none, which leaves the answer as it is.
func (c call) ask(about report.Subject, name string, answer any) error {
	err := report.Ask(c.ctx, c.client, report.Question{About: about, Name: name}, answer)
	if errors.Is(err, report.ErrNotOffered) {
		c.note("Only Millrace tells the %s in full.", about)
		return nil
	}
	return err
}

func addSort[Order any](cmd *cobra.Command, by *string, usage string, orders map[string]Order) {
	addChoice(cmd, by, "sort", usage, append([]string{"name"}, slices.Sorted(maps.Keys(orders))...)...)
}

// sizeCells are under sizeHeading, and are empty for nil.
func sizeCells(s *report.Size) []any {
	if s == nil {
		return []any{"", "", ""}
	}
	records := fmt.Sprint(s.Records)
	if s.AtMost && s.Records > 0 {
		records = "≤" + records
	}
	return []any{records, humanize.IBytes(uint64(s.Bytes)), humanize.IBytes(uint64(s.StoredBytes))}
}

var sizeHeading, delayHeading = []any{"RECORDS", "SIZE", "STORED"}, []any{"BEHIND", "LAST COMMIT"}

// delayCells are under delayHeading, and are empty for nil.
func delayCells(d *report.Delay) []any {
	if d == nil {
		return []any{"", ""}
	}
	behind, commit := span(d.BehindMs), ""
	if d.AtLeast {
		behind = "≥" + behind
	}
	if d.CommitAgeMs >= 0 {
		commit = span(d.CommitAgeMs) + " ago"
	}
	return []any{behind, commit}
}

// span is written as --to and --from take an age.
func span(ms int64) string {
	const dayMs = 24 * 3600_000
	switch seconds := ms / 1000; {
	case ms >= dayMs:
		return fmt.Sprintf("%dd%dh", ms/dayMs, ms%dayMs/3600_000)
	case seconds >= 3600:
		return fmt.Sprintf("%dh%dm", seconds/3600, seconds%3600/60)
	default:
		return (time.Duration(seconds) * time.Second).String()
	}
}
