package rig

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
)

// Main is the body of a TestMain whose tests share servers: it calls setup, runs the tests, stops
// what setup started and exits. The T is for setup alone; tests use their own.
func Main(m *testing.M, setup func(T)) {
	s := &suite{}
	s.do(func() { setup(s) })
	if !s.failed {
		s.failed = m.Run() != 0
	}
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.do(cleanup)
	}
	if s.failed {
		os.Exit(1)
	}
}

type suite struct {
	failed   bool
	cleanups []func()
}

// do runs f on a goroutine of its own, so that Fatalf can end it.
func (s *suite) do(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (s *suite) Helper()          {}
func (s *suite) Failed() bool     { return s.failed }
func (s *suite) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *suite) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *suite) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
	runtime.Goexit()
}

func (s *suite) TempDir() string {
	dir, err := os.MkdirTemp("", "millrace-test-")
	Must(s, err)
	s.Cleanup(func() { Must(s, os.RemoveAll(dir)) })
	return dir
}
