//go:build infra

package infra

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// fakeECS stands in for AWS's command line. It records each call, one argument to a line, and every task exits 3.
const fakeECS = `#!/bin/sh
printf '%s\n' "$@" >>"$(dirname "$0")/calls"
case "$*" in
*run-task*) echo arn:aws:ecs:eu-west-1:1:task/millrace/abc ;;
*lastStatus*) echo STOPPED ;;
*exitCode*) echo 3 ;;
*filter-log-events*) echo "its output" ;;
esac
`

// tryClusterScript runs cluster.sh on the example's real outputs.
func tryClusterScript(t *testing.T, w *workspace) {
	bin := t.TempDir()
	write(t, filepath.Join(bin, "aws"), fakeECS)
	run := func(wantExit int, args ...string) (stdout, calls string) {
		t.Helper()
		write(t, filepath.Join(bin, "calls"), "")
		cmd := rig.Command(t, filepath.Join(w.dir, "cluster.sh"), args...)
		cmd.Env = append(append(cmd.Env, w.env...), "PATH="+bin+":"+os.Getenv("PATH"), "TERRAFORM="+rig.Program(t, "tofu"))
		stdout, stderr, _ := rig.Try(cmd)
		if cmd.ProcessState.ExitCode() != wantExit {
			t.Fatalf("%v exits %d: %s", args, cmd.ProcessState.ExitCode(), stderr)
		}
		return stdout, read(t, filepath.Join(bin, "calls"))
	}
	after := func(calls, flag string) string {
		_, rest, _ := strings.Cut(calls, flag+"\n")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	args := []string{"repair", "--topic", `a "b", \c`}
	stdout, calls := run(3, append([]string{"millrace"}, args...)...)
	var overrides struct{ ContainerOverrides []struct{ Command []string } }
	rig.Must(t, json.Unmarshal([]byte(after(calls, "--overrides")), &overrides))
	rig.Same(t, args, overrides.ContainerOverrides[0].Command)
	var network struct {
		AwsvpcConfiguration struct{ Subnets, SecurityGroups []string }
	}
	rig.Must(t, json.Unmarshal([]byte(after(calls, "--network-configuration")), &network))
	rig.Same(t, 2, len(network.AwsvpcConfiguration.SecurityGroups))
	rig.Same(t, []string{"its output\n", "tools/millrace/abc", "millrace-tools:1"},
		[]string{stdout, after(calls, "--log-stream-names"), filepath.Base(after(calls, "--task-definition"))})

	for verb, count := range map[string]string{"stop": "0", "start": "1"} {
		_, calls = run(0, verb)
		rig.Same(t, 3, strings.Count(calls, "--desired-count\n"+count+"\n"))
	}
	_, calls = run(0, "shell", "2")
	rig.Same(t, true, strings.HasPrefix(after(calls, "--instance-id"), "i-"))
	run(2, "shell", "3")
}
