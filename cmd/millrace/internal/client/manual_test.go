package client

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/test/rig"
)

var rewrite = flag.Bool("rewrite", false, "regenerate the reference in docs/cli.md")

const (
	manualPath      = "../../../../docs/cli.md"
	referenceMarker = "<!-- The rest is generated: go test ./cmd/millrace/internal/client -run Manual -rewrite -->\n"
)

func leaves(cmd *cobra.Command) (all []*cobra.Command) {
	if !cmd.HasSubCommands() {
		return []*cobra.Command{cmd}
	}
	for _, child := range cmd.Commands() {
		all = append(all, leaves(child)...)
	}
	return all
}

func TestManualListsEveryFlag(t *testing.T) {
	var reference strings.Builder
	for _, cmd := range leaves(newRoot()) {
		fmt.Fprintf(&reference, "\n### %s %s\n\n%s.\n\n```sh\n", cmd.Parent().CommandPath(), cmd.Use, cmd.Short)
		for line := range strings.Lines(cmd.Example + "\n") {
			reference.WriteString(strings.TrimLeft(line, " "))
		}
		reference.WriteString("```\n")
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		cmd.LocalNonPersistentFlags().VisitAll(own.AddFlag)
		fmt.Fprintf(&reference, "\n```text\n%s```\n", own.FlagUsages())
	}
	manual, err := os.ReadFile(manualPath)
	rig.Same(t, nil, err)
	prose, listed, _ := strings.Cut(string(manual), referenceMarker)
	if *rewrite {
		rig.Same(t, nil, os.WriteFile(manualPath, []byte(prose+referenceMarker+reference.String()), 0o600))
		return
	}
	rig.Same(t, reference.String(), listed)
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, cmd := range leaves(newRoot()) {
		contains(t, cmd.Example, cmd.CommandPath())
		for line := range strings.Lines(cmd.Example) {
			for _, call := range strings.Split(line, "millrace ")[1:] {
				call, _, _ = strings.Cut(call, "|")
				found, args, err := newRoot().Find(strings.Fields(call))
				rig.Same(t, nil, err)
				rig.Same(t, nil, found.ParseFlags(args))
				rig.Same(t, nil, found.ValidateArgs(found.Flags().Args()))
				rig.Same(t, nil, found.ValidateRequiredFlags())
			}
		}
	}
}
