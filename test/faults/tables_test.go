//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// tabledTopic takes transactions that commit, abort and time out, and other writes between them.
const tabledTopic = plainTopic

// readTable counts the rows of each record, as a reader by path finds them now.
func (r *run) readTable(ctx context.Context, location string) (map[Record]int, error) {
	rows, err := rig.ReadTable(location, func(name string) ([]byte, error) {
		return r.store.whole.Get(ctx, storePrefix+"/"+name, 0, objectstore.ToEnd)
	})
	found := map[Record]int{}
	for _, row := range rows {
		found[recordOf(&kgo.Record{Topic: tabledTopic, Partition: row.Partition, Offset: row.Offset, Key: row.Key, Value: row.Value})]++
	}
	return found, err
}

func (r *run) awaitTable() (location string) {
	client, drop := connect(r.addrs())
	defer drop()
	rig.Eventually(r.t, "the table to be current", func() error {
		var tables []report.Table
		if err := report.Ask(r.t.Context(), client, report.Question{About: report.OfTables}, &tables); err != nil || len(tables) != 1 || !tables[0].Current {
			return errors.Join(err, fmt.Errorf("%+v", tables))
		}
		location = tables[0].Location
		return nil
	})
	return location
}

// watchTable reads the table while the faults last, and returns the check for their end:
// its rows are the committed records, each once, and no row that a reader saw has been taken back.
func (r *run) watchTable() (check func()) {
	location, seen, reader := r.awaitTable(), map[Record]int{}, newCrew(r.t)
	reader.start(func(ctx context.Context) {
		for rest(ctx, 3*time.Second) {
			rows, err := r.readTable(ctx, location)
			if err != nil && ctx.Err() == nil {
				r.t.Errorf("a reader of the table fails: %v", err)
			}
			for row, count := range rows {
				seen[row] = max(seen[row], count)
			}
		}
	})
	return func() {
		reader.stop()
		rows, err := r.readTable(r.t.Context(), r.awaitTable())
		rig.Must(r.t, err)
		var wrong []string
		for row, count := range seen {
			if count != rows[row] {
				wrong = append(wrong, fmt.Sprintf("%v was seen in %d rows, and has %d", row, count, rows[row]))
			}
		}
		marks := map[Partition]int64{}
		for _, record := range r.history.Final {
			if record.ID = ""; record.Partition.Topic == tabledTopic {
				if marks[record.Partition] = record.Offset; rows[record] != 1 {
					wrong = append(wrong, fmt.Sprintf("%v has %d rows", record, rows[record]))
				}
				delete(rows, record)
			}
		}
		for row := range rows {
			if row.Offset <= marks[row.Partition] { // a stray write may land after the mark
				wrong = append(wrong, fmt.Sprintf("%v is no committed record", row))
			}
		}
		if slices.Sort(wrong); len(wrong) > 0 {
			r.t.Errorf("the table is wrong in %d ways, such as %q", len(wrong), wrong[:min(len(wrong), shownPerKind)])
		}
	}
}
