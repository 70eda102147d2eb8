//go:build infra

package infra

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

const root = "../.."

func write(t *testing.T, path, text string) {
	t.Helper()
	rig.Must(t, os.WriteFile(path, []byte(text), 0o700))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(text)
}

// workspace is a copy of the project's Terraform, so that tests leave nothing in the checkout.
type workspace struct {
	t   *testing.T
	dir string
	env []string
}

// newWorkspace initialises the configuration at path, from the providers that `make tools` installed if there are any.
func newWorkspace(t *testing.T, path string) *workspace {
	t.Helper()
	top := t.TempDir()
	// Only sources are copied: a developer's state, beside them, may describe a real cluster.
	for _, pattern := range []string{"infra/modules/*/*.*", "infra/modules/*/tests/*.*", "infra/example/*.tf", "infra/example/*.sh", "infra/small/*.tf", "localstack/terraform/*.tf"} {
		files, err := filepath.Glob(filepath.Join(root, pattern))
		rig.Must(t, err)
		for _, file := range files {
			if filepath.Base(file)[0] == '.' {
				continue
			}
			target := filepath.Join(top, file[len(root):])
			rig.Must(t, os.MkdirAll(filepath.Dir(target), 0o700))
			write(t, target, read(t, file))
		}
	}
	w := &workspace{t: t, dir: filepath.Join(top, path)}
	if mirror := filepath.Join(rig.ToolsDir(), "tofu", "mirror"); exists(mirror) {
		config := filepath.Join(top, "tofurc")
		write(t, config, fmt.Sprintf("provider_installation {\n  filesystem_mirror { path = %q }\n}\n", mirror))
		w.env = append(w.env, "TF_CLI_CONFIG_FILE="+config)
	}
	w.run("init")
	return w
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (w *workspace) command(args ...string) *exec.Cmd {
	cmd := rig.Command(w.t, "tofu", args...)
	cmd.Dir = w.dir
	cmd.Env = append(append(cmd.Env, "TF_CLI_ARGS=-no-color", "TF_INPUT=0"), w.env...)
	return cmd
}

// run has no deadline but the test's, since an apply can outlast rig.Patience.
func (w *workspace) run(args ...string) string {
	w.t.Helper()
	out, err := w.command(args...).CombinedOutput()
	if err != nil {
		w.t.Fatalf("tofu %v: %v\n%s", args, err, out)
	}
	return string(out)
}

func (w *workspace) planIsEmpty() {
	w.t.Helper()
	if out, err := w.command("plan", "-detailed-exitcode").CombinedOutput(); err != nil {
		w.t.Errorf("the second plan is not empty: %v\n%s", err, out)
	}
}

// value returns a text attribute of a resource in a child module.
func (w *workspace) value(address, attribute string) string {
	w.t.Helper()
	var state struct {
		Values struct {
			Root struct {
				Children []struct {
					Resources []struct {
						Address string
						Values  map[string]any
					}
				} `json:"child_modules"`
			} `json:"root_module"`
		}
	}
	rig.Must(w.t, json.Unmarshal([]byte(rig.Run(w.t, w.command("show", "-json"))), &state))
	for _, module := range state.Values.Root.Children {
		for _, resource := range module.Resources {
			if resource.Address == address {
				return resource.Values[attribute].(string)
			}
		}
	}
	w.t.Fatalf("there is no %s", address)
	return ""
}
