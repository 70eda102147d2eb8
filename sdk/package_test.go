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

func readFile(t testing.TB, path string) string {
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(content)
}

func goTool(t testing.TB, dir string, args ...string) string {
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
	// Those two packages hold only names and numbers that both sides of the wire need.
	deps := strings.NewReplacer(module+"/internal/format\n", "", module+"/internal/report\n", "", module+"/internal/tagged\n", "").Replace(goTool(t, ".", "list", "-deps", "."))
	rig.Same(t, true, strings.Contains(deps, "franz-go"))
	rig.Same(t, nil, regexp.MustCompile(`.*(etcd|/aws/|minio|sqlite|pgx|mysql|prometheus|opentelemetry|`+module+`/[^s]).*`).FindAllString(deps, -1))
}

// buildFromManual builds the nth program of the manual in a module of its own, with the test's broker and topics.
func buildFromManual(f *fixture, nth int) *exec.Cmd {
	program := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindAllStringSubmatch(readFile(f, "../docs/sdk.md"), -1)[nth][1]
	rig.Same(f, true, strings.Count(program, "\n") < 60)
	root, err := filepath.Abs("..")
	rig.Must(f, err)
	dir := f.TempDir()
	for name, content := range map[string]string{
		"main.go": strings.NewReplacer("127.0.0.1:9092", broker.Addr(), "http://127.0.0.1:8080", broker.RegistryURL(), `"orders`, `"`+f.topic, `"greetings`, `"`+f.topic, `Group("shipping`, `Group("`+f.topic).Replace(program),
		"go.sum":  readFile(f, "../go.sum"),
		// Our own requirements, so that nothing has to be downloaded.
		"go.mod": strings.Replace(readFile(f, "../go.mod"), module, "example.com/hello", 1) +
			"\nrequire " + module + " v0.0.0\nreplace " + module + " => \"" + root + "\"\n",
	} {
		rig.Must(f, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	goTool(f, dir, "build", "-o", "program")
	return exec.Command(filepath.Join(dir, "program"))
}

func TestTheManualsFirstProgram(t *testing.T) {
	rig.Same(t, "ada hello\n", rig.Run(t, buildFromManual(setup(t, 1), 0)))
}

func TestTheManualsService(t *testing.T) {
	f := setup(t, 1)
	f.fill(`{"item": "tea", "cents": 350}`, `{"item": "unpaid"}`, "not JSON")
	service := rig.Start(t, "the service", buildFromManual(f, 1), nil)
	f.eventually("it has dealt with all three", func() bool {
		return strings.Contains(service.Log(), "shipping tea") && strings.Count(service.Log(), "set a record aside") == 2
	})
	rig.Same(t, 0, service.Terminate())
	rig.Same(t, 3, f.committed())
	rig.Same(t, []string{"not JSON", `{"item": "unpaid"}`}, sorted(values(f.read(f.topic+".dead"))))
}

func TestTheManualsSchemas(t *testing.T) {
	rig.Same(t, "tea\n", rig.Run(t, buildFromManual(setup(t, 1), 2)))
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
