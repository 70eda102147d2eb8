package inspect

import (
	"fmt"
	"slices"
	"time"
)

// Grade says whether a cluster can work with what a check found.
type Grade string

// The grades. It works in spite of a warning.
const (
	OK      Grade = "ok"
	Warning Grade = "warning"
	Failure Grade = "failure"
)

// Finding is the outcome of one check. Unless it is OK, Detail ends in the remedy.
type Finding struct {
	Check  string `json:"check"`
	Grade  Grade  `json:"result"`
	Detail string `json:"detail"`
}

// Findings is a list of them.
type Findings []Finding

// Add appends a finding.
func (f *Findings) Add(check string, grade Grade, format string, args ...any) {
	*f = append(*f, Finding{check, grade, fmt.Sprintf(format, args...)})
}

// Judge adds a failure if there is an error, or else what is well, and reports which.
func (f *Findings) Judge(check string, err error, well string) (ok bool) {
	if err != nil {
		f.Add(check, Failure, "%v", err)
	} else {
		f.Add(check, OK, "%s", well)
	}
	return err == nil
}

// Failures counts them.
func (f Findings) Failures() (n int) {
	for _, finding := range f {
		if finding.Grade == Failure {
			n++
		}
	}
	return n
}

func median(took []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(took))[len(took)/2].Round(100 * time.Microsecond)
}
