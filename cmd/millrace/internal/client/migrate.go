package client

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/migrate"
	"github.com/millrace/millrace/sdk"
)

const (
	// minMigrateRate is in MiB/s. Below it, a single batch would take hours.
	minMigrateRate, maxMigrateRate = 0.001, 1 << 20
	defaultQuiet                   = 5 * time.Second
)

// mover is the flags of the migrate commands.
type mover struct {
	here                 *target
	from, fromConfig     string
	topics               string
	config               migrate.Config
	rate                 float64
	untilEnd, sourceLost bool
	quiet                time.Duration
}

func migrateCommand(t *target) *cobra.Command {
	m := &mover{here: t, quiet: defaultQuiet}
	cmd := &cobra.Command{
		Use: "migrate", Short: "Move topics in from Kafka or another Millrace, and keep every offset",
		Long: "Copy topics from another cluster, which is only read, into the one at --brokers. Run plan, then copy. Once a topic's\n" +
			"producers have stopped on the source, finish opens it for writing here.",
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&m.from, "from", "", "the source's `ADDR`s, separated by commas (default: those in --from-config)")
	flags.StringVar(&m.fromConfig, "from-config", "", "a .properties `FILE` of client settings for the source, such as its TLS and SASL")
	flags.StringVar(&m.topics, "topics", "", "only topics whose whole name matches this `REGEX` (default: all but internal ones)")
	flags.StringVar(&m.config.SourceRegistry, "from-registry", "", "also copy the schemas of the registry at this `URL`, under their own ids")
	flags.StringVar(&m.config.Registry, "registry", "", "the `URL` of Millrace's schema registry (default: the file's, or the first broker's host on port 8080)")
	flags.StringSliceVar(&m.config.Without, "without", nil, "leave out these `PARTS`: groups, acls or quotas")
	flags.Lookup("without").DefValue = ""

	sub := func(use, short, example string, work func(call, *migrate.Migration) error) *cobra.Command {
		made := withJSON(&cobra.Command{
			Use: use, Short: short, Args: cobra.NoArgs, RunE: m.run(work), Example: "  millrace migrate " + use + " --from kafka-1:9092 --brokers agent-1:9092" + example,
		})
		cmd.AddCommand(made)
		return made
	}
	sub("plan", "Say what would be copied, and what would not work here", "", showPlan)
	copying := sub("copy", "Copy topics, their settings, group offsets, ACLs and quotas, until stopped", " --rate 50", m.copy)
	sub("status", "Show each topic's lag, and who still uses the source", "", showMigration)
	verifying := sub("verify", "Compare both clusters, record by record", "", verifyMigration)
	finishing := withYes(sub("finish", "Copy the rest, and open the topics for writing", " --topics 'orders.*'", m.finish))

	copying.Flags().BoolVar(&m.untilEnd, "until-end", false, "stop once all is here that the source had at the start")
	finishing.Flags().DurationVar(&m.quiet, "watch", defaultQuiet, "how long a topic must not have grown on the source")
	finishing.Flags().BoolVar(&m.sourceLost, "source-lost", false, "open the copies as they are, without asking the source")
	for _, reading := range []*cobra.Command{copying, verifying, finishing} {
		reading.Flags().Float64Var(&m.rate, "rate", 0, "read at most `N` MiB a second from the source (default: no limit)")
	}
	for _, writing := range []*cobra.Command{copying, finishing} {
		writing.Flags().BoolVar(&m.config.SkipTrimmed, "skip-trimmed", false, "go on where the source has dropped records that were not copied yet")
	}
	return cmd
}

