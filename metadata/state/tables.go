package state

import (
	"cmp"
	"fmt"

	"github.com/millrace/millrace/internal/format"
)

// The state holds which version of each Iceberg table counts, and in each partition how far its rows go. One command moves both.

const (
	// TableSetting, unless it is absent or "off", gives a topic a table at once, so that retention waits from then on.
	TableSetting = "millrace.table"
	// MaxTables caps them, with those of deleted topics.
	MaxTables = 10_000

	// TableIsOn refuses to drop a table that is still being written.
	TableIsOn Refusal = "the topic's table is switched on"
)

const (
	kindCommitTable commandKind = 220 + iota
	kindShowTable
	kindDropTable
	kindForgetTable
)

func tableCommands() commandTable {
	return commandTable{
		kindCommitTable: since[CommitTable](format.V2),
		kindShowTable:   since[ShowTable](format.V2),
		kindDropTable:   since[DropTable](format.V2),
		kindForgetTable: since[ForgetTable](format.V2),
	}
}

// Table is a topic's, and outlives it.
type Table struct {
	// Number is never reused. Topic is the number of its topic, and Name what that was last called.
	Number, Topic uint32
	Name, Folder  string
	Born          Moment
	// Head is the last version that was committed, at Committed. Shown is the number of the last that readers are given.
	Head      TableHead
	Committed Moment
	Shown     int64
	// CaughtUpMs is the last time by which it had every record.
	CaughtUpMs int64
	// Missed counts the offsets that were deleted before it had them, and Thinned those that were compacted.
	Missed, Thinned int64
	Dropping        bool
}

// TableHead is a version, with what package table says of it.
type TableHead struct {
	Version, Nonce                int64
	Rows, ErrorRows, Bytes, Files int64
	TidyAtMs, OldestMs            int64
}

func codeTableHead(c *codec, h *TableHead) {
	for _, n := range []*int64{&h.Version, &h.Nonce, &h.Rows, &h.ErrorRows, &h.Bytes, &h.Files, &h.TidyAtMs, &h.OldestMs} {
		num(c, n)
	}
}

// Slot is the lease whose holder writes the table.
func (t *Table) Slot() int { return int(t.Number % Slots) }

type tableState struct {
	// Tables is by their numbers.
	Tables     map[uint32]*Table
	lastTable  uint32
	keptTables keeper[uint32]
	// tablesByTopic is derived, and lacks those that are being dropped.
	tablesByTopic map[uint32]*Table
}

func newTableState() tableState {
	return tableState{Tables: map[uint32]*Table{}, tablesByTopic: map[uint32]*Table{}}
}

func (s *State) codeTables(c *codec) {
	num(c, &s.lastTable)
	largeTable(c, &s.Tables, &s.keptTables, cmp.Compare[uint32], num, pointed(func(c *codec, t *Table) {
		num(c, &t.Number)
		num(c, &t.Topic)
		text(c, &t.Name)
		text(c, &t.Folder)
		codeMoment(c, &t.Born)
		codeTableHead(c, &t.Head)
		codeMoment(c, &t.Committed)
		for _, n := range []*int64{&t.Shown, &t.CaughtUpMs, &t.Missed, &t.Thinned} {
			num(c, n)
		}
		if flag(c, &t.Dropping); c.reading && !t.Dropping {
			s.tablesByTopic[t.Topic] = t
		}
	}))
}

func wantsTable(configs map[string]string) bool {
	return configs[TableSetting] != "" && configs[TableSetting] != "off"
}

// TableBeingWritten returns the table of a topic that has it switched on, or nil.
func (s *State) TableBeingWritten(topic uint32) *Table {
	if t := s.Topics[topic]; t == nil || !wantsTable(t.Configs) {
		return nil
	}
	return s.tablesByTopic[topic]
}

// lacksRoomForTable reports whether these settings would give a topic one table too many.
func (s *State) lacksRoomForTable(topic uint32, configs map[string]string) bool {
	return s.Format >= format.V2 && wantsTable(configs) && s.tablesByTopic[topic] == nil && len(s.Tables) >= MaxTables
}

