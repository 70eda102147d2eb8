package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/column"
)

// readValues is about how many a batch of rows holds.
const readValues = 8 << 10

// readRows gives a file's rows in batches, each valid during its visit. Fields are only ever added, so the rows fit any later schema.
func readRows(encoded []byte, visit func([]column.Value) error) error {
	file, err := parquet.OpenFile(bytes.NewReader(encoded), int64(len(encoded)), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	var schema column.Schema
	described, _ := file.Lookup(schemaKey)
	if err := json.Unmarshal([]byte(described), &schema); err != nil {
		return err
	}
	a := assembler{layout: layOut(&schema)}
	a.columns = make([][]parquet.Value, len(a.leaves))
	for _, group := range file.RowGroups() {
		if err := a.readGroup(group, visit); err != nil {
			return err
		}
	}
	return nil
}

// assembler puts a row together again from what is left of each of its columns.
type assembler struct {
	*layout
	columns [][]parquet.Value
	arena   column.Arena
}

func (a *assembler) readGroup(group parquet.RowGroup, visit func([]column.Value) error) error {
	rows, read, whole := group.Rows(), make([]parquet.Row, min(readValues/len(a.leaves)+1, 64, int(group.NumRows()))), []column.Value{}
	defer rows.Close()
	for {
		n, err := rows.ReadRows(read)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		whole = whole[:0]
		a.arena.Recycle()
		for _, row := range read[:n] {
			row.Range(func(index int, values []parquet.Value) bool { a.columns[index] = values; return true })
			whole = append(whole, a.get(a.root, 0, 0))
		}
		if failure := visit(whole); failure != nil || err != nil || n == 0 {
			return failure
		}
	}
}

// get is the inverse of fileWriter.put.
func (a *assembler) get(n *node, definition, lists int) column.Value {
	next := a.columns[n.first][0]
	if !n.Required {
		definition++
	}
	if depth := next.DefinitionLevel(); depth < definition || n.Kind > column.Struct && depth == definition {
		for i := n.first; i < n.end; i++ {
			a.columns[i] = a.columns[i][1:]
		}
		return column.Value{Kind: n.Kind, Null: depth < definition}
	}
	if !n.Kind.Nested() {
		a.columns[n.first] = a.columns[n.first][1:]
		return valueOf(n.Type, next)
	}
	mark := a.arena.Mark()
	for i := 0; n.Kind == column.Struct && i < len(n.children); i++ {
		item := a.get(n.children[i], definition, lists)
		item.Column = int32(i)
		_ = a.arena.Push(item) // it was within the bounds when it was written
	}
	for more := n.Kind != column.Struct; more; more = len(a.columns[n.first]) > 0 && a.columns[n.first][0].RepetitionLevel() > lists {
		var key string
		if n.Kind == column.Map {
			key = string(a.get(n.children[0], definition+1, lists+1).Bytes)
		}
		_ = a.arena.Push(a.get(n.children[len(n.children)-1], definition+1, lists+1).Named(key))
	}
	return a.arena.Pop(n.Kind, mark)
}

func valueOf(t *column.Type, v parquet.Value) column.Value {
	switch t.Kind {
	case column.Boolean:
		return column.OfBool(v.Boolean())
	case column.Int, column.Date:
		return column.Value{Kind: t.Kind, Int: int64(v.Int32())}
	case column.Float:
		return column.OfFloat(t.Kind, float64(v.Float()))
	case column.Double:
		return column.OfFloat(t.Kind, v.Double())
	case column.String, column.Binary, column.Decimal:
		return column.Value{Kind: t.Kind, Bytes: v.ByteArray()}
	}
	return column.Value{Kind: t.Kind, Int: v.Int64()}
}
