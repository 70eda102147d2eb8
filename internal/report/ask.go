package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
)

// ErrNotOffered is the answer of a broker that knows no reports.
var ErrNotOffered = fmt.Errorf("%w: the broker is not Millrace, or is an older build", errors.ErrUnsupported)

// Ask decodes an agent's answer to a question.
func Ask(ctx context.Context, client *kgo.Client, q Question, answer any) error {
	question, _ := json.Marshal(q)
	response, err := Send(ctx, client, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}, UnknownTags: tagged.Report.Mark(question)})
	if err != nil {
		return err
	}
	dirs := response.(*kmsg.DescribeLogDirsResponse)
	encoded, answered := tagged.Report.Value(&dirs.UnknownTags)
	switch err := kerr.ErrorForCode(dirs.ErrorCode); {
	case answered && err != nil:
		return fmt.Errorf("%s: %w", encoded, err)
	case answered:
		return json.Unmarshal(encoded, answer)
	}
	return ErrNotOffered
}

// Send gives a request with a tagged field to the first of the client's seeds that can be reached. franz-go would drop the field
// as it sorts a request's parts by broker, and the seeds are known even while no agent can say who the others are.
func Send(ctx context.Context, client *kgo.Client, request kmsg.Request) (response kmsg.Response, err error) {
	for _, seed := range client.SeedBrokers() {
		if response, err = seed.Request(ctx, request); err == nil {
			break
		}
	}
	return response, err
}

// ClientKeeper is a hook that gets hold of the client which the SDK makes of a user's settings.
type ClientKeeper struct{ Client **kgo.Client }

// OnNewClient implements kgo.HookNewClient.
func (k ClientKeeper) OnNewClient(client *kgo.Client) { *k.Client = client }
