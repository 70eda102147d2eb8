package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// auditTimeout bounds one try at storing audit records.
	auditTimeout = 30 * time.Second
	// maxAuditDays is a hundred years.
	maxAuditDays = 36_500
)

// keepAudit must follow the start of intake, so that the last records are stored before that stops.
func (a *Agent) keepAudit() {
	trail := a.guard.Audit
	if trail.ToTopic {
		a.onClose(inBackground(func(ctx context.Context) { trail.Forward(ctx, a.storeAudit) }))
	}
	a.onClose(inBackground(trail.Run))
}

func (a *Agent) storeAudit(ctx context.Context, values [][]byte) error {
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	write, err := a.auditWrite(ctx)
	if err != nil {
		return err
	}
	records := make([]record.Record, len(values))
	for i, value := range values {
		records[i] = record.Record{Value: value, Timestamp: a.clock.Now().UnixMilli()}
	}
	if write.Batch, err = record.Build(record.Anonymous, record.None, records...); err != nil {
		return err
	}
	done := make(chan struct{})
	a.intake.Add(new(intake.Lane), []*intake.Write{write}, func() { close(done) })
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if write.Outcome.Refusal != "" {
		return errors.New(string(write.Outcome.Refusal))
	}
	return write.Outcome.Err
}

// auditWrite addresses a write to the audit topic. It creates that, or lengthens its retention, if need be.
func (a *Agent) auditWrite(ctx context.Context) (write *intake.Write, err error) {
	// Agents of the first release would let clients write to it.
	if err := a.journal.Format().Allows("the audit topic", format.V2); err != nil {
		return nil, err
	}
	for range 3 { // creating, lengthening what another agent created first, and finding it
		var command state.Command
		a.journal.View(func(s *state.State) {
			t := s.TopicNamed(audit.TopicName)
			if command = a.planAuditTopic(t); command == nil {
				write = &intake.Write{
					Topic:     &segment.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions)), Configs: t.Configs},
					Partition: state.PartitionID{Topic: t.Number},
				}
			}
		})
		if command == nil {
			return write, nil
		}
		result, err := a.journal.Append(ctx, command)
		if err == nil && result.Refusal != "" && result.Refusal != state.TopicExists {
			err = errors.New(string(result.Refusal))
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the topic keeps changing")
}

// planAuditTopic returns nil if the topic is as it should be. It has settings of its own for all that could
// remove records, so that no change of the cluster's defaults reaches it, and no one agent shortens its retention.
func (a *Agent) planAuditTopic(t *state.Topic) state.Command {
	retention := (time.Duration(a.config.AuditTopicDays) * 24 * time.Hour).Milliseconds()
	if t != nil {
		has, _ := strconv.ParseInt(t.Configs["retention.ms"], 10, 64)
		retention = max(retention, has)
	}
	configs := map[string]string{
		"cleanup.policy": "delete", "retention.bytes": "-1", "retention.ms": strconv.FormatInt(retention, 10), topicconfig.AckAfter: topicconfig.AfterBucket,
	}
	switch {
	case t == nil:
		return &state.CreateTopic{ID: admin.NewTopicID(), Name: audit.TopicName, Partitions: 1, Configs: configs}
	case maps.Equal(t.Configs, configs):
		return nil
	}
	alter := &state.AlterConfigs{Topic: t.Number, Reset: true}
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		alter.Changes = append(alter.Changes, state.ConfigChange{Name: name, Value: configs[name]})
	}
	return alter
}
