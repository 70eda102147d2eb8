package client

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/migrate"
)

// copyRateSpan is about how far back the speed of a copy is measured.
const copyRateSpan = 10 * time.Second

func byteSize(bytes int64) string {
	size, units := float64(bytes), []string{"KiB", "MiB", "GiB", "TiB"}
	for size /= 1024; size >= 1024 && len(units) > 1; size /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

// noteAboveProgress is note while a line of progress may be showing.
func (c console) noteAboveProgress(text string) {
	if isTerminal(c.errs) {
		_, _ = fmt.Fprint(c.errs, clearLine)
	}
	c.note("%s", text)
}

// copyMeter shows a copy's progress.
type copyMeter struct {
	console
	began    time.Time
	read     func() migrate.Progress
	stopLine func()
	// The speed is measured from older, which newer replaces in its time.
	older, newer copySample
}

type copySample struct {
	migrate.Progress
	at time.Time
}

func newCopyMeter(c call) *copyMeter {
	return &copyMeter{console: c.console, began: time.Now(), read: func() migrate.Progress { return migrate.Progress{} }, stopLine: func() {}}
}

func (m *copyMeter) watch(read func() migrate.Progress) {
	m.read, m.stopLine = read, m.progress(func() string { return m.line(copySample{read(), time.Now()}) })
}

func (m *copyMeter) stop() migrate.Progress {
	m.stopLine()
	return m.read()
}

func (m *copyMeter) line(now copySample) string {
	switch {
	case m.older.Bytes == 0: // until then, the lag grows as partitions are found
		m.older, m.newer = now, now
	case now.at.Sub(m.newer.at) > copyRateSpan:
		m.older, m.newer = m.newer, now
	}
	if now.Topics == 0 {
		return "Looking for topics to copy"
	}
	seconds := max(now.at.Sub(m.older.at).Seconds(), 0.001)
	text := fmt.Sprintf("%s%s, %.1f MiB/s, ", bar(1-float64(now.Lag)/float64(max(now.Offsets, 1))), byteSize(now.Bytes), mebibytes(now.Bytes-m.older.Bytes)/seconds)
	switch gained := m.older.Lag - now.Lag; {
	case now.Lag == 0:
		return text + "caught up"
	case gained <= 0:
		return text + count(now.Lag, "offset") + " behind"
	default:
		const longest = 1000 * time.Hour
		left := min(float64(now.Lag)/float64(gained)*seconds, longest.Seconds())
		return text + (time.Duration(left+1) * time.Second).String() + " left"
	}
}

func withFailures(first table, failures []migrate.Failure) []table {
	if len(failures) == 0 {
		return []table{first}
	}
	var rows table
	for _, f := range failures {
		rows.add(f.Subject + ": " + f.Cause)
	}
	return []table{first, rows}
}

func failed(n int, noun, how string) error {
	if n == 0 {
		return nil
	}
	return fmt.Errorf("%s %s, as listed", count(n, noun), how)
}

// problems gathers the lines that go below a table of topics, where they have room.
type problems []migrate.Failure

func (p *problems) add(topic, problem string) {
	if problem != "" {
		*p = append(*p, migrate.Failure{Subject: topic, Cause: problem})
	}
}

func showPlan(c call, migration *migrate.Migration) error {
	plan, err := migration.Plan(c.ctx)
	if err != nil {
		return err
	}
	rows := table{{"TOPIC", "STAGE", "PARTITIONS", "OFFSETS TO COPY", "SIZE"}}
	var refused problems
	var offsets, bytes int64
	size := func(bytes int64) string {
		if bytes < 0 {
			return ""
		}
		return byteSize(bytes)
	}
	for _, t := range plan.Topics {
		rows.add(t.Topic, t.Stage, t.Partitions, t.Offsets, size(t.Bytes))
		refused.add(t.Topic, t.Problem)
		offsets, bytes = offsets+t.Offsets, bytes+t.Bytes
	}
	totals := table{{"Offsets:", offsets}, {"Size:", size(bytes)}, {"Groups:", plan.Groups}, {"ACLs:", plan.ACLs}, {"Quotas:", plan.Quotas}}
	if migration.SourceRegistry != "" {
		totals.add("Schemas:", plan.Schemas)
	}
	tables := append(withFailures(rows, refused), totals)
	var notes table
	if len(plan.Users) > 0 {
		notes.add("Passwords cannot be read from the source. Create these users with `millrace user`: " + strings.Join(plan.Users, ", "))
	}
	for _, note := range plan.Notes {
		notes.add("Note: " + note)
	}
	if len(notes) > 0 {
		tables = append(tables, notes)
	}
	return errors.Join(c.show(plan, tables...), failed(len(refused), "topic", "cannot be copied"))
}

func showMigration(c call, migration *migrate.Migration) error {
	status, err := migration.Status(c.ctx)
	if err != nil {
		return err
	}
	either := func(is bool, yes, no string) string { return map[bool]string{true: yes, false: no}[is] }
	topics := table{{"TOPIC", "STAGE", "LAG", "ON THE SOURCE"}}
	var troubled problems
	for _, t := range status.Topics {
		topics.add(t.Topic, t.Stage, t.Lag, either(t.Written > 0, "being written", "still"))
		troubled.add(t.Topic, t.Problem)
	}
	for _, unknown := range status.Unknown {
		troubled.add("Note", unknown)
	}
	groups := table{{"GROUP", "ON THE SOURCE", "OFFSETS HERE", "TOPICS"}}
	for _, g := range status.Groups {
		groups.add(g.Group, either(g.Active, "active", "stopped"), either(g.Behind > 0, fmt.Sprint(g.Behind, " behind"), "up to date"), migrate.Few(g.Topics))
	}
	producers := table{{"PRODUCER", "TRANSACTIONAL ID", "TOPIC", "LAST RECORD", "TRANSACTION"}}
	for _, p := range status.Producers {
		producers.add(p.ID, p.TransactionalID, p.Topic, p.LastRecord.UTC().Format(time.RFC3339), either(p.InTransaction, "open", ""))
	}
	tables := withFailures(topics, troubled)
	for _, rows := range []table{groups, producers} {
		if len(rows) > 1 {
			tables = append(tables, rows)
		}
	}
	return c.show(status, tables...)
}

func verifyMigration(c call, migration *migrate.Migration) error {
	stop := func() {}
	results, err := migration.Verify(c.ctx, func(read func() (int64, int64)) {
		stop = c.progress(func() string {
			done, all := read()
			return bar(float64(done) / float64(max(all, 1)))
		})
	})
	if stop(); err != nil {
		return err
	}
	rows := table{{"TOPIC", "EQUAL RECORDS", "RESULT"}}
	var unequal problems
	for _, r := range results {
		rows.add(r.Topic, r.Records, map[bool]string{true: "the same", false: "NOT THE SAME"}[r.Problem == ""])
		unequal.add(r.Topic, r.Problem)
	}
	return errors.Join(c.show(results, withFailures(rows, unequal)...), failed(len(unequal), "topic", "did not compare equal"))
}
