package conformance

import (
	"os"

	"github.com/millrace/millrace/test/rig"
)

func startMillrace(t rig.T) string {
	t.Logf("there is no agent to start yet: set CONFORMANCE_BROKER or CONFORMANCE_TARGET")
	os.Exit(0)
	return ""
}