func (m *mover) check() (err error) {
	unknown := slices.IndexFunc(m.config.Without, func(part string) bool {
		return !slices.Contains([]string{migrate.Groups, migrate.ACLs, migrate.Quotas}, part)
	})
	switch {
	case m.from == "" && m.fromConfig == "" && !m.sourceLost:
		return cli.Usagef("name the source's brokers with --from")
	case unknown >= 0:
		return cli.Usagef("--without takes groups, acls or quotas, and not %q", m.config.Without[unknown])
	case m.rate != 0 && !(m.rate >= minMigrateRate && m.rate <= maxMigrateRate):
		return cli.Usagef("--rate is in MiB a second, from %v to %d", minMigrateRate, maxMigrateRate)
	case m.quiet <= 0:
		return cli.Usagef("--watch must be above zero")
	case m.topics == "":
		return nil
	}
	if _, err = regexp.Compile(m.topics); err == nil {
		m.config.Topics, err = regexp.Compile("^(?:" + m.topics + ")$")
	}
	if err != nil {
		return cli.Usagef("--topics is a regular expression, such as 'orders.*|payments': %w", err)
	}
	return nil
}

// sourceOptions takes nothing from the settings for Millrace, or its login would be sent to another cluster.
func (m *mover) sourceOptions() []sdk.Option {
	options := []sdk.Option{sdk.ClientID("millrace-migrate")}
	if m.fromConfig != "" {
		options = append(options, sdk.PropertiesFile(m.fromConfig))
	}
	if m.from != "" {
		options = append(options, sdk.Brokers(m.from))
	}
	return options
}

func (m *mover) run(work func(call, *migrate.Migration) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		if err := m.check(); err != nil {
			return err
		}
		c, config := call{console: newConsole(cmd), ctx: cmd.Context()}, m.config
		config.Here, config.BytesPerSecond = m.here.options(sdk.ClientID("millrace-migrate")), int64(m.rate*(1<<20))
		if config.Note = c.noteAboveProgress; !m.sourceLost {
			config.Source = m.sourceOptions()
		}
		migration, err := migrate.Connect(c.ctx, config)
		if errors.Is(err, sdk.ErrConfig) {
			return &cli.UsageError{Err: err}
		} else if err != nil {
			return err
		}
		defer migration.Close()
		return work(c, migration)
	}
}

func (m *mover) copy(c call, migration *migrate.Migration) error {
	meter := newCopyMeter(c)
	failures, err := migration.Copy(c.ctx, m.untilEnd, meter.watch)
	done := meter.stop()
	if err != nil && (m.untilEnd || c.ctx.Err() == nil) { // a signal is how it is meant to end
		return err
	}
	summary := table{{fmt.Sprintf("Copied %s in %s. %s, %s behind the source.", byteSize(done.Bytes), time.Since(meter.began).Round(time.Second/10),
		count(done.Topics, "topic")+" being copied", count(done.Lag, "offset"))}}
	return errors.Join(c.show(struct {
		migrate.Progress
		Failures []migrate.Failure `json:"failures"`
	}{done, append([]migrate.Failure{}, failures...)}, withFailures(summary, failures)...), failed(len(failures), "problem", "kept the copy from its end"))
}

func (m *mover) finish(c call, migration *migrate.Migration) (err error) {
	var outcome migrate.Outcome
	if m.sourceLost {
		outcome, err = migration.OpenAsTheyAre(c.ctx, func(topics []string) error {
			return c.confirm("Open %s for writing (%s)? What has not been copied yet can never be added.", count(len(topics), "topic"), migrate.Few(topics))
		})
	} else {
		meter := newCopyMeter(c)
		outcome, err = migration.Finish(c.ctx, m.quiet, func(topics []string) error {
			return c.confirm("Finish %s (%s)? Nothing more is copied to them after that.", count(len(topics), "topic"), migrate.Few(topics))
		}, meter.watch)
		meter.stop()
	}
	if err != nil {
		return err
	}
	var lines table
	for _, topic := range outcome.Opened {
		lines.add("Opened " + topic + " for writing.")
	}
	if len(outcome.Opened) == 0 {
		lines.add(map[bool]string{true: "No topic is left to finish.", false: "No topic was opened."}[len(outcome.Failures) == 0])
	}
	if len(outcome.ActiveGroups) > 0 {
		lines.add("These groups still run on the source, and what they commit there from now on is not copied: " + strings.Join(outcome.ActiveGroups, ", "))
	}
	return errors.Join(c.show(outcome, withFailures(lines, outcome.Failures)...), failed(len(outcome.Failures), "problem", "kept topics from being opened"))
}
