//go:build servers

package cluster

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

func TestTheSchemaPagesCommands(t *testing.T) {
	t.Parallel()
	dev := rig.StartDev(t, t.TempDir())
	cmd := shell(t, t.TempDir(), strings.Join(testedCommands(t, "docs/schemas.md"), ""))
	cmd.Env = append(cmd.Env, "MILLRACE_BROKERS="+dev.Addr, "MILLRACE_REGISTRY=http://"+dev.HTTP)
	if out := rig.Run(t, cmd); !strings.HasSuffix(out, `{"item":"tea"}`+"\n") {
		t.Error(out)
	}
}
