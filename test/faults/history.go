// Package faults runs clients against a cluster of real processes while a seeded schedule breaks it,
// and checks what they saw. `make test-faults` runs it; docs/guarantees.md describes it.
//
// The history and its checker need only Go. The rest is behind the build tag faults, and reads:
//
//	FAULTS_SEEDS    a seed or a range, such as 7 or 1-50
//	FAULTS_SECONDS  how long each seed's faults last
//	FAULTS_BINARY   a millrace built with -tags faults, in place of building one
//	FAULTS_KEEP     if set, keeps the history and logs of a seed that passes too
package faults

import (
	"fmt"
	"time"
)

// Outcome is what a client was told of a write.
type Outcome string

// A write that is Unknown may have happened, or may yet.
const (
	Done    Outcome = "done"
	Failed  Outcome = "failed"
	Unknown Outcome = "unknown"
)

// Partition names one log.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// Record is a record at its place. No two sends have the same ID.
type Record struct {
	Partition Partition
	Offset    int64
	ID, Key   string
	// Sum is a checksum of the value, and zero for a tombstone.
	Sum uint32
}

func (r Record) String() string { return fmt.Sprintf("%s at %s@%d", r.ID, r.Partition, r.Offset) }

// Span is when a call began and when it returned, from the start of the run.
type Span struct{ Began, Ended time.Duration }

// Send is one attempt to write a record. Its offset counts only if it is Done.
type Send struct {
	Record
	Span
	Producer    string
	Transaction string `json:",omitempty"`
	Outcome     Outcome
	// Unordered marks a send that shares no connection with its producer's others.
	Unordered bool `json:",omitempty"`
}

// Read is one record that a consumer was given.
type Read struct {
	Record
	// Reader is a consumer or a group. Within one Pass over a partition, it neither seeks nor rejoins.
	Reader string
	Pass   int
	// Committed is set for read_committed.
	Committed bool
}

// Sighting says that an offset which must never fall had reached a value: either a broker reported it,
// or a client wrote it.
type Sighting struct {
	Span
	// Of is EndOffset, or the name of another offset, such as a group's.
	Of        string
	Partition Partition
	Offset    int64
	Written   bool `json:",omitempty"`
	// Stray marks a write of which a copy may still be under way, and so may land after a later one.
	Stray bool `json:",omitempty"`
	// InEtcdAlone marks an offset that a recovery may set back.
	InEtcdAlone bool `json:",omitempty"`
}

// EndOffset is the Sighting that acknowledged sends raise too.
const EndOffset = "end offset"

// Undone is the offsets of a quick topic that a recovery reported as lacking, or as in aborted transactions.
type Undone struct {
	Partition Partition
	From, To  int64
}

// Gap is offsets that a recovery gave to no record. Those that had them come again, below Moved.
type Gap struct {
	Partition       Partition
	From, To, Moved int64
}

// History is all that the clients of one run did and saw.
type History struct {
	// Sends are in the order in which they began.
	Sends []Send
	// Transactions are Done if committed, and Failed if their producer never asked for that.
	Transactions map[string]Outcome
	Reads        []Read
	Sightings    []Sighting

	// Deliveries are those of a share group, and Letters its dead letters. Queued names the topics of which it must settle every record.
	Deliveries []Delivery
	Letters    []Letter
	Queued     map[string]bool

	// Losses are the times from etcd's loss to its recovery, and Gaps and Undone what those reported.
	Losses []Span
	Gaps   []Gap
	Undone []Undone
	// Slow holds the times at which a topic that is otherwise quick was not.
	Slow map[string][]Span

	// Final is what read_committed gives when all is over, in order within each partition.
	Final []Record
	// Compacted names the topics that keep each key's last record, and Starts where retention left a partition.
	Compacted map[string]bool
	Starts    map[string]int64
	// Pipelines maps a topic to the one whose records are copied to it, exactly once.
	Pipelines map[string]string
	// Subscriptions lists the topics that each reader must have read in full.
	Subscriptions map[string][]string
	// Recoveries is how long after the faults each client was served again, or was given up on.
	Recoveries map[string]time.Duration
}
