package tables

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// Namespace is the catalog's only one.
const Namespace = "millrace"

// maxSeries bounds the tables that one agent's metrics name. It names those that are furthest behind.
const maxSeries = 500

// Named returns the tables by their names in the catalog. Of several with one topic's name, that of today's topic has it, or else the
// newest, and the others have their numbers after it. Entries may be applied whenever it calls pause.
func Named(s *state.State, pause func()) map[string]*state.Table {
	named, all := map[string]*state.Table{}, slices.Collect(maps.Values(s.Tables))
	rank := func(t *state.Table) int64 {
		if pause(); s.Topics[t.Topic] != nil {
			return 1<<32 + int64(t.Number)
		}
		return int64(t.Number)
	}
	slices.SortFunc(all, func(a, b *state.Table) int { return cmp.Compare(rank(b), rank(a)) })
	for _, t := range slices.DeleteFunc(all, func(t *state.Table) bool { return t.Dropping }) {
		name := t.Name
		for named[name] != nil {
			name += "__" + strconv.Itoa(int(t.Number))
		}
		named[name] = t
	}
	return named
}

// Status describes a table. Entries may be applied whenever it calls pause.
func (w *Worker) Status(s *state.State, name string, t *state.Table, pause func()) report.Table {
	settings, nowMs := settingsOf(s, t), w.Journal.Now().UnixMilli()
	status := report.Table{
		Name: name, Topic: t.Name, TopicDeleted: s.Topics[t.Topic] == nil, Mode: settings.Table, CommitMs: settings.TableCommitMs, Location: w.Table(t.Folder).Location(),
		Rows: t.Head.Rows, ErrorRows: t.Head.ErrorRows, Bytes: t.Head.Bytes, Files: t.Head.Files, Missed: t.Missed, Thinned: t.Thinned, Current: t.Shown == t.Head.Version && t.Shown > 0,
	}
	oldestMs := nowMs
	if !status.Current {
		oldestMs = max(t.Committed.TimeMs, t.Born.TimeMs)
	}
	for index := int32(0); settings.Table != topicconfig.TableOff; index++ {
		id := state.PartitionID{Topic: t.Topic, Index: index}
		p := s.Partition(id)
		if p == nil {
			break
		}
		if from := max(p.Tabled, p.Start); from < s.Visible(id) {
			status.Lag, status.Current = status.Lag+s.Visible(id)-from, false
			if o := s.Objects[p.ExtentsFrom(from)[0].Object]; o != nil {
				oldestMs = min(oldestMs, max(o.OldestMs, t.CaughtUpMs, t.Born.TimeMs))
			}
		}
		pause()
	}
	status.BehindMs = max(nowMs-oldestMs, 0)
	return status
}

// List returns, by name, the tables whose topics are shown.
func (w *Worker) List(shown func(name, topic string) bool) (tables []report.Table) {
	w.Journal.Walk(func(s *state.State, pause func()) {
		for name, t := range Named(s, pause) {
			if shown(name, t.Name) {
				tables = append(tables, w.Status(s, name, t, pause))
			}
		}
	})
	slices.SortFunc(tables, func(a, b report.Table) int { return cmp.Compare(a.Name, b.Name) })
	return tables
}

// Describe is List for one table, with the lines that open it.
func (w *Worker) Describe(only string, seesTopic func(string) bool) []report.Table {
	found := w.List(func(name, topic string) bool { return name == only && seesTopic(topic) })
	for i := range found {
		found[i].DuckDB, found[i].Python = w.duckDB(found[i]), w.python(found[i])
	}
	return found
}

func (w *Worker) duckDB(t report.Table) (lines []string) {
	quoted := func(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
	if endpoint, err := url.Parse(w.Store.Endpoint); err == nil && endpoint.Host != "" {
		lines = append(lines, fmt.Sprintf("CREATE SECRET (TYPE s3, KEY_ID '…', SECRET '…', ENDPOINT %s, USE_SSL %t, URL_STYLE 'path');", quoted(endpoint.Host), endpoint.Scheme == "https"))
	} else if strings.HasPrefix(t.Location, "s3:") {
		lines = append(lines, "CREATE SECRET (TYPE s3, PROVIDER credential_chain);")
	}
	return append(lines, fmt.Sprintf("SELECT * FROM iceberg_scan(%s);", quoted(t.Location)))
}

func (w *Worker) python(t report.Table) []string {
	if w.CatalogURL == "" {
		return []string{"from pyiceberg.table import StaticTable", fmt.Sprintf("table = StaticTable.from_metadata(%q)", t.Location)}
	}
	return []string{"from pyiceberg.catalog import load_catalog", fmt.Sprintf("table = load_catalog(type=\"rest\", uri=%q).load_table((%q, %q))", w.CatalogURL, Namespace, t.Name)}
}

var series = []struct {
	*prometheus.Desc
	value func(report.Table) float64
}{
	{describe("lag_seconds", "How long the oldest committed record that a table's readers lack has waited. One agent reports each table, and each agent the 500 furthest behind."),
		func(t report.Table) float64 { return float64(t.BehindMs) / 1000 }},
	{describe("commit_seconds", "The lag that a table's millrace.table.commit.ms allows."), func(t report.Table) float64 { return float64(t.CommitMs) / 1000 }},
	{describe("error_rows", "Rows of a table whose records did not fit it."), func(t report.Table) float64 { return float64(t.ErrorRows) }},
	{describe("missed_offsets", "Offsets that were deleted or compacted before a table had them."), func(t report.Table) float64 { return float64(t.Missed + t.Thinned) }},
}

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_table_"+name, help, []string{"table"}, nil)
}

// Collect gives the metrics of this agent's tables.
func (w *Worker) Collect(out chan<- prometheus.Metric) {
	var held []report.Table
	w.Journal.Walk(func(s *state.State, pause func()) {
		for name, t := range Named(s, pause) {
			if w.Slots.Holds(t.Slot()) {
				held = append(held, w.Status(s, name, t, pause))
			}
		}
	})
	slices.SortFunc(held, func(a, b report.Table) int { return cmp.Compare(b.BehindMs, a.BehindMs) })
	for _, t := range held[:min(len(held), maxSeries)] {
		for _, s := range series {
			out <- prometheus.MustNewConstMetric(s.Desc, prometheus.GaugeValue, s.value(t), t.Name)
		}
	}
}
