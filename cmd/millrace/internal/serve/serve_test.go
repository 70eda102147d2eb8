package serve

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/test/rig"
)

const manual = "../../../../docs/configuration.md"

func code(text string) string {
	if text == "" || text == "[]" {
		return ""
	}
	return "`" + strings.Trim(text, "[]") + "`"
}

func TestTheManualListsEveryFlag(t *testing.T) {
	dev, full := devCommand().Flags(), agentCommand().Flags()
	table := "| flag | default | meaning |\n|---|---|---|\n"
	row := func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		standard := code(f.DefValue)
		switch inDev := dev.Lookup(f.Name); {
		case inDev == nil:
			usage += " (`agent` only)"
		case full.Lookup(f.Name) == nil:
			usage += " (`dev` only)"
		case inDev.DefValue != f.DefValue:
			standard += "; `dev` " + code(inDev.DefValue)
		}
		table += fmt.Sprintf("| %s | %s | %s |\n", code(strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(value))), standard, usage)
	}
	dev.VisitAll(func(f *pflag.Flag) {
		if full.Lookup(f.Name) == nil {
			row(f)
		}
	})
	full.VisitAll(row)
	rig.CheckManual(t, manual, "flags", table)
}

func TestTheManualListsEveryTopicSetting(t *testing.T) {
	table := "| topic setting | cluster default | default | effect |\n|---|---|---|---|\n"
	var idle strings.Builder
	for _, s := range topicconfig.All {
		if s.Effect == "" {
			fmt.Fprintf(&idle, "- `%s`\n", s.Name)
			continue
		}
		table += fmt.Sprintf("| `%s` | %s | %s | %s |\n", s.Name, code(s.ClusterName), strings.Replace(code(s.Default), "`9223372036854775807`", "no limit", 1), s.Effect)
	}
	rig.CheckManual(t, manual, "topic settings", table)
	table = "| cluster setting | flag | default | effect |\n|---|---|---|---|\n"
	for _, s := range topicconfig.Cluster {
		table += fmt.Sprintf("| `%s` | %s | %s | %s |\n", s.ClusterName, code(s.Flag), code(s.Default), s.Effect)
	}
	rig.CheckManual(t, manual, "cluster settings", table)
	table = "| group setting | default | effect |\n|---|---|---|\n"
	for _, s := range topicconfig.Group {
		table += fmt.Sprintf("| `%s` | %s | %s |\n", s.Name, code(s.Default), cmp.Or(s.Effect, "None: assignments are made at once."))
	}
	rig.CheckManual(t, manual, "group settings", table)
	rig.CheckManual(t, manual, "settings without effect", idle.String())
}

func TestFlagsAndVariablesReachTheConfig(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("\ufeffopen sesame\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("MILLRACE_CACHE_SIZE", "3GiB")
	o, flags := &options{config: agent.DefaultConfig()}, pflag.NewFlagSet("", pflag.ContinueOnError)
	o.addFlags(flags)
	for _, step := range []func() error{
		func() error {
			return flags.Parse([]string{"--linger-ms=250", "--batch-size=4096", "--acls=log", "--zone-subnets=10.1.2.3/16=a,10.2.0.0/16=b", "--superuser-password-file", file})
		},
		func() error { return cli.BindEnv(flags) },
		func() error { return o.complete(t.Output()) },
	} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}
	if c := o.config; c.Linger != 250*time.Millisecond || c.BatchSize != 4096 || c.CacheSize != 3<<30 || !c.Security.LogACLs || c.Security.DisableACLs ||
		len(c.ZoneSubnets) != 2 || !strings.Contains(fmt.Sprint(c.ZoneSubnets), "10.1.0.0/16:a") || c.Security.SuperuserPassword != "open sesame" {
		t.Fatalf("got %+v", c)
	}
}

func TestMistakesAreUsageErrorsAndHelpShowsNoSecret(t *testing.T) {
	t.Setenv("MILLRACE_SUPERUSER_PASSWORD", "hunter2")
	t.Setenv("MILLRACE_ETCD_PASSWORD", "hunter2")
	for args, want := range map[string]string{
		"agent":                         "--etcd",
		"dev --cache-size 1GB":          "GiB",
		"dev --linger-ms -1":            "milliseconds",
		"dev --zone-subnets 10.0.0.0/8": "CIDR=ZONE",
		"dev --log-format xml":          "json",
		"dev --acls=warn":               "false or log",
		"agent --help":                  "MILLRACE_SUPERUSER_PASSWORD",
	} {
		var out strings.Builder
		root := &cobra.Command{Use: "millrace"}
		root.AddCommand(Commands()...)
		root.SetArgs(strings.Fields(args))
		root.SetOut(&out)
		root.SetErr(&out)
		exit := cli.Execute(t.Context(), root)
		if (exit == cli.ExitUsage) == strings.HasSuffix(args, "help") || !strings.Contains(out.String(), want) || strings.Contains(out.String(), "hunter2") {
			t.Errorf("%s: exit %d with %s", args, exit, &out)
		}
	}
}
