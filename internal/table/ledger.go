package table

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/column"
)

const (
	// What a commit leaves behind is kept for keptMs, for queries that are under way, but for no more than keptVersions.
	keptMs, keptVersions = 3_600_000, 400
	// partitionField is the id that Iceberg gives the first.
	partitionField, partitionName = 1000, column.Reserved + "_day"
)

// ledger is one version of a table. Iceberg's metadata follows from it.
type ledger struct {
	Version  Version
	TimeMs   int64
	UUID     string
	Location string
	// Schemas are those of the snapshots, and Snapshots those that have not expired. The last of each is current.
	Schemas   []*column.Schema
	Snapshots []snapshot
	// Manifests are the current snapshot's. Only the last may be open.
	Manifests []manifest
	// Garbage is oldest first. Aged is the last version whose garbage has expired, and Expired what did so with this one.
	Garbage []garbage
	Aged    int64
	Expired []string
}

// Totals are those of a snapshot.
type Totals struct{ Rows, ErrorRows, Bytes, Files int64 }

func (t *Totals) add(f *dataFile, times int64) {
	t.Rows, t.Bytes, t.Files = t.Rows+times*f.Rows, t.Bytes+times*f.Bytes, t.Files+times
	t.ErrorRows += times * (f.Rows - f.nulls(errorID))
}

type snapshot struct {
	Version   Version
	Parent    int64
	TimeMs    int64
	SchemaID  int
	Operation string
	List      string
	Totals    Totals
}

// garbage is the files that a version ceased to refer to.
type garbage struct {
	Version, TimeMs int64
	Names           []string
}

func (l *ledger) schema() *column.Schema { return l.Schemas[len(l.Schemas)-1] }

func (l *ledger) current() snapshot {
	if len(l.Snapshots) == 0 {
		return snapshot{}
	}
	return l.Snapshots[len(l.Snapshots)-1]
}

// expire lets go of old garbage, and of the snapshots that need it.
func (l *ledger) expire() {
	for l.Expired = nil; len(l.Garbage) > keptVersions || len(l.Garbage) > 0 && l.TimeMs-l.Garbage[0].TimeMs >= keptMs; l.Garbage = l.Garbage[1:] {
		l.Aged, l.Expired = l.Garbage[0].Version, append(l.Expired, l.Garbage[0].Names...)
	}
	for len(l.Snapshots) > 1 && l.Snapshots[1].Version.Number <= l.Aged {
		l.Snapshots = l.Snapshots[1:]
	}
}

func (l *ledger) dropUnusedSchemas() {
	l.Schemas = slices.DeleteFunc(l.Schemas, func(s *column.Schema) bool {
		return !slices.ContainsFunc(l.Snapshots, func(kept snapshot) bool { return kept.SchemaID == s.ID })
	})
}

type object = map[string]any

var partitionSpec = []object{{"name": partitionName, "transform": "day", "source-id": timestampID, "field-id": partitionField}}

func (l *ledger) metadata() []byte {
	var schemas, snapshots, log []object
	for _, s := range l.Schemas {
		schemas = append(schemas, icebergSchema(s))
	}
	for _, s := range l.Snapshots {
		text := func(n int64) string { return strconv.FormatInt(n, 10) }
		described := object{
			"snapshot-id": s.Version.Nonce, "sequence-number": s.Version.Number, "timestamp-ms": s.TimeMs, "schema-id": s.SchemaID, "manifest-list": l.Location + "/" + s.List,
			"summary": object{
				"operation": s.Operation, "total-records": text(s.Totals.Rows), "total-files-size": text(s.Totals.Bytes), "total-data-files": text(s.Totals.Files),
				"total-delete-files": "0", "total-position-deletes": "0", "total-equality-deletes": "0",
			},
		}
		if s.Parent != 0 {
			described["parent-snapshot-id"] = s.Parent
		}
		snapshots, log = append(snapshots, described), append(log, object{"snapshot-id": s.Version.Nonce, "timestamp-ms": s.TimeMs})
	}
	current := l.current().Version
	return encodeJSON(object{
		"format-version": 2, "table-uuid": l.UUID, "location": l.Location, "last-sequence-number": current.Number, "last-updated-ms": l.TimeMs,
		"last-column-id": l.schema().LastID, "schemas": schemas, "current-schema-id": l.schema().ID,
		"partition-specs": []object{{"spec-id": 0, "fields": partitionSpec}}, "default-spec-id": 0, "last-partition-id": partitionField,
		"sort-orders": []object{{"order-id": 0, "fields": []object{}}}, "default-sort-order-id": 0,
		"properties":          object{"write.parquet.compression-codec": "zstd", "gc.enabled": "false"},
		"current-snapshot-id": current.Nonce, "refs": object{"main": object{"snapshot-id": current.Nonce, "type": "branch"}},
		"snapshots": snapshots, "snapshot-log": log, "metadata-log": []object{},
	})
}

// icebergSchema has the value's columns first.
func icebergSchema(s *column.Schema) object {
	described := icebergType(&column.Type{Kind: column.Struct, Fields: slices.Concat(s.Root.Fields[1:], s.Root.Fields[:1])}).(object)
	described["schema-id"] = s.ID
	return described
}

func icebergType(t *column.Type) any {
	switch t.Kind {
	case column.Struct:
		var fields []object
		for _, f := range t.Fields {
			fields = append(fields, object{"id": f.ID, "name": f.Name, "required": f.Required, "type": icebergType(f)})
		}
		return object{"type": "struct", "fields": fields}
	case column.List:
		item := t.Fields[0]
		return object{"type": "list", "element-id": item.ID, "element": icebergType(item), "element-required": item.Required}
	case column.Map:
		key, value := t.Fields[0], t.Fields[1]
		return object{"type": "map", "key-id": key.ID, "key": icebergType(key), "value-id": value.ID, "value": icebergType(value), "value-required": value.Required}
	}
	return t.String()
}

func encodeJSON(value any) []byte {
	encoded, _ := json.Marshal(value) // it holds only text and integers
	return encoded
}
