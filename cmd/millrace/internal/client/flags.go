package client

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

const positionHelp = "earliest, latest, an offset, a time (2026-01-31T09:00:00Z) or an age (90m)"

// positionFlag is a flag that names a place in a partition.
type positionFlag struct {
	text string
	at   sdk.Position
}

func (p *positionFlag) String() string { return p.text }
func (p *positionFlag) Type() string   { return "POSITION" }

func (p *positionFlag) Set(text string) error {
	offset, offsetErr := strconv.ParseUint(text, 10, 63)
	age, ageErr := time.ParseDuration(text)
	moment, momentErr := parseTime(text)
	switch {
	case text == "earliest":
		p.at = sdk.Earliest()
	case text == "latest":
		p.at = sdk.Latest()
	case offsetErr == nil:
		p.at = sdk.AtOffset(int64(offset))
	case ageErr == nil:
		p.at = sdk.AtTime(time.Now().Add(-age.Abs()))
	case momentErr == nil:
		p.at = sdk.AtTime(moment)
	default:
		return errors.New("want " + positionHelp)
	}
	p.text = text
	return nil
}

// parseTime reads RFC 3339, also as databases and strftime write it. A zone is required: guessing one would misplace records.
func parseTime(text string) (time.Time, error) {
	text = strings.Replace(text, " ", "T", 1)
	if moment, err := time.Parse("2006-01-02T15:04:05Z0700", text); err == nil {
		return moment, nil
	}
	return time.Parse(time.RFC3339, text)
}

// required adds the flag, and makes the command refuse to run without it.
func (p *positionFlag) required(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Var(p, name, usage+": "+positionHelp)
	_ = cmd.MarkFlagRequired(name) // fails only for a flag that does not exist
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
}

func (f *recordFormat) addFlags(cmd *cobra.Command) {
	addChoice(cmd, &f.name, "format", "a value per line, or JSON Lines with key, value, headers and timestamp", formatLines, formatJSON)
	cmd.Flags().StringVar(&f.keySeparator, "key-separator", "", "each line is a key, this `TEXT` and the value; \\t is a tab")
}

func (f *recordFormat) check() error {
	if f.name == formatJSON && f.keySeparator != "" {
		return cli.Usagef("--key-separator does not apply to --format json")
	}
	f.keySeparator = strings.ReplaceAll(f.keySeparator, `\t`, "\t")
	return nil
}

func addPartitionFilter(cmd *cobra.Command, partitions *[]int32) {
	cmd.Flags().Int32SliceVar(partitions, "partition", nil, "only partition `N`; repeat for more")
	cmd.Flags().Lookup("partition").DefValue = "" // or help shows "(default [])"
}
