// Package report holds what an agent can tell that Kafka's requests cannot, as the console and the command line both show it.
package report

import "cmp"

// Subject is what a question is about.
type Subject string

// The subjects, and what answers each.
const (
	UsageByTopic  Subject = "usage by topic"  // sdk.Usage
	UsageByPrefix Subject = "usage by prefix" // the same
	OfHealth      Subject = "health"          // Health
	OfLag         Subject = "lag"             // []GroupLag
	OfSizes       Subject = "sizes"           // []TopicSize
	OfUndo        Subject = "undo"            // Restorable
	OfTables      Subject = "tables"          // []Table
)

// Question is about all that the asker may see, or with a Name about one topic, group or table, in more detail.
type Question struct {
	About Subject `json:"about"`
	Name  string  `json:"name,omitempty"`
}

// Severity says how much a problem matters.
type Severity string

// A cluster with only Advice is healthy.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
	Advice   Severity = "advice"
)

// Health is one sentence, and the problems behind it, worst first.
type Health struct {
	Healthy  bool      `json:"healthy"`
	Summary  string    `json:"summary"`
	Problems []Problem `json:"problems"`
	// Empty is set if the cluster has no topic.
	Empty bool `json:"empty"`
}

// Problem is one thing that an operator should know or do.
type Problem struct {
	Severity Severity `json:"severity"`
	Title    string   `json:"title"`
	Remedy   string   `json:"remedy"`
	// Agents has the addresses of those that have it. It is empty for a problem of the whole cluster.
	Agents []string `json:"agents,omitempty"`
	// Group names the one that it is about, if any.
	Group string `json:"group,omitempty"`
}

// The ways that lag goes. It is empty until an agent has watched for long enough.
const (
	Growing   = "growing"
	Steady    = "steady"
	Shrinking = "shrinking"
)

// Delay is lag in time.
type Delay struct {
	// BehindMs is the age of the oldest record that waits. With AtLeast, that record has not been looked up yet.
	BehindMs int64 `json:"behind_ms"`
	AtLeast  bool  `json:"behind_at_least"`
	// CommitAgeMs is the time since the last commit, or -1 if that is not known.
	CommitAgeMs int64 `json:"commit_age_ms"`
}

// GroupLag is how far a group is behind.
type GroupLag struct {
	Name    string `json:"name"`
	Records int64  `json:"lag"`
	Delay
	Trend      string         `json:"trend"`
	Partitions []PartitionLag `json:"partitions,omitempty"`
}

// PartitionLag is a group's delay in one partition.
type PartitionLag struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Delay
}

// LagOrders are the ways to sort groups other than by name, furthest behind first.
var LagOrders = map[string]func(a, b GroupLag) int{
	"lag":    func(a, b GroupLag) int { return cmp.Compare(b.Records, a.Records) },
	"behind": func(a, b GroupLag) int { return cmp.Compare(b.BehindMs, a.BehindMs) },
	"commit": func(a, b GroupLag) int { return cmp.Compare(b.CommitAgeMs, a.CommitAgeMs) },
}

// Size is that of a topic or a partition.
type Size struct {
	// Records counts offsets. AtMost is set if some may hold no record, as after a transaction or key compaction.
	Records int64 `json:"records"`
	AtMost  bool  `json:"records_at_most"`
	// Bytes is as consumers get them, and StoredBytes as the bucket has them.
	Bytes       int64 `json:"bytes"`
	StoredBytes int64 `json:"stored_bytes"`
}

// Add adds another.
func (s *Size) Add(other Size) {
	*s = Size{s.Records + other.Records, s.AtMost || other.AtMost, s.Bytes + other.Bytes, s.StoredBytes + other.StoredBytes}
}

// SizeOrders are the ways to sort topics other than by name, largest first.
var SizeOrders = map[string]func(a, b Size) int{
	"records": func(a, b Size) int { return cmp.Compare(b.Records, a.Records) },
	"size":    func(a, b Size) int { return cmp.Compare(b.Bytes, a.Bytes) },
	"stored":  func(a, b Size) int { return cmp.Compare(b.StoredBytes, a.StoredBytes) },
}

// TopicSize is a topic's.
type TopicSize struct {
	Name string `json:"name"`
	Size
	Partitions []Size `json:"partitions,omitempty"`
}

// Restorable is what was deleted within the grace.
type Restorable struct {
	GraceMs int64 `json:"grace_ms"`
	// CutShortMs is when a grace last ended early, or zero.
	CutShortMs int64 `json:"cut_short_ms"`
	// Topics is newest first.
	Topics []DeletedTopic `json:"topics"`
	// Dropped has, for each partition of the topic that was named, the offsets that lie below its log start. It is empty if none do.
	Dropped []Offsets `json:"dropped,omitempty"`
}

// DeletedTopic is one that can be restored.
type DeletedTopic struct {
	Name string `json:"name"`
	// ID is in hex.
	ID         string `json:"id"`
	DeletedMs  int64  `json:"deleted_ms"`
	Partitions int    `json:"partitions"`
	Size
}

// Offsets are those from From up to To.
type Offsets struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Table is an Iceberg table.
type Table struct {
	// Name is the catalog's, which is the topic's unless that has been made again.
	Name         string `json:"name"`
	Topic        string `json:"topic"`
	TopicDeleted bool   `json:"topic_deleted"`
	Mode         string `json:"mode"`
	CommitMs     int64  `json:"commit_ms"`
	Location     string `json:"location"`
	Rows         int64  `json:"rows"`
	ErrorRows    int64  `json:"error_rows"`
	Bytes        int64  `json:"bytes"`
	Files        int64  `json:"files"`
	// Current is set if readers find every committed record. Otherwise Lag counts the offsets that it lacks, and BehindMs is how long the oldest has waited.
	Current  bool  `json:"current"`
	Lag      int64 `json:"lag"`
	BehindMs int64 `json:"behind_ms"`
	// Missed counts the offsets that were deleted before it had them, and Thinned those that were compacted.
	Missed  int64 `json:"missed"`
	Thinned int64 `json:"thinned"`
	// DuckDB and Python are the lines that open it, if it was asked for by name.
	DuckDB []string `json:"duckdb,omitempty"`
	Python []string `json:"pyiceberg,omitempty"`
}

// TableOrders are the ways to sort tables other than by name, largest first.
var TableOrders = map[string]func(a, b Table) int{
	"rows":   func(a, b Table) int { return cmp.Compare(b.Rows, a.Rows) },
	"errors": func(a, b Table) int { return cmp.Compare(b.ErrorRows, a.ErrorRows) },
	"size":   func(a, b Table) int { return cmp.Compare(b.Bytes, a.Bytes) },
	"behind": func(a, b Table) int { return cmp.Compare(b.BehindMs, a.BehindMs) },
}
