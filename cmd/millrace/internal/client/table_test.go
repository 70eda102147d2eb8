package client

import "testing"

func TestATableIsListedDescribedAndDropped(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T")
	s.fails(1, "table describe $T", "set millrace.table")
	s.typing("{\"n\":1}\nplain\n").ok("produce $T")
	s.ok("topic alter $T --config millrace.table=json")
	contains(t, s.ok("table path $T"), "file://", "/tables/$T-")
	contains(t, squeeze(s.ok("table list")), "$T json 2 1 ")
	contains(t, squeeze(s.ok("table describe $T")), "Rows: 2", "Error rows: 1", "Lag: 0 offsets", "SELECT * FROM iceberg_scan('file://", "from pyiceberg")
	s.fails(1, "table drop $T", "--unset millrace.table")
	s.ok("topic delete $T")
	contains(t, squeeze(s.ok("table describe $T")), "Mode: topic deleted")
	s.prints("table drop $T", "Dropped table $T.")
	s.fails(1, "table path $T", "there is no table")
}
