package client

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/offsetspec"
	"github.com/millrace/millrace/sdk"
)

// positionFlag is a flag that names a place in a partition.
type positionFlag struct {
	offsetspec.Spec
	text string
	// shifts is set if it may count from a committed offset.
	shifts bool
}

func (p *positionFlag) String() string { return p.text }
func (p *positionFlag) Type() string   { return "POSITION" }

func (p *positionFlag) help() string {
	return map[bool]string{false: offsetspec.Help, true: offsetspec.ShiftHelp}[p.shifts]
}

func (p *positionFlag) Set(text string) error {
	spec, err := offsetspec.Parse(text, time.Now())
	if err != nil || spec.Kind == offsetspec.Shift && !p.shifts {
		return errors.New("want " + p.help())
	}
	p.Spec, p.text = spec, text
	return nil
}

// at is the start for a shift.
func (p *positionFlag) at() sdk.Position {
	return map[offsetspec.Kind]sdk.Position{offsetspec.Latest: sdk.Latest(), offsetspec.AtOffset: sdk.AtOffset(p.Offset), offsetspec.AtTime: sdk.AtTime(p.Time)}[p.Kind]
}

// required adds the flag, and makes the command refuse to run without it.
func (p *positionFlag) required(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Var(p, name, usage+": "+p.help())
	_ = cmd.MarkFlagRequired(name) // fails only for a flag that does not exist
}

// timeFlag is a flag that takes a time or an age.
type timeFlag struct{ time.Time }

func (*timeFlag) String() string { return "" }
func (*timeFlag) Type() string   { return "TIME" }

func (t *timeFlag) Set(text string) error {
	spec, _ := offsetspec.Parse(text, time.Now())
	if t.Time = spec.Time; spec.Kind != offsetspec.AtTime {
		return errors.New("want a time (2026-01-31T09:00:00Z) or an age (90m, 7d)")
	}
	return nil
}

// choiceFlag is a flag that takes one of a few words.
type choiceFlag struct {
	value   *string
	choices []string
}

// addChoice adds a flag whose default is its first choice.
func addChoice(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	*value = choices[0]
	cmd.Flags().Var(choiceFlag{value, choices}, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func (c choiceFlag) String() string { return *c.value }
func (c choiceFlag) Type() string   { return strings.Join(c.choices, "|") }

func (c choiceFlag) Set(text string) error {
	if !slices.Contains(c.choices, text) {
		return fmt.Errorf("want %s", strings.Join(c.choices, " or "))
	}
	*c.value = text
	return nil
}

// pairsFlag gathers NAME=VALUE flags. Unlike pflag's own, it leaves commas alone: cleanup.policy=compact,delete.
type pairsFlag map[string]string

func (p pairsFlag) String() string { return "" }
func (p pairsFlag) Type() string   { return "NAME=VALUE" }

func (p pairsFlag) Set(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found || name == "" {
		return errors.New("want NAME=VALUE")
	}
	p[name] = value
	return nil
}

// The formats of produce and consume.
const (
	formatLines = "lines"
	formatJSON  = "json"
)

// recordFormat is how produce reads records and consume writes them.
type recordFormat struct {
	name, keySeparator string
	decoder            *decoder
	// base64 has every key and value printed as that.
	base64 bool
}

func (f *recordFormat) addFlags(cmd *cobra.Command) {
	addChoice(cmd, &f.name, "format", "a value per line, or JSON Lines with key, value, headers and timestamp", formatLines, formatJSON)
	cmd.Flags().StringVar(&f.keySeparator, "key-separator", "", "each line is a key, this `TEXT` and the value; \\t is a tab")
}

func (f *recordFormat) check() error {
	if f.name == formatJSON && f.keySeparator != "" {
		return cli.Usagef("--key-separator does not apply to --format json")
	}
	if f.base64 && f.name != formatJSON {
		return cli.Usagef("--base64 needs --format json")
	}
	f.keySeparator = strings.ReplaceAll(f.keySeparator, `\t`, "\t")
	return nil
}

func addPartitionFilter(cmd *cobra.Command, partitions *[]int32) {
	cmd.Flags().Int32SliceVar(partitions, "partition", nil, "only partition `N`; repeat for more")
	cmd.Flags().Lookup("partition").DefValue = "" // or help shows "(default [])"
}
