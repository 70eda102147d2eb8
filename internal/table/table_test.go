package table

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/column"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

// keeper commits as an agent does, with a clock of its own.
type keeper struct {
	testing.TB
	Table
	Outcome
	Source
	nowMs, offset, puts int64
}

func newKeeper(t testing.TB) *keeper {
	k := &keeper{TB: t, Source: Source{Mode: topicconfig.TableJSON}, nowMs: 20_000 * dayMs}
	k.Table = Table{Folder: "t", BucketURL: "s3://old", Bucket: objectstore.WithObserver(sim.MemoryBucket(), func(op objectstore.Operation, _ int64, _ time.Duration, _ error) {
		if op == objectstore.OpPut {
			k.puts++
		}
	})}
	return k
}

func (k *keeper) draft(fill func(*Draft) error) Outcome {
	d, err := k.Begin(k.Context(), k.Version, k.nowMs)
	rig.Must(k, err)
	rig.Must(k, fill(d))
	o, err := d.Finish(k.Context())
	rig.Must(k, err)
	return o
}

func (k *keeper) commit(fill func(*Draft) error) {
	k.Outcome = k.draft(fill)
	rig.Must(k, k.Publish(k.Context(), k.Version))
}

func (k *keeper) adding(values ...string) func(*Draft) error {
	return func(d *Draft) (err error) {
		for _, value := range values {
			err = cmp.Or(err, d.Add(k.Context(), k.Source, int32(k.offset%1000), record.Record{Offset: k.offset, Timestamp: k.nowMs, Value: []byte(value)}))
			k.offset++
		}
		return err
	}
}

func (k *keeper) tidy(dropThroughMs int64) {
	for k.TidyAtMs <= k.nowMs || k.OldestMs <= dropThroughMs {
		k.commit(func(d *Draft) error { return d.Tidy(k.Context(), dropThroughMs) })
	}
}

// expect wants each offset from the first in one row.
func (k *keeper) expect(first int64) []rig.TableRow {
	k.Helper()
	rows, err := rig.ReadTable(k.Location(), func(name string) ([]byte, error) { return k.Bucket.Get(k.Context(), name, 0, objectstore.ToEnd) })
	rig.Must(k, err)
	slices.SortFunc(rows, func(a, b rig.TableRow) int { return cmp.Compare(a.Offset, b.Offset) })
	rig.Same(k, []int64{k.offset - first, k.offset - first}, []int64{int64(len(rows)), k.Rows})
	for i, row := range rows {
		rig.Same(k, first+int64(i), row.Offset)
	}
	return rows
}

func (k *keeper) objects() (names []string) {
	for o, err := range objectstore.List(k.Context(), k.Bucket, Prefix, "") {
		rig.Must(k, err)
		names = append(names, o.Name)
	}
	return names
}

// values returns the rows as JSON, by their offsets.
func (k *keeper) values() map[int64]string {
	l, err := k.ledger(k.Context(), k.Version)
	rig.Must(k, err)
	found := map[int64]string{}
	for _, m := range l.Manifests {
		files, err := k.readManifest(k.Context(), m)
		rig.Must(k, err)
		for _, f := range files {
			encoded, err := k.get(k.Context(), k.nameIn(f.File.Path))
			rig.Must(k, err)
			rig.Must(k, readRows(encoded, func(rows []column.Value) error {
				for _, row := range rows {
					offset := row.Items[0].Items[1].Int
					row.Items[0].Null = true
					found[offset] = string(encodeJSON(plain(l.schema().Root, row)))
				}
				return nil
			}))
		}
	}
	return found
}

func plain(t *column.Type, v column.Value) any {
	switch {
	case v.Null:
		return nil
	case v.Kind == column.Struct:
		fields := object{}
		for i, item := range v.Items {
			if !item.Null {
				fields[t.Fields[i].Name] = plain(t.Fields[i], item)
			}
		}
		return fields
	case v.Kind == column.List:
		items := []any{}
		for _, item := range v.Items {
			items = append(items, plain(t.Fields[0], item))
		}
		return items
	case v.Kind == column.String:
		return string(v.Bytes)
	}
	return v.Float()
}

// randomValue is of the type that a name spells: o for an object, l for a list, then s or n.
func randomValue(random *rand.Rand, name string) any {
	switch name[0] {
	case 'o':
		fields := object{"n": random.IntN(9)}
		for _, field := range []string{"s", "ln", "lls", "n2", "lo", "o", "llo"} {
			if random.IntN(3*len(name)+len(field)) == 0 && len(name) < 4 {
				fields[field] = randomValue(random, field+strings.Repeat("-", len(name)))
			}
		}
		return fields
	case 'l':
		items := []any{randomValue(random, name[1:])}
		for range random.IntN(3) {
			items = append(items, []any{nil, randomValue(random, name[1:])}[random.IntN(2)])
		}
		return items
	case 's':
		return strings.Repeat("é", random.IntN(20))
	}
	return float64(random.IntN(2000)-1000) / float64(1+random.IntN(40)/39)
}

