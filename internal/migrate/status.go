package migrate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/internal/wait"
)

const (
	// statusWatch is how long Status looks for writes to the source.
	statusWatch = 2 * time.Second
	// activeFor is how long after its last record's timestamp a producer counts as active.
	activeFor = 5 * time.Minute
)

// Status is how far the move has come, and who still uses the source.
type Status struct {
	Topics    []TopicStatus    `json:"topics"`
	Groups    []GroupStatus    `json:"groups"`
	Producers []ProducerStatus `json:"producers"`
	// Unknown says what could not be found out.
	Unknown []string `json:"unknown"`
}

// TopicStatus is one topic's.
type TopicStatus struct {
	Topic string `json:"topic"`
	Stage Stage  `json:"stage"`
	Lag   int64  `json:"lag"`
	// Written counts the offsets by which the source grew while it was watched, whoever wrote them.
	Written int64  `json:"written"`
	Problem string `json:"problem"`
}

// GroupStatus is that of a group with offsets in the chosen topics.
type GroupStatus struct {
	Group  string   `json:"group"`
	Topics []string `json:"topics"`
	// Active is set while it has members on the source.
	Active bool `json:"active"`
	// Behind adds up how far its offsets here lie before those on the source.
	Behind int64 `json:"behind"`
}

// ProducerStatus is an idempotent or transactional producer that has lately written to a topic on the source.
type ProducerStatus struct {
	Topic           string    `json:"topic"`
	ID              int64     `json:"id"`
	TransactionalID string    `json:"transactional_id"`
	LastRecord      time.Time `json:"last_record"`
	InTransaction   bool      `json:"in_transaction"`
}

// Status changes nothing.
func (m *Migration) Status(ctx context.Context) (Status, error) {
	status := Status{Topics: []TopicStatus{}, Unknown: []string{}}
	before, err := m.steadySurvey(ctx)
	if err != nil || !wait.For(ctx, statusWatch) {
		return status, cmp.Or(err, ctx.Err())
	}
	topics, err := m.steadySurvey(ctx)
	if err != nil {
		return status, err
	}
	was := byName(before)
	for _, t := range topics {
		row := TopicStatus{Topic: t.name, Stage: t.stage, Lag: t.lag(), Problem: textOf(t.fault())}
		if lasting(t.fault()) {
			row.Stage = Refused
		}
		if old := was[t.name]; old != nil && old.source != nil && t.source != nil && old.source.fault() == nil && t.source.fault() == nil {
			row.Written = sumOfEnds(t.source) - sumOfEnds(old.source)
		}
		if t.stage == Finished && row.Written > 0 {
			row.Problem = "it is still written to on the source, and those records are not copied: move its producers"
		}
		status.Topics = append(status.Topics, row)
	}
	var groupsErr, producersErr error
	status.Groups, groupsErr = m.groupsIn(ctx, topics)
	status.Producers, producersErr = m.producersIn(ctx, topics)
	for _, err := range []error{groupsErr, producersErr} {
		if err != nil {
			status.Unknown = append(status.Unknown, err.Error())
		}
	}
	return status, ctx.Err()
}

func sumOfEnds(s *side) (sum int64) {
	for _, l := range s.logs {
		sum += l.end
	}
	return sum
}

func (m *Migration) groupsIn(ctx context.Context, topics []*topic) (rows []GroupStatus, err error) {
	chosen := byName(topics)
	err = persist(ctx, func(ctx context.Context) error {
		rows = []GroupStatus{}
		return m.eachGroups(ctx, func(groups []group) error {
			for _, g := range groups {
				if row := g.status(chosen); len(row.Topics) > 0 {
					rows = append(rows, row)
				}
			}
			return nil
		})
	})
	return rows, err
}

func (g group) status(chosen map[string]*topic) GroupStatus {
	row := GroupStatus{Group: g.Group, Active: g.active()}
	g.source.Each(func(o kadm.OffsetResponse) {
		if chosen[o.Topic] == nil || o.At < 0 {
			return
		}
		here, has := g.here.Lookup(o.Topic, o.Partition)
		if row.Topics, row.Behind = append(row.Topics, o.Topic), row.Behind+max(0, o.At-here.At); !has && o.At == 0 {
			row.Behind++ // without an offset it might begin at the end
		}
	})
	slices.Sort(row.Topics)
	row.Topics = slices.Compact(row.Topics)
	return row
}

func (m *Migration) producersIn(ctx context.Context, topics []*topic) ([]ProducerStatus, error) {
	type key struct {
		topic string
		id    int64
	}
	rows, found := []ProducerStatus{}, map[key]ProducerStatus{}
	for some := range slices.Chunk(topics, topicsPerRequest) {
		asked := sourcePartitions(some)
		if len(asked) == 0 {
			continue
		}
		described, err := m.source.admin.DescribeProducers(ctx, asked)
		if err != nil {
			return rows, m.source.fault("list the producers", err)
		}
		described.EachProducer(func(p kadm.DescribedProducer) {
			k, last, open := key{p.Topic, p.ProducerID}, time.UnixMilli(p.LastTimestamp), p.CurrentTxnStartOffset >= 0
			if row := found[k]; open || time.Since(last) < activeFor {
				if row.LastRecord.After(last) {
					last = row.LastRecord
				}
				found[k] = ProducerStatus{Topic: p.Topic, ID: p.ProducerID, LastRecord: last, InTransaction: open || row.InTransaction}
			}
		})
	}
	if len(found) == 0 {
		return rows, nil
	}
	listed, err := m.source.admin.ListTransactions(ctx, nil, nil)
	names := map[int64]string{}
	for _, t := range listed {
		names[t.ProducerID] = t.TxnID
	}
	for _, k := range slices.SortedFunc(maps.Keys(found), func(a, b key) int { return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.id, b.id)) }) {
		row := found[k]
		row.TransactionalID = names[k.id]
		rows = append(rows, row)
	}
	return rows, m.source.fault("list the transactional ids", err)
}

func sourcePartitions(topics []*topic) (set kadm.TopicsSet) {
	for _, t := range topics {
		for index := 0; t.source != nil && index < len(t.source.logs); index++ {
			set.Add(t.name, int32(index))
		}
	}
	return set
}
