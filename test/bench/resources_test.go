//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// profile returns the CPU seconds that the agent spends during work, in all and outside zstd and S2.
func (s *system) profile(work func()) (all, besidesCodecs float64) {
	// A profile's length is fixed in advance, so short ones follow each other until the work is done.
	var files []string
	var profiler sync.WaitGroup
	working, done := context.WithCancel(s.Context())
	defer done()
	profiler.Go(func() {
		for dir := s.TempDir(); working.Err() == nil; {
			files = append(files, filepath.Join(dir, fmt.Sprint(len(files), ".pprof")))
			rig.Must(s.T, os.WriteFile(files[len(files)-1], []byte(s.agent.Get("/debug/pprof/profile?seconds=4")), 0o600))
		}
	})
	before := s.agent.Metric("process_cpu_seconds_total")
	work()
	all = s.agent.Metric("process_cpu_seconds_total") - before
	done()
	profiler.Wait()
	top := rig.Run(s, rig.Command(s, "go", append([]string{"tool", "pprof", "-top", "-unit=s", "-nodefraction=0", "-ignore=compress/(zstd|huff0|s2)"}, files...)...))
	s.Logf("%.1500s", top)
	found := regexp.MustCompile(`accounting for [\d.]+s, ([\d.]+)% of`).FindStringSubmatch(top)
	percent, _ := strconv.ParseFloat(found[1], 64)
	return all, all * percent / 100
}

func TestResources(t *testing.T) {
	tb := newTable(t, "resources", "data, in and out again", "produce MiB/s", "CPU s a GiB", "without zstd and S2", "peak memory MiB")
	s := millrace(t, false)
	for _, count := range []int{records, 10 * records} {
		gib := float64(count) / (1 << 20)
		m := medians(func() (figures []float64) {
			s.agent.Restart()
			s.withTopic(16, func(topic string) {
				var in float64
				all, besides := s.profile(func() {
					in = s.bench("--topic", topic, "--records", count, "--read", "none").Produce.MiB
					s.consume(topic, count)
				})
				figures = []float64{in, all / gib, besides / gib, peakMiB(t, s.agent.Process)}
			})
			return figures
		})
		tb.row("%.2f GiB | %.0f | %.1f | %.1f | %.0f", gib, m[0], m[1], m[2], m[3])
	}
}
