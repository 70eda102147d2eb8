package cli_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

func TestExecute(t *testing.T) {
	for _, tc := range []struct {
		name, args, env string
		code            int
		output          string
	}{
		{"flag", "topic show --linger-ms 3", "", 0, "3"},
		{"variable meets a required flag", "topic show", "7", 0, "7"},
		{"flag beats variable", "topic show --linger-ms 3", "7", 0, "3"},
		{"bad variable", "topic show", "soon", 2, "MILLRACE_LINGER_MS"},
		{"missing flag", "topic show", "", 2, "linger-ms"},
		{"unknown flag", "topic show --nope", "", 2, "`millrace topic show --help`"},
		{"stray argument", "topic show x", "7", 2, `"x"`},
		{"misspelt command", "topik", "", 2, `did you mean "topic"`},
		{"misspelt subcommand", "topic shw", "", 2, `did you mean "show"`},
		{"unknown shell", "completion nope", "", 2, "unknown command"},
		{"failure", "fail", "", 1, `millrace: first; second \x1b[2J\xff\u202e` + "\n"},
		{"usage error from a command", "misuse", "", 2, "wrong"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Setenv("MILLRACE_LINGER_MS", tc.env)
			t.Setenv("MILLRACE_HELP", "not a boolean")
			var linger int
			show := &cobra.Command{Use: "show", Args: cobra.NoArgs, Run: func(cmd *cobra.Command, _ []string) { cmd.Println(linger) }}
			show.Flags().IntVar(&linger, "linger-ms", 0, "")
			if err := show.MarkFlagRequired("linger-ms"); err != nil {
				t.Fatal(err)
			}
			returning := func(name string, err error) *cobra.Command {
				return &cobra.Command{Use: name, RunE: func(*cobra.Command, []string) error { return err }}
			}
			root, topic := &cobra.Command{Use: "millrace"}, &cobra.Command{Use: "topic"}
			topic.AddCommand(show)
			root.AddCommand(topic, returning("fail", errors.New("first\nsecond \x1b[2J\xff\u202e")), returning("misuse", cli.Usagef("wrong")))
			var out strings.Builder
			root.SetOut(&out)
			root.SetErr(&out)
			root.SetArgs(strings.Fields(tc.args))

			code := cli.Execute(t.Context(), root)
			if code != tc.code || !strings.Contains(out.String(), tc.output) || strings.Count(out.String(), "\n") != 1 {
				t.Errorf("exit %d with %q, want exit %d and one line with %q", code, out.String(), tc.code, tc.output)
			}
		})
	}
}