func TestValuesOutlastMergesAndChangesOfSchema(t *testing.T) {
	for seed := range uint64(5) {
		k, random, want := newKeeper(t), rand.New(rand.NewPCG(seed, 0)), map[int64]string{}
		for range 30 {
			var values []string
			for i := range 1 + random.Int64N(10) {
				values = append(values, string(encodeJSON(randomValue(random, "o"))))
				want[k.offset+i] = values[i]
			}
			k.commit(k.adding(values...))
			k.nowMs += random.Int64N(2 * keptMs)
			k.tidy(math.MinInt64)
		}
		k.expect(0)
		rig.Same(t, want, k.values())
		if k.Files > 10 {
			t.Errorf("two days have %d files", k.Files)
		}
	}
}

func TestNoRecordStallsATable(t *testing.T) {
	wide := object{}
	for i := range column.MaxColumns + 1 {
		wide[fmt.Sprint("f", i)] = i
	}
	k, reasons := newKeeper(t), map[string]string{
		"\ufeff{\"a\":1}\r\n": "", `{}`: "", `{"list":[],"nothing":{"here":null}}`: "", ``: "not JSON", `[1]`: "not a JSON object", "{\"a\":\"\xff\"}": "not JSON",
		`{"A":1}`: "another case", `{"a":1,"a":2}`: "twice", `{"_KAFKA":1}`: "reserved", `{"":1}`: "a column's name", `{"a":1e999}`: "too large", `{"mixed":[1,"a"]}`: "it is string",
		`{"a":` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + `}`: "nested", `{"b":[` + strings.Repeat("0,", column.MaxValues) + `0]}`: "values", string(encodeJSON(wide)): "its 1000 columns",
	}
	k.commit(k.adding(`{"a":0}`))
	values := slices.Sorted(maps.Keys(reasons))
	k.commit(k.adding(values...))
	for i, row := range k.expect(0)[1:] {
		if want := reasons[values[i]]; !strings.Contains(row.Error, want) || (want == "") != (row.Error == "") || want != "" && string(row.Value) != values[i] {
			t.Errorf("%.50q has the error %q, and %d bytes", values[i], row.Error, len(row.Value))
		}
	}
	l, err := k.ledger(t.Context(), k.Version)
	rig.Must(t, err)
	rig.Same(t, []int{1, 12}, []int{l.schema().Count, int(k.ErrorRows)})
}

func TestACommitCostsSixPUTsForAThousandPartitions(t *testing.T) {
	k := newKeeper(t)
	k.commit(k.adding(`{}`))
	k.puts = 0
	k.commit(k.adding(slices.Repeat([]string{`{"a":1}`}, 5000)...))
	rig.Same(t, 6, k.puts)
}

func TestTheSweepTakesWhatLostAndSparesWhatMayWin(t *testing.T) {
	k := newKeeper(t)
	k.commit(k.adding(`{"a":1}`))
	before := k.objects()
	k.draft(k.adding(`{"a":2}`))
	lost := slices.DeleteFunc(k.objects(), func(name string) bool { return slices.Contains(before, name) })
	k.offset--
	k.commit(k.adding(`{"a":3}`))
	next, all := k.draft(k.adding(`{"a":4}`)), k.objects()
	rig.Must(t, k.Sweep(t.Context(), k.Version))
	rig.Same(t, slices.DeleteFunc(all, func(name string) bool { return slices.Contains(lost, name) }), k.objects())
	k.Outcome = next
	rig.Must(t, k.Publish(t.Context(), k.Version))
	k.expect(0)
	rig.Must(t, k.Drop(t.Context()))
	rig.Same(t, nil, k.objects())
}

func TestRetentionTakesWholeDays(t *testing.T) {
	k := newKeeper(t)
	for range 3 * openFiles { // so that closed manifests have some of them
		k.commit(k.adding(`{"a":1}`))
		k.nowMs += dayMs
	}
	k.tidy(k.nowMs - 10*dayMs + 1)
	k.expect(k.offset - 10)
	k.tidy(k.nowMs)
	k.expect(k.offset)
	k.nowMs += 2 * keptMs
	k.tidy(math.MinInt64)
	rig.Same(t, false, slices.ContainsFunc(k.objects(), func(name string) bool { return strings.HasSuffix(name, ".parquet") }))
}

