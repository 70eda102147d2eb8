package table

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/column"
)

// node is a type with its place among a Parquet file's columns.
type node struct {
	*column.Type
	// Its leaves are those from first up to end.
	first, end int
	// children is in the order of the type's fields, and slots has room for a value of each.
	children []*node
	slots    []*column.Value
}

// layout is how the files of one schema are laid out.
type layout struct {
	root    *node
	leaves  []leaf
	parquet *parquet.Schema
}

type leaf struct {
	*column.Type
	path     []string
	repeated bool
}

func layOut(s *column.Schema) *layout {
	l := new(layout)
	root, group := l.place(s.Root, nil, false)
	l.root, l.parquet = root, parquet.NewSchema("table", group)
	return l
}

var plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// parquetName is safe for every reader, which finds a column by its id.
func parquetName(t *column.Type) string {
	if plainName.MatchString(t.Name) && !strings.HasPrefix(t.Name, "_x") {
		return t.Name
	}
	return fmt.Sprint("_x", t.ID)
}

func (l *layout) place(t *column.Type, path []string, repeated bool) (*node, parquet.Node) {
	n := &node{Type: t, first: len(l.leaves), children: make([]*node, len(t.Fields)), slots: make([]*column.Value, len(t.Fields))}
	if !t.Kind.Nested() {
		l.leaves, n.end = append(l.leaves, leaf{t, slices.Clone(path), repeated}), n.first+1
		return n, parquetLeaf(t)
	}
	if between, is := map[column.Kind]string{column.List: "list", column.Map: "key_value"}[t.Kind]; is {
		path, repeated = append(path, between), true
	}
	group, order := parquet.Group{}, make([]int, len(t.Fields))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(parquetName(t.Fields[a]), parquetName(t.Fields[b])) }) // as the library orders a group
	for _, i := range order {
		f, name := t.Fields[i], parquetName(t.Fields[i])
		var child parquet.Node
		if n.children[i], child = l.place(f, append(path, name), repeated); !f.Required {
			child = parquet.Optional(child)
		}
		group[name] = parquet.FieldID(child, f.ID)
	}
	switch n.end = len(l.leaves); t.Kind {
	case column.List:
		return n, parquet.List(group["element"])
	case column.Map:
		return n, parquet.Map(group["key"], group["value"])
	}
	return n, group
}

// parquetLeaf uses the plain encoding, the only one that all of Iceberg's readers have. zstd does the rest.
func parquetLeaf(t *column.Type) parquet.Node {
	var n parquet.Node
	switch t.Kind {
	case column.Boolean:
		n = parquet.Leaf(parquet.BooleanType)
	case column.Int:
		n = parquet.Leaf(parquet.Int32Type)
	case column.Long:
		n = parquet.Leaf(parquet.Int64Type)
	case column.Float:
		n = parquet.Leaf(parquet.FloatType)
	case column.Double:
		n = parquet.Leaf(parquet.DoubleType)
	case column.Decimal:
		n = parquet.Decimal(int(t.Scale), int(t.Precision), parquet.FixedLenByteArrayType(column.DecimalBytes(t.Precision)))
	case column.Date:
		n = parquet.Date()
	case column.Timestamp, column.TimestampTZ:
		n = parquet.TimestampAdjusted(parquet.Microsecond, t.Kind == column.TimestampTZ)
	case column.String:
		n = parquet.String()
	default:
		n = parquet.Leaf(parquet.ByteArrayType)
	}
	return parquet.Encoded(n, &parquet.Plain)
}
