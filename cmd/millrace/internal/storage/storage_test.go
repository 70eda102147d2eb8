package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/test/rig"
)

// expect runs a command, and checks its exit code and that it prints each of the texts.
func expect(t *testing.T, code int, args []string, texts ...string) (stdout string) {
	t.Helper()
	var out, errs bytes.Buffer
	root := &cobra.Command{Use: "millrace"}
	root.AddCommand(Commands()...)
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&errs)
	got, printed := cli.Execute(t.Context(), root), out.String()+errs.String()
	if got != code || strings.Contains(printed, "\x1b") {
		t.Fatalf("%q: exit code %d, want %d\n%s", args, got, code, printed)
	}
	for _, text := range texts {
		if !strings.Contains(printed, text) {
			t.Fatalf("%q does not print %q:\n%s", args, text, printed)
		}
	}
	return out.String()
}

func find(dir, pattern string) string {
	matches, _ := filepath.Glob(filepath.Join(dir, "bucket", pattern))
	if len(matches) == 0 {
		return ""
	}
	return matches[len(matches)-1]
}

// stoppedDev returns a data directory with a sealed topic, and one whose records are still in intake.
func stoppedDev(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "data #1")
	config := agent.DevConfig(dir)
	config.Listen, config.HTTP = []string{"127.0.0.1:0"}, ""
	a, err := agent.Start(t.Context(), config)
	rig.Must(t, err)
	defer func() { rig.Must(t, a.Close()) }()
	client, err := kgo.NewClient(kgo.SeedBrokers(a.Addr()), kgo.TransactionalID("t"))
	rig.Must(t, err)
	defer client.Close()
	for _, topic := range []string{"sealed", "young"} {
		age := map[string]string{"sealed": "1", "young": "999999999"}[topic]
		_, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, map[string]*string{"segment.ms": &age}, topic)
		rig.Must(t, errors.Join(err, client.BeginTransaction()))
		rig.Must(t, client.ProduceSync(t.Context(), &kgo.Record{
			Topic: topic, Key: []byte{0xff}, Value: []byte("red \x1b[31m"), Headers: []kgo.RecordHeader{{Key: "h"}},
		}).FirstErr())
		rig.Must(t, client.EndTransaction(t.Context(), kgo.TryAbort))
	}
	rig.Eventually(t, "a seal", func() error {
		if find(dir, "topics/*/*/*/*.txnindex") == "" || find(dir, "intake/*01") != "" {
			return errors.New("none yet")
		}
		return nil
	})
	expect(t, cli.ExitFailure, []string{"verify", "--data", dir}, "another millrace is using")
	return dir
}

func TestCommands(t *testing.T) {
	dir := stoppedDev(t)
	intake, log := find(dir, "intake/*"), find(dir, "topics/*/*/*/*.log.zst")
	dump := func(args ...string) []string { return append([]string{"segment", "dump"}, args...) }

	t.Run("dump", func(t *testing.T) {
		record := `key="\xff" value="red \x1b[31m" headers=[ key="h" value=null ]`
		expect(t, 0, dump("--records", intake), "topic name=young", "batch base_offset=0", record)
		expect(t, 0, dump("--records", log), "segment topic=sealed", record)
		for pattern, want := range map[string]string{
			"topics/*/*/*/*.index": "position=0", "topics/*/*/*/*.timeindex": "entry timestamp=",
			"topics/*/*/*/*.txnindex": "first_offset=0 last_offset=1", "backup/*": "backup kind=", "cluster.json": "incarnation=1",
		} {
			expect(t, 0, dump(find(dir, pattern)), want)
		}
		for line := range strings.Lines(expect(t, 0, dump("--records", "--json", "file://"+strings.ReplaceAll(intake, "#", "%23")), `"key_base64":"/w=="`)) {
			if !json.Valid([]byte(line)) {
				t.Errorf("not JSON: %s", line)
			}
		}
		for name, content := range map[string]string{"empty": "", "notes.txt": "hello", "x.log.zst": "hello", "0.index": "hello"} {
			path := filepath.Join(t.TempDir(), name)
			rig.Must(t, os.WriteFile(path, []byte(content), 0o600))
			expect(t, cli.ExitFailure, dump(path), name, "damaged")
		}
		expect(t, cli.ExitUsage, dump(dir), "is not a file")
		expect(t, cli.ExitUsage, dump("file:///"), "names no object")
	})

	t.Run("export", func(t *testing.T) {
		export := func(topic, partition string) []string {
			return []string{"segment", "export", topic, partition, t.TempDir(), "--data", dir}
		}
		expect(t, 0, export("young", "0"), "Wrote 1 records, from offset 0 up to 2")
		expect(t, cli.ExitFailure, export("young", "1"), "from 0 to 0")
		expect(t, cli.ExitFailure, export("old", "0"), "no topic")
		expect(t, cli.ExitUsage, export("young", "first"), "not a number")
	})

	t.Run("recover", func(t *testing.T) {
		recovery := []string{"recover", "--data", dir, "--quiet-period", "1ms"}
		expect(t, cli.ExitUsage, []string{"recover"}, "--store")
		expect(t, cli.ExitFailure, []string{"verify", "--store", "file://" + t.TempDir()}, "holds no cluster")
		expect(t, cli.ExitFailure, recovery, "already holds cluster")
		rig.Must(t, os.RemoveAll(filepath.Join(dir, "etcd")))
		expect(t, cli.ExitFailure, []string{"verify", "--data", dir}, "millrace recover")
		expect(t, 0, recovery, "incarnation 2: 2 topics")
	})

	t.Run("verify", func(t *testing.T) {
		expect(t, 0, []string{"verify", "--data", dir}, "checked 1 of", "Checked 2 records", " 0 problems")
		rig.Must(t, errors.Join(os.Remove(intake), os.Truncate(log, 30)))
		expect(t, cli.ExitFailure, []string{"verify", "--data", dir}, filepath.Base(intake), "it holds young/0 0-0", filepath.Base(log), "found 2 problems")
	})

	t.Run("repair", func(t *testing.T) {
		repair := func(flags ...string) []string { return append([]string{"repair", "--data", dir}, flags...) }
		expect(t, cli.ExitUsage, []string{"repair", "--store", "file://" + strings.ReplaceAll(dir, "#", "%23") + "/bucket"}, "--etcd")
		expect(t, cli.ExitFailure, repair("--topic", "old"), "no topic")
		expect(t, cli.ExitFailure, repair(), "cannot read young/0 offsets 0-0", "cannot read sealed/0 offsets 0-", "changed nothing")
		expect(t, 0, repair("--topic", "young", "--yes", "--json"), `"last_offset": 0`, `"repaired": true`)
		expect(t, 0, repair("--yes"), "gave up sealed/0")
		expect(t, 0, repair("--json"), `"damaged": []`)
		expect(t, 0, []string{"verify", "--data", dir}, " 0 problems")
	})
}
