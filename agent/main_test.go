package agent_test

import (
	"flag"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the slow tests only wait; the command line still overrides this
	os.Exit(m.Run())
}
