package topicconfig

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const hourMs = 3_600_000

// The settings in Group.
var (
	ConsumerHeartbeat = &Setting{Name: "consumer.heartbeat.interval.ms", Type: Int, Default: "2000", min: 250, max: hourMs, unit: time.Millisecond,
		Effect: "How often a KIP-848 member sends a heartbeat while no partitions move."}
	ConsumerSession = &Setting{Name: "consumer.session.timeout.ms", Type: Int, Default: "45000", min: 1000, max: hourMs, unit: time.Millisecond,
		Effect: "How long a silent KIP-848 member stays in its group."}
	DeadLetterCopy = &Setting{Name: "errors.deadletterqueue.copy.record.enable", Type: Bool, Default: "false",
		Effect: "Whether a dead letter has the record's key and value."}
	DeadLetterTopic = &Setting{Name: "errors.deadletterqueue.topic.name", Type: String,
		Effect: "Where a share group's undeliverable records go. Without it they are dropped."}
	ShareReset = &Setting{Name: "share.auto.offset.reset", Type: String, Default: "latest", check: checkReset,
		Effect: "Where a share group starts in a partition: `earliest`, `latest`, or an age such as `by_duration:PT6H`."}
	ShareDeliveries = &Setting{Name: "share.delivery.count.limit", Type: Int, Default: "5", min: 2, max: 25,
		Effect: "How often a record is delivered before it is given up."}
	ShareHeartbeat = &Setting{Name: "share.heartbeat.interval.ms", Type: Int, Default: "2000", min: 250, max: hourMs, unit: time.Millisecond,
		Effect: "How often a member of a share group sends a heartbeat."}
	ShareIsolation = &Setting{Name: "share.isolation.level", Type: String, Default: "read_uncommitted", choices: []string{"read_committed", "read_uncommitted"},
		Effect: "With `read_committed`, records of open and aborted transactions are not delivered."}
	ShareLocks = &Setting{Name: "share.partition.max.record.locks", Type: Int, Default: "2000", min: 100, max: 4000,
		Effect: "How many records of a partition may be in flight, counted from the first that is not settled."}
	ShareLockTime = &Setting{Name: "share.record.lock.duration.ms", Type: Int, Default: "30000", min: 1000, max: hourMs, unit: time.Millisecond,
		Effect: "How long a member may hold a record before it is delivered again."}
	ShareRenewal = &Setting{Name: "share.renew.acknowledge.enable", Type: Bool, Default: "true",
		Effect: "Whether a member may renew its locks."}
	ShareSession = &Setting{Name: "share.session.timeout.ms", Type: Int, Default: "45000", min: 1000, max: hourMs, unit: time.Millisecond,
		Effect: "How long a silent member stays in its share group."}
)

// Group lists the settings of groups, by name. They exist from format 2.
var Group = []*Setting{
	{Name: "consumer.assignment.interval.ms", Type: Int, Default: "0", max: hourMs}, ConsumerHeartbeat, ConsumerSession, DeadLetterCopy, DeadLetterTopic,
	{Name: "share.assignment.interval.ms", Type: Int, Default: "0", max: hourMs},
	ShareReset, ShareDeliveries, ShareHeartbeat, ShareIsolation, ShareLocks, ShareLockTime, ShareRenewal, ShareSession,
}

// GroupNamed returns the group setting with this name, or nil.
func GroupNamed(name string) *Setting {
	if i := slices.IndexFunc(Group, func(s *Setting) bool { return s.Name == name }); i >= 0 {
		return Group[i]
	}
	return nil
}

// GroupValues is the settings that were made for one group. They were normalized.
type GroupValues map[string]string

// Text returns a setting's value.
func (g GroupValues) Text(s *Setting) string { return s.Value(g, nil) }

// Is returns that of a Bool.
func (g GroupValues) Is(s *Setting) bool { return g.Text(s) == "true" }

// Number returns that of an Int.
func (g GroupValues) Number(s *Setting) int32 {
	n, _ := strconv.ParseInt(g.Text(s), 10, 32)
	return int32(n)
}

// Duration returns that of a time.
func (g GroupValues) Duration(s *Setting) time.Duration { return s.Duration(g.Text(s)) }

// Check finds settings that contradict one another, or the cluster's.
func (g GroupValues) Check(cluster map[string]string) error {
	for _, pair := range [][2]*Setting{{ConsumerHeartbeat, ConsumerSession}, {ShareHeartbeat, ShareSession}} {
		if g.Number(pair[0]) >= g.Number(pair[1]) {
			return fmt.Errorf("%s must be below %s: lower the one or raise the other", pair[0].Name, pair[1].Name)
		}
	}
	return g.CheckDeadLetterTopic(cluster)
}

// CheckDeadLetterTopic refuses a name that the cluster does not allow.
func (g GroupValues) CheckDeadLetterTopic(cluster map[string]string) error {
	switch name, prefix := g.Text(DeadLetterTopic), DeadLetterPrefix.Value(nil, cluster); {
	case strings.HasPrefix(name, "__"):
		return fmt.Errorf("%s cannot begin with two underscores", DeadLetterTopic.Name)
	case name != "" && !strings.HasPrefix(name, prefix):
		return fmt.Errorf("%s must begin with %q, or the cluster's %s must be changed", DeadLetterTopic.Name, prefix, DeadLetterPrefix.ClusterName)
	}
	return nil
}

// byDuration is ISO 8601's form, as far as Java's Duration reads it, without signs.
var byDuration = regexp.MustCompile(`^by_duration:(?i)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:[.,]\d{0,9})?)S)?)?$`)

// ResetAgeMs reads a value of ShareReset that is an age.
func ResetAgeMs(value string) (ms int64, ok bool) {
	parts := byDuration.FindStringSubmatch(value)
	if parts == nil || strings.ContainsAny(value[len(value)-1:], "PpTt") {
		return 0, false
	}
	var total float64
	for i, unit := range []float64{24 * hourMs, hourMs, 60_000, 1000} {
		n, _ := strconv.ParseFloat(strings.Replace(parts[i+1], ",", ".", 1), 64)
		total += n * unit
	}
	return int64(min(total, math.MaxInt64/2)), true
}

func checkReset(value string) error {
	if _, ok := ResetAgeMs(value); !ok && value != "earliest" && value != "latest" {
		return errors.New("use earliest, latest, or an age such as by_duration:PT6H or by_duration:P2D")
	}
	return nil
}
