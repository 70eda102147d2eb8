package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/wait"
)

// tablePause is how often a table that is waited for is asked after.
const tablePause = 200 * time.Millisecond

func tableCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "table", Short: "Inspect and drop the Iceberg tables that the topic setting millrace.table makes"}
	cmd.AddCommand(tableList(t), tableDescribe(t), tablePath(t), tableDrop(t))
	return cmd
}

func modeOf(t report.Table) string {
	if t.TopicDeleted {
		return "topic deleted"
	}
	return t.Mode
}

func tableList(t *target) *cobra.Command {
	var by string
	cmd := withJSON(&cobra.Command{
		Use: "list", Short: "List the tables", Args: cobra.NoArgs, Example: "  millrace table list --sort behind",
		RunE: t.run(func(c call) error {
			var tables []report.Table
			if err := report.Ask(c.ctx, c.client, report.Question{About: report.OfTables}, &tables); err != nil {
				return err
			}
			if order := report.TableOrders[by]; order != nil {
				slices.SortStableFunc(tables, order)
			}
			rows := table{{"NAME", "MODE", "ROWS", "ERROR ROWS", "SIZE", "LAG", "BEHIND"}}
			for _, t := range tables {
				rows.add(t.Name, modeOf(t), t.Rows, t.ErrorRows, humanize.IBytes(uint64(t.Bytes)), t.Lag, span(t.BehindMs))
			}
			return c.show(append([]report.Table{}, tables...), rows)
		}),
	})
	addSort(cmd, &by, "the order; figures go largest first", report.TableOrders)
	return cmd
}

func describeTable(c call) (report.Table, error) {
	var found []report.Table
	if err := report.Ask(c.ctx, c.client, report.Question{About: report.OfTables, Name: c.args[0]}, &found); err != nil || len(found) == 0 {
		return report.Table{}, cmp.Or(err, fmt.Errorf("there is no table %s that you may see: set millrace.table on its topic", c.args[0]))
	}
	return found[0], nil
}

func tableDescribe(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "describe NAME", Short: "Show a table's rows, size and lag, and the lines that open it", Args: named("table", 1), Example: "  millrace table describe orders",
		RunE: t.run(func(c call) error {
			t, err := describeTable(c)
			if err != nil {
				return err
			}
			facts := table{
				{"Table:", t.Name}, {"Mode:", modeOf(t)}, {"Rows:", t.Rows}, {"Error rows:", t.ErrorRows}, {"Size:", humanize.IBytes(uint64(t.Bytes)) + " in " + count(t.Files, "file")},
				{"Lag:", count(t.Lag, "offset") + ", " + span(t.BehindMs)}, {"Location:", t.Location},
			}
			if t.Missed+t.Thinned > 0 {
				facts.add("Missed:", fmt.Sprintf("%s deleted and %d compacted before the table had them", count(t.Missed, "offset"), t.Thinned))
			}
			opening := func(reader string, lines []string) table {
				rows := table{{"In " + reader + ":"}}
				for _, line := range lines {
					rows.add("  " + line)
				}
				return rows
			}
			return c.show(t, facts, opening("DuckDB", t.DuckDB), opening("pyiceberg", t.Python))
		}),
	})
}

func tablePath(t *target) *cobra.Command {
	return &cobra.Command{
		Use: "path NAME", Short: "Print where a table lies, once readers find in it all that its topic has now", Args: named("table", 1),
		Example: `  duckdb -c "SELECT count(*) FROM iceberg_scan('$(millrace table path orders)')"`,
		RunE: t.run(func(c call) error {
			first, err := describeTable(c)
			stop := c.progress(func() string { return "Waiting for the table's next commit." })
			defer stop()
			// On a busy topic it is never current, but its lag comes to be younger than the question.
			for now, asked := first, time.Now(); err == nil && !now.Current && now.BehindMs >= time.Since(asked).Milliseconds()-tablePause.Milliseconds(); {
				if !wait.For(c.ctx, tablePause) {
					return c.ctx.Err()
				}
				now, err = describeTable(c)
			}
			if stop(); err != nil {
				return err
			}
			return c.say("%s", first.Location)
		}),
	}
}

func tableDrop(t *target) *cobra.Command {
	return withYes(&cobra.Command{
		Use: "drop NAME", Short: "Delete a table that is switched off, or whose topic is gone, with all its files", Args: named("table", 1), Example: "  millrace table drop orders",
		RunE: t.run(func(c call) error {
			t, err := describeTable(c)
			if err == nil {
				err = c.confirm("Delete table %s and its %s, for good?", t.Name, count(t.Rows, "row"))
			}
			if err != nil {
				return err
			}
			response, err := report.Send(c.ctx, c.client, &kmsg.DeleteTopicsRequest{UnknownTags: tagged.Table.Mark([]byte(t.Name))})
			if err != nil {
				return err
			}
			answers := response.(*kmsg.DeleteTopicsResponse).Topics
			if len(answers) == 0 {
				return report.ErrNotOffered
			} else if refusal := kerr.TypedErrorForCode(answers[0].ErrorCode); refusal != nil {
				return errors.New(*cmp.Or(answers[0].ErrorMessage, &refusal.Description))
			}
			return c.say("Dropped table %s.", t.Name)
		}),
	})
}
