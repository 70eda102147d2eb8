package sdk_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

const module = "github.com/millrace/millrace"

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(content)
}

func goTool(t *testing.T, dir string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, out)
	}
	return string(out)
}

func TestLinksNoServerCode(t *testing.T) {
	t.Parallel()
	deps := goTool(t, ".", "list", "-deps", ".")
	rig.Same(t, true, strings.Contains(deps, "franz-go"))
	rig.Same(t, nil, regexp.MustCompile(`.*(etcd|/aws/|minio|sqlite|`+module+`/[^s]).*`).FindAllString(deps, -1))
}

func TestTheManualsProgramRunsInAnotherModule(t *testing.T) {
	t.Parallel()
	program := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindStringSubmatch(readFile(t, "../docs/sdk.md"))[1]
	rig.Same(t, true, strings.Count(program, "\n") < 25)
	root, err := filepath.Abs("..")
	rig.Must(t, err)
	dir := t.TempDir()
	for name, content := range map[string]string{
		"main.go": strings.ReplaceAll(program, "127.0.0.1:9092", broker.Addr()),
		"go.sum":  readFile(t, "../go.sum"),
		// Our own requirements, so that nothing has to be downloaded.
		"go.mod": strings.Replace(readFile(t, "../go.mod"), module, "example.com/hello", 1) +
			"\nrequire " + module + " v0.0.0\nreplace " + module + " => \"" + root + "\"\n",
	} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	rig.Same(t, true, strings.HasPrefix(goTool(t, dir, "run", "."), "ada hello <nil>\n"))
}

func TestTheManualNamesEverySetting(t *testing.T) {
	manual := readFile(t, "../docs/sdk.md")
	for _, name := range sdk.SettingNames() {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/sdk.md lacks %s", name)
		}
	}
}

// It is not parallel, so no other client is alive while it runs.
func TestNoGoroutineOutlivesClose(t *testing.T) {
	f := setupSerial(t, 2)
	clientStacks := func() int {
		dump := make([]byte, 16<<20)
		return len(regexp.MustCompile(`created by (github.com/twmb/franz-go|`+module+`/sdk\.)|`+module+`/sdk\.\(`).FindAll(dump[:runtime.Stack(dump, true)], -1))
	}
	p := f.producer(sdk.BatchSize(1000))
	p.SendAsync(f.ctx, message{Topic: f.topic}, nil)
	p.SendAsync(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 5000)}, nil)
	rig.Must(t, p.Flush(f.ctx))
	member, alone := f.member(), f.consumer(sdk.Topics(f.topic), sdk.StartAt(sdk.Earliest()))
	f.take(member, 1)
	f.take(alone, 1)
	member.CommitAsync(nil)
	rig.Same(t, true, clientStacks() > 0)

	rig.Must(t, p.Close())
	rig.Must(t, member.Close())
	rig.Must(t, alone.Close())
	f.admin.Close()
	f.eventually("every goroutine has ended", func() bool { return clientStacks() == 0 })
}
