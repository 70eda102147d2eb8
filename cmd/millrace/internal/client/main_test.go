package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk/millracetest"
	"github.com/millrace/millrace/test/rig"
)

var broker *millracetest.Broker

// terminal is a stream that the commands take for a terminal.
type terminal struct {
	io.Reader
	io.Writer
}

func TestMain(m *testing.M) {
	isTerminal = func(stream any) bool { _, ok := stream.(terminal); return ok }
	err := flag.Set("test.parallel", "8") // the tests mostly wait
	if err == nil {
		broker, err = millracetest.New()
	}
	if err == nil {
		err = errors.Join(os.Setenv("MILLRACE_BROKERS", broker.Addr()), os.Setenv("MILLRACE_REGISTRY", broker.RegistryURL()))
	}
	if err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := broker.Close(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "millrace"}
	root.AddCommand(Commands()...)
	return root
}

// shell runs commands. In them, $T is a name that no other test uses.
type shell struct {
	*testing.T
	ctx      context.Context
	name     string
	in       io.Reader
	out      io.Writer // instead of capturing, if set
	terminal bool
}

func newShell(t *testing.T) shell {
	t.Parallel()
	return shell{T: t, ctx: t.Context(), name: "t" + rand.Text(), in: strings.NewReader("")}
}

func (s shell) typing(input string) shell { s.in = strings.NewReader(input); return s }
func (s shell) onTerminal() shell         { s.terminal = true; return s }

func (s shell) run(line string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	root := newRoot()
	root.SetArgs(strings.Fields(strings.ReplaceAll(line, "$T", s.name)))
	root.SetIn(s.in)
	root.SetOut(&out)
	root.SetErr(&errs)
	if s.terminal {
		root.SetIn(terminal{Reader: s.in})
		root.SetOut(terminal{Writer: &out})
		root.SetErr(terminal{Writer: &errs})
	}
	if s.out != nil {
		root.SetOut(s.out)
	}
	ctx, cancel := context.WithTimeout(s.ctx, rig.Patience)
	defer cancel()
	code = cli.Execute(ctx, root)
	if ctx.Err() == context.DeadlineExceeded {
		s.Errorf("%s did not end", line)
	}
	return code, strings.ReplaceAll(out.String(), s.name, "$T"), strings.ReplaceAll(errs.String(), s.name, "$T")
}

func (s shell) ok(line string) string {
	s.Helper()
	code, out, errs := s.run(line)
	if code != 0 {
		s.Fatalf("%s: exit %d: %s", line, code, errs)
	}
	return out
}

// prints compares the output with runs of spaces taken as one.
func (s shell) prints(line string, want ...string) {
	s.Helper()
	rig.Same(s.T, strings.Join(want, "\n"), squeeze(s.ok(line)))
}

func squeeze(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n")
}

func (s shell) fails(wantCode int, line string, parts ...string) {
	s.Helper()
	code, _, errs := s.run(line)
	if code != wantCode || strings.Count(errs, "\n") != 1 {
		s.Errorf("%s: exit %d with %q, want exit %d and one line", line, code, errs, wantCode)
	}
	contains(s.T, errs, parts...)
}

func (s shell) decode(line string, into any) {
	s.Helper()
	if err := json.Unmarshal([]byte(s.ok(line)), into); err != nil {
		s.Fatal(err)
	}
}

// eventually waits for output, since Kafka shows some changes only a moment after acknowledging them.
func (s shell) eventually(line, part string) {
	s.Helper()
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(20 * time.Millisecond) {
		_, out, errs := s.run(line)
		if strings.Contains(squeeze(out+errs), part) {
			return
		}
		if time.Now().After(deadline) {
			s.Fatalf("%s never printed %q; last: %s%s", line, part, out, errs)
		}
	}
}

func (s shell) file(content string) string {
	path := filepath.Join(s.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		s.Fatal(err)
	}
	return path
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}
