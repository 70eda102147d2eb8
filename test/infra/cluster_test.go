//go:build infra

package infra

import (
	"errors"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

func TestTheLocalClusterServesStopsAndKeepsItsData(t *testing.T) {
	t.Parallel()
	var addrs []string
	env := []string{"CLUSTER_DATA=" + t.TempDir()}
	for _, group := range []string{"KAFKA", "HTTP", "STORE"} {
		three := []string{rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t)}
		addrs = append(addrs, three...)
		env = append(env, "CLUSTER_"+group+"_PORTS="+strings.ReplaceAll(strings.Join(three, " "), "127.0.0.1:", ""))
	}
	script := func() *exec.Cmd {
		cmd := rig.Command(t, "bash", root+"/localstack/cluster.sh", rig.Millrace(t).Path)
		cmd.Env = append(cmd.Env, env...)
		return cmd
	}
	run := func(use func()) {
		cluster := rig.Start(t, "cluster.sh", script(), nil)
		defer func() { // also after a failure, since killing the script would leave its servers behind
			rig.Must(t, syscall.Kill(cluster.PID(), syscall.SIGTERM))
			if code := cluster.Wait(); code != 0 {
				t.Errorf("exit code %d", code)
			}
			for _, addr := range addrs {
				if rig.Listens(addr)() == nil {
					t.Errorf("%s still listens", addr)
				}
			}
		}()
		rig.Eventually(t, "the cluster", func() error {
			if !strings.Contains(cluster.Log(), "Zone c  Kafka "+addrs[2]) {
				return errors.New(cluster.Log())
			}
			return nil
		})
		use()
	}
	run(func() {
		produce := rig.Command(t, "kcat", "-P", "-b", addrs[0], "-t", "orders")
		produce.Stdin = strings.NewReader("tea\n")
		rig.Run(t, produce)
		if _, stderr, err := rig.Try(script()); err == nil || !strings.Contains(stderr, "is taken") {
			t.Errorf("a second cluster on the same ports: %v, %s", err, stderr)
		}
	})
	run(func() {
		if got := rig.Run(t, rig.Command(t, "kcat", "-C", "-e", "-b", addrs[2], "-t", "orders")); got != "tea\n" {
			t.Errorf("read %q", got)
		}
	})
}
