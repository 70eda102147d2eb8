package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/topicconfig"
)

// checks is what a request's batches for one topic must pass.
type checks struct {
	record.Rules
	// door is nil unless the topic checks schemas.
	door *registry.Door
}

func (p *production) checksFor(topic *topicView, schemaCheck string, rules record.Rules) checks {
	if schemaCheck == topicconfig.CheckOff || topic.code != 0 {
		return checks{Rules: rules}
	}
	door := p.call.Schemas.Door(topic.name, schemaCheck == topicconfig.CheckContent)
	rules.CheckValue = door.Check
	return checks{rules, door}
}

// prepare returns the batch to store. If records are to blame, it names them in the answer.
func (p *production) prepare(ctx context.Context, records []byte, rules checks, out *kmsg.ProduceResponseTopicPartition) (batch record.Batch, why problem) {
	var err error
	check := func() { batch, err = record.Prepare(records, rules.Rules) }
	if rules.door == nil {
		check()
	} else if err := rules.door.Admit(ctx, check); err != nil {
		p.call.Client.StopReading() // a later batch must not overtake the retry
		return nil, fail(kerr.TypedErrorForCode(p.storageError()), "%s", err)
	}
	if err == nil {
		return batch, problem{}
	}
	if bad, ok := errors.AsType[*record.BadRecords](err); ok {
		for _, r := range bad.Records[:min(len(bad.Records), record.MaxBadRecords-p.badRecords)] {
			out.ErrorRecords = append(out.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: new(r.String())})
		}
		p.badRecords += len(out.ErrorRecords)
	}
	return nil, fail(batchError(err), "%s", err)
}
