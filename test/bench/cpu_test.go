//go:build bench

package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// cpuOf adds up the seconds that running processes have used.
func cpuOf(t *testing.T, processes ...*rig.Process) (seconds float64) {
	const userTimeAfterName, ticksPerSecond = 11, 100
	for _, p := range processes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
		rig.Must(t, err)
		_, afterName, _ := strings.Cut(string(stat), ") ")
		for _, field := range strings.Fields(afterName)[userTimeAfterName:][:2] {
			ticks, err := strconv.ParseFloat(field, 64)
			rig.Must(t, err)
			seconds += ticks / ticksPerSecond
		}
	}
	return seconds
}

// loadCPU is the seconds that the test has used, with the programs that it ran to their end.
func loadCPU() (seconds float64) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage)
		seconds += float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
	}
	return seconds
}
