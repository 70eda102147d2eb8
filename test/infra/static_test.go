//go:build infra

package infra

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

func TestTerraformIsFormatted(t *testing.T) {
	rig.Run(t, rig.Command(t, "tofu", "fmt", "-check", "-diff", "-recursive", root+"/infra", root+"/localstack"))
}

func TestModulesOnMocks(t *testing.T) {
	t.Parallel()
	for _, module := range []string{"storage", "network", "etcd", "agents", "colocated"} {
		t.Run(module, func(t *testing.T) {
			w := newWorkspace(t, "infra/modules/"+module)
			write(t, filepath.Join(w.dir, "etcd-v3.6.17-linux-arm64.tar.gz"), "")
			if out := w.run("test"); strings.Contains(out, " 0 passed") {
				t.Error(out)
			}
		})
	}
	// The two examples take in every module.
	newWorkspace(t, "infra/example").run("validate")
	newWorkspace(t, "infra/small").run("validate")
	newWorkspace(t, "localstack/terraform").run("validate")
}

func TestComposeHasOneStoreInEachProfile(t *testing.T) {
	for flags, want := range map[string]string{
		"":                     "agent-a agent-b agent-c etcd minio",
		"--profile localstack": "agent-a agent-b agent-c bucket etcd localstack",
	} {
		cmd := rig.Command(t, "docker-compose", append(strings.Fields(flags), "config", "--services")...)
		cmd.Dir = root + "/localstack"
		services := strings.Fields(rig.Run(t, cmd))
		slices.Sort(services)
		if got := strings.Join(services, " "); got != want {
			t.Errorf("with %q: got %s, want %s", flags, got, want)
		}
	}
}

// GoReleaser's check wants a git remote to release to, which a checkout need not have.
func TestTheReleaseConfigIsValid(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, ".goreleaser.yaml"), read(t, root+"/.goreleaser.yaml"))
	rig.Run(t, rig.Command(t, "git", "-C", dir, "init"))
	rig.Run(t, rig.Command(t, "git", "-C", dir, "remote", "add", "origin", "https://example.com/owner/millrace.git"))
	check := rig.Command(t, "goreleaser", "check")
	check.Dir = dir
	rig.Run(t, check)
}