// followTable must follow any change to a topic's settings or name.
func (s *State) followTable(t *Topic) {
	if table := s.tablesByTopic[t.Number]; table != nil {
		s.changeTable(table.Number).Name = t.Name
		return
	} else if s.Format < format.V2 || !wantsTable(t.Configs) {
		return
	}
	s.lastTable++
	s.keptTables.willChange(s.lastTable)
	table := &Table{Number: s.lastTable, Topic: t.Number, Name: t.Name, Folder: fmt.Sprintf("%.200s-%x-%d", t.Name, t.ID, s.lastTable), Born: Moment{s.Count, s.nowMs}}
	s.Tables[table.Number], s.tablesByTopic[t.Number] = table, table
	for index, p := range t.Partitions {
		if p.Tabled != p.Start {
			s.change(PartitionID{t.Number, int32(index)}).Tabled = p.Start
		}
	}
}

func (s *State) changeTable(number uint32) *Table {
	s.keptTables.willChange(number)
	return s.Tables[number]
}

// noteThinned counts what key compaction is about to have passed before a table did.
func (s *State) noteThinned(p *Partition, cleanTo int64) {
	if t, from := s.TableBeingWritten(p.id.Topic), max(p.Tabled, p.Clean.Offset, p.Start); t != nil && cleanTo > from {
		s.changeTable(t.Number).Thinned += cleanTo - from
	}
}

// CommitTable makes the version after a table's head the one that counts, with the offsets that it covers.
type CommitTable struct {
	Table uint32
	Head  TableHead
	// Reached has the next offset of each partition that has come further.
	Reached            map[int32]int64
	Missed, CaughtUpMs int64
}

func (*CommitTable) kind() commandKind { return kindCommitTable }
func (*CommitTable) fenceable()        {}

func (t *CommitTable) code(c *codec) {
	num(c, &t.Table)
	codeTableHead(c, &t.Head)
	table(c, &t.Reached, num, num)
	num(c, &t.Missed)
	num(c, &t.CaughtUpMs)
}

func (t *CommitTable) apply(s *State) Result {
	if table := s.Tables[t.Table]; table == nil || table.Dropping || t.Head.Version != table.Head.Version+1 {
		return refuse(Outdated)
	}
	table := s.changeTable(t.Table)
	table.Head, table.Committed, table.Missed, table.CaughtUpMs = t.Head, Moment{s.Count, s.nowMs}, table.Missed+t.Missed, max(table.CaughtUpMs, t.CaughtUpMs)
	for index, offset := range t.Reached {
		if p := s.changeHeld(PartitionID{table.Topic, index}); p != nil {
			p.Tabled, p.sealedChanged = max(p.Tabled, offset), s.Count
		}
	}
	return Result{}
}

// ShowTable says that a version has been published.
type ShowTable struct {
	Table   uint32
	Version int64
}

func (*ShowTable) kind() commandKind { return kindShowTable }

func (t *ShowTable) code(c *codec) {
	num(c, &t.Table)
	num(c, &t.Version)
}

func (t *ShowTable) apply(s *State) Result {
	if table := s.Tables[t.Table]; table == nil || t.Version > table.Head.Version || t.Version < table.Shown {
		return refuse(Outdated)
	}
	s.changeTable(t.Table).Shown = t.Version
	return Result{}
}

// DropTable hides a table, whose files are then deleted.
type DropTable struct {
	Table uint32
}

func (*DropTable) kind() commandKind { return kindDropTable }

func (d *DropTable) code(c *codec) { num(c, &d.Table) }

func (d *DropTable) apply(s *State) Result {
	switch table := s.Tables[d.Table]; {
	case table == nil || table.Dropping:
		return refuse(UnknownPartition)
	case s.TableBeingWritten(table.Topic) != nil:
		return refuse(TableIsOn)
	}
	table := s.changeTable(d.Table)
	table.Dropping, table.Committed = true, Moment{s.Count, s.nowMs}
	delete(s.tablesByTopic, table.Topic)
	return Result{}
}

// ForgetTable says that a dropped table's files are gone.
type ForgetTable struct {
	Table uint32
}

func (*ForgetTable) kind() commandKind { return kindForgetTable }

func (f *ForgetTable) code(c *codec) { num(c, &f.Table) }

func (f *ForgetTable) apply(s *State) Result {
	if table := s.Tables[f.Table]; table != nil && table.Dropping {
		s.keptTables.willChange(f.Table)
		delete(s.Tables, f.Table)
	}
	return Result{}
}
