package agent_test

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func (n *node) tryAlter(topic, setting string, options ...kgo.Opt) error {
	name, value, _ := strings.Cut(setting, "=")
	altered, err := kadm.FirstE(kadm.NewClient(n.client(options...)).AlterTopicConfigs(rig.Patiently(n), []kadm.AlterConfig{{Name: name, Value: &value}}, topic))
	return errors.Join(err, altered.Err)
}

func (n *node) alter(topic string, settings ...string) {
	n.Helper()
	for _, setting := range settings {
		rig.Must(n, n.tryAlter(topic, setting))
	}
}

func (n *node) tables(options ...kgo.Opt) (tables []report.Table) {
	client := n.client(options...)
	defer client.Close()
	rig.Must(n, report.Ask(n.Context(), client, report.Question{About: report.OfTables}, &tables))
	return tables
}

func (n *node) awaitRows(name string, rows int64, options ...kgo.Opt) (found report.Table) {
	n.Helper()
	rig.Eventually(n, "table "+name, func() error {
		for _, found = range n.tables(options...) {
			if found.Name == name && found.Current && found.Rows == rows {
				return nil
			}
		}
		return fmt.Errorf("%+v", found)
	})
	return found
}

func (n *node) rowsAt(location string) (rows []string, err error) {
	found, err := rig.ReadTable(location, func(name string) ([]byte, error) { return n.bucket.Get(n.Context(), name, 0, objectstore.ToEnd) })
	for _, row := range found {
		rows = append(rows, fmt.Sprintf("%d@%d=%s", row.Partition, row.Offset, row.Value))
	}
	slices.Sort(rows)
	return rows, err
}

func (n *node) expectRows(name string, want ...string) report.Table {
	n.Helper()
	table := n.awaitRows(name, int64(len(want)))
	rows, err := n.rowsAt(table.Location)
	rig.Must(n, err)
	rig.Same(n, want, rows)
	return table
}