func TestATableFollowsItsBucket(t *testing.T) {
	k := newKeeper(t)
	k.commit(k.adding(`{"a":1}`))
	k.BucketURL = "gs://new"
	k.commit(k.adding(`{"a":2}`))
	k.expect(0)
	metadata, err := k.Metadata(t.Context(), k.Version.Number)
	rig.Must(t, err)
	rig.Same(t, false, strings.Contains(string(metadata), "s3://old"))
}

// live commits at an interval. After each day it counts the requests and bytes that a reader needs to plan, and the objects.
func (k *keeper) live(days int, intervalMs int64) (plans [][3]int64) {
	for range days {
		for range dayMs / intervalMs {
			k.commit(k.adding(fmt.Sprintf(`{"n":%d,"text":"%x"}`, k.offset, rand.Uint64())))
			k.tidy(math.MinInt64)
			k.nowMs += intervalMs
		}
		var plan [3]int64
		_, err := rig.ReadTable(k.Location(), func(name string) ([]byte, error) {
			data, err := k.Bucket.Get(k.Context(), name, 0, objectstore.ToEnd)
			if !strings.HasSuffix(name, ".parquet") {
				plan[0], plan[1] = plan[0]+1, plan[1]+int64(len(data))
			}
			return data, err
		})
		rig.Must(k, err)
		plan[2] = int64(len(k.objects()))
		plans = append(plans, plan)
	}
	k.expect(0)
	return plans
}

func checkKeepsItself(t testing.TB, days int, intervalMs int64) {
	k := newKeeper(t)
	plans := k.live(days, intervalMs)
	first, last := plans[0], plans[days-1]
	t.Logf("requests, bytes to plan, and objects: %v after a day, %v after %d; %d data files, %.2f PUTs a commit", first, last, days, k.Files, float64(k.puts)/float64(k.offset))
	if last[0] != first[0] || last[1] > first[1]*5/4 || last[2] > first[2]*5/4 || k.Files > int64(days+3*mergeFanIn) {
		t.Error("the table grows with its commits")
	}
}

func TestATableKeepsItself(t *testing.T) { checkKeepsItself(t, 3, 300_000) }

func BenchmarkAMonthOfCommits(b *testing.B) {
	for b.Loop() {
		checkKeepsItself(b, 30, 60_000)
	}
}

func FuzzAnyValueIsARow(f *testing.F) {
	f.Add(`{"a":[{"b":1},null],"c":{"d":"\u00e9"}}`, `{"a":[{"b":1.5,"e":[[]]}],"c":{},"f":123456789012345678901}`)
	f.Add(`{"a":{"b":{}},"c":[{}]}`, `{"a":{"b":{"c":1}},"c":[{},{"d":[null,2]}]}`)
	f.Fuzz(func(t *testing.T, first, second string) {
		k := newKeeper(t)
		k.commit(k.adding(first))
		k.commit(k.adding(second, first))
		k.nowMs += 2 * keptMs
		k.tidy(math.MinInt64)
		for i, row := range k.expect(0) {
			if value := []string{first, second, first}[i]; row.Error == "" && !json.Valid([]byte(strings.TrimPrefix(value, "\ufeff"))) || row.Error != "" && string(row.Value) != value {
				t.Errorf("%q became %+v", value, row)
			}
		}
	})
}

func TestOnlyAnIDThatWillNeverBeKnownMakesAnErrorRow(t *testing.T) {
	k, answer := newKeeper(t), ErrNoSchema
	k.Source = Source{topicconfig.TableSchema, func(context.Context, int32) (*schema.Schema, error) { return nil, answer }}
	value := string(schema.Join(7, nil))
	k.commit(k.adding(value))
	rig.Same(t, "schema 7: the registry cannot give it", k.expect(0)[0].Error)
	d, err := k.Begin(t.Context(), k.Version, k.nowMs)
	rig.Must(t, err)
	answer = objectstore.ErrInjected
	rig.Same(t, answer.Error(), k.adding(value)(d).Error())
}

func TestAFileClaimsNoBoundsThatItLacks(t *testing.T) {
	k := newKeeper(t)
	k.commit(k.adding(`{"price":3.5,"item":"tea"}`))
	names := k.objects()
	encoded, err := k.Bucket.Get(t.Context(), names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".parquet") })], 0, objectstore.ToEnd)
	rig.Must(t, err)
	file, err := parquet.OpenFile(bytes.NewReader(encoded), int64(len(encoded)))
	rig.Must(t, err)
	rig.Same(t, []int{1, 0}, []int{int(file.NumRows()), len(file.ColumnIndexes())})
}