func (w *wire) dropTable(name string) error {
	return kerr.ErrorForCode(w.call(&kmsg.DeleteTopicsRequest{Version: 5, UnknownTags: tagged.Table.Mark([]byte(name))}).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
}

func TestATableHasTheCommittedRecordsFromTheFirst(t *testing.T) {
	t.Parallel()
	n := (&fleet{TB: t}).startDev()
	n.createTopic("orders", 2)
	producer := n.client(kgo.TransactionalID("app"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	begin := func(value string) {
		rig.Must(t, producer.BeginTransaction())
		rig.Must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte(value)}, &kgo.Record{Topic: "orders", Partition: 1, Value: []byte(value)}).FirstErr())
	}
	begin("old")
	rig.Must(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	begin("aborted")
	rig.Must(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	begin("open")
	n.alter("orders", "millrace.table.commit.ms=1000", "millrace.table=raw")
	n.expectRows("orders", "0@0=old", "1@0=old")

	// Off and on again, it goes on where it was.
	n.alter("orders", "millrace.table=off")
	rig.Must(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	n.alter("orders", "millrace.table=raw")
	n.expectRows("orders", "0@0=old", "0@4=open", "1@0=old", "1@4=open")
}

func TestATableOutlivesItsTopicUntilItIsDropped(t *testing.T) {
	f := newFleet(t)
	n, name := f.start(), strings.Repeat("n", 249)
	w := n.dial()
	fill := func(value string) report.Table {
		n.createTopic(name, 1)
		_, err := w.produce(name, record.Anonymous, value)
		rig.Must(t, err)
		n.alter(name, "millrace.table=raw")
		return n.expectRows(name, "0@0="+value)
	}
	first := fill("first")
	rig.Same(t, true, errors.Is(w.dropTable(name), kerr.PolicyViolation))
	rig.Same(t, true, errors.Is(n.tryAlter(name, "millrace.table.commit.ms=9999"), kerr.InvalidConfig))
	w.call(&kmsg.DeleteTopicsRequest{TopicNames: []string{name}})
	fill("second")
	rig.Same(t, first.Location, n.expectRows(name+"__1", "0@0=first").Location)

	rig.Must(t, w.dropTable(name+"__1"))
	n.awaitAudit("action=DeleteTopics", "drop the table in", "outcome=done")
	rig.Eventually(t, "the files to go", func() error {
		files, err := filepath.Glob(filepath.Join(strings.TrimPrefix(first.Location, "file://"), "*", "*.*"))
		return cmp.Or(err, rig.Differs(nil, files))
	})
	rig.Same(t, 1, len(n.tables()))
	n.expectRows(name, "0@0=second")
}

func TestReadersSeeNoSnapshotThatTheBackupLacks(t *testing.T) {
	t.Parallel()
	n := (&fleet{TB: t}).startDev()
	n.createTopic("orders", 1)
	n.alter("orders", "millrace.table.commit.ms=1000", "millrace.table=raw")
	location := n.expectRows("orders").Location
	var ledgers, refused atomic.Int64
	n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		if r.Operation == objectstore.OpPut && strings.Contains(r.Name, "/ledgers/") {
			ledgers.Add(1)
		}
		fail := r.Operation == objectstore.OpPut && ledgers.Load() > 0 && !strings.HasPrefix(r.Name, "tables/")
		if fail && strings.HasPrefix(r.Name, "backup/") {
			refused.Add(1)
		}
		return objectstore.Fault{Fail: fail}
	})
	_, err := n.dial().produce("orders", record.Anonymous, "v")
	rig.Must(t, err)
	rig.Eventually(t, "the commit, and a backup to fail", func() error { return rig.Differs(true, n.tables()[0].Rows == 1 && refused.Load() > 2) })
	rows, err := n.rowsAt(location)
	rig.Must(t, err)
	rig.Same(t, nil, rows)
	if _, body := n.get("/iceberg/v1/namespaces/millrace/tables/orders"); !strings.Contains(body, `"total-records":"0"`) || strings.Contains(body, `"total-records":"1"`) {
		t.Error(body)
	}
	n.bucket.Inject(nil)
	n.expectRows("orders", "0@0=v")
}

func TestATableSaysWhyItIsStuckAndWhatItMissed(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	resume := n.failPuts("tables/")
	n.alter("orders", "millrace.table=raw", "millrace.table.commit.ms=10000")
	for _, value := range []string{"deleted", "kept"} {
		_, err := n.dial().produce("orders", record.Anonymous, value)
		rig.Must(t, err)
	}
	n.awaitHealth("tables cannot be written", "table orders")
	rig.Same(t, 2, n.tables()[0].Lag)
	n.dial().call(&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}}})
	resume()
	rig.Same(t, 1, n.expectRows("orders", "0@1=kept").Missed)
}

func TestTheCatalogFollowsTheTopicsACLs(t *testing.T) {
	n, root := newFleet(t).start(withSASL), as("root", rootPassword)
	n.addUser("ada")
	for topic, operation := range map[string]kadm.ACLOperation{"open": kadm.OpRead, "known": kadm.OpDescribe, "secret": kadm.OpDescribeConfigs} {
		n.createTopic(topic, 1, root)
		rig.Must(t, n.tryAlter(topic, "millrace.table=json", root))
		n.addACLs(kadm.NewACLs().Allow("User:ada").Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(operation))
	}
	for _, topic := range []string{"open", "known", "secret"} {
		n.awaitRows(topic, 0, root)
	}
	const tables = "/iceberg/v1/namespaces/millrace/tables"
	ada := func(r *http.Request) { r.SetBasicAuth("ada", userPassword) }
	n.answers("401", "GET "+tables, "")
	n.answers(`200 {"identifiers":[{"name":"known","namespace":["millrace"]},{"name":"open","namespace":["millrace"]}]}`, "GET "+tables, "", ada)
	for line, want := range map[string]string{"GET /open": "200", "HEAD /open": "204", "GET /known": "403", "GET /secret": "404", "GET /none": "404", "POST /open": "403", "DELETE /open": "403"} {
		n.answers(want, strings.Replace(line, "/", tables+"/", 1), "", ada)
	}
	rig.Same(t, 2, len(n.tables(as("ada", userPassword))))
	w := n.dial()
	w.logIn("ada", userPassword)
	rig.Same(t, true, errors.Is(w.dropTable("open"), kerr.TopicAuthorizationFailed) && errors.Is(w.dropTable("secret"), kerr.UnknownTopicOrPartition))
}
