package console

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/search"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata/state"
)

// clientID is the console's in quotas and in the audit trail.
const clientID = "millrace-console"

// Broker makes changes as it does for any client.
type Broker interface {
	ServeAs(ctx context.Context, caller auth.Caller, clientID string, request kmsg.Request) kmsg.Response
	ResetAs(ctx context.Context, caller auth.Caller, clientID, group string, offsets map[state.PartitionID]int64) (code int16, err error)
}

// write makes a route of a change that is described by a JSON body.
func write[Form any](c *Console, change func(*call, Form) (any, error)) http.HandlerFunc {
	return c.api(func(call *call) (any, error) {
		var form Form
		if !c.Writes {
			return nil, refuse(http.StatusForbidden, "this console only reads: start the agent with --console-writes")
		}
		if err := readForm(call.Request, &form); err != nil {
			return nil, err
		}
		return change(call, form)
	})
}

// readForm takes only JSON, which a page elsewhere cannot send without asking first, even from an old browser.
func readForm(r *http.Request, form any) error {
	if r.Header.Get("Content-Type") != "application/json" {
		return refuse(http.StatusUnsupportedMediaType, "send JSON")
	}
	if err := json.NewDecoder(r.Body).Decode(form); err != nil {
		return refuse(http.StatusBadRequest, "the form cannot be read, or is over %d MiB: %w", maxBodyBytes>>20, err)
	}
	return nil
}

// outcome turns a broker's answer into the console's.
func outcome(code int16, message *string) error {
	err, status := kerr.TypedErrorForCode(code), http.StatusBadRequest
	switch {
	case err == nil:
		return nil
	case err == kerr.TopicAuthorizationFailed || err == kerr.GroupAuthorizationFailed || err == kerr.ClusterAuthorizationFailed:
		status = http.StatusForbidden
	case err.Retriable && err != kerr.UnknownTopicID && err != kerr.UnknownTopicOrPartition:
		status = http.StatusServiceUnavailable
	}
	if message == nil {
		message = &err.Description
	}
	return refusal{status, errors.New(*message)}
}

type settingForm struct {
	Name string
	// Value is nil to return it to its default.
	Value *string
}

type topicForm struct {
	Name       string
	Partitions int32
	Settings   []settingForm
	// ID is that of a deleted topic to restore, in hex.
	ID string
}

func (c *Console) createTopic(call *call, form topicForm) (any, error) {
	t := kmsg.CreateTopicsRequestTopic{Topic: form.Name, NumPartitions: cmp.Or(form.Partitions, -1), ReplicationFactor: -1}
	for _, s := range form.Settings {
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: s.Name, Value: s.Value})
	}
	request := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{t}}
	if form.ID != "" {
		id, _ := hex.DecodeString(form.ID) // the broker refuses what is no id
		request.UnknownTags = tagged.Undo.Mark(id)
	}
	answer := c.Broker.ServeAs(call.Context(), call.caller, clientID, request).(*kmsg.CreateTopicsResponse).Topics[0]
	return struct{}{}, outcome(answer.ErrorCode, answer.ErrorMessage)
}

func (c *Console) alterTopic(call *call, form topicForm) (any, error) {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: form.Name}
	for _, s := range form.Settings {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: s.Name, Value: s.Value}
		if s.Value == nil {
			change.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, change)
	}
	request := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	answer := c.Broker.ServeAs(call.Context(), call.caller, clientID, request).(*kmsg.IncrementalAlterConfigsResponse).Resources[0]
	return struct{}{}, outcome(answer.ErrorCode, answer.ErrorMessage)
}

type recordForm struct {
	Name       string
	Partition  *int32
	Key, Value *string
	Headers    []string
}

func (f recordForm) record(nowMs int64) (r record.Record, err error) {
	if r.Timestamp = nowMs; f.Key != nil {
		r.Key = []byte(*f.Key)
	}
	if f.Value != nil {
		r.Value = []byte(*f.Value)
	}
	if len(f.Headers) > inList.headers {
		return r, refuse(http.StatusBadRequest, "the console sends up to %d headers", inList.headers)
	}
	for _, text := range f.Headers {
		h, err := search.ParseHeader(text)
		if err != nil {
			return r, refuse(http.StatusBadRequest, "write a header as NAME=VALUE")
		}
		r.AddHeader(h.Name, h.Value)
	}
	return r, nil
}

// send puts a key where Java's producer would, unless the form names a partition.
func (c *Console) send(call *call, form recordForm) (any, error) {
	r, err := form.record(c.Journal.Now().UnixMilli())
	if err != nil {
		return nil, err
	}
	batch, err := record.Build(record.Anonymous, record.None, r)
	if err != nil {
		return nil, err
	}
	account := c.Quotas.For(call.caller.User, clientID)
	if account.Wait(quota.Produce) > 0 {
		return nil, refuse(http.StatusTooManyRequests, "you are over your producer_byte_rate: try again later")
	}
	account.Charge(quota.Produce, float64(len(batch)))
	partition := kmsg.ProduceRequestTopicPartition{Records: batch}
	c.Journal.View(func(s *state.State) {
		if t := s.TopicNamed(form.Name); form.Partition != nil {
			partition.Partition = *form.Partition
		} else if t != nil && r.Key != nil {
			partition.Partition = search.LikelyPartitions(r.Key, len(t.Partitions))[0]
		}
	})
	request := &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: form.Name, Partitions: []kmsg.ProduceRequestTopicPartition{partition}}}}
	event := audit.Event{User: call.caller.User, Host: call.caller.Host, ClientID: clientID, Action: kmsg.Produce.Name(), Resource: "topic", Name: form.Name,
		Detail: fmt.Sprintf("send a record to partition %d", partition.Partition), Outcome: audit.Unknown}
	defer func() { c.Guard.Audit.Record(event) }()
	response, answered := c.Broker.ServeAs(call.Context(), call.caller, clientID, request).(*kmsg.ProduceResponse)
	if !answered {
		return nil, errors.New("the record may or may not have been stored: look before you send it again")
	}
	answer := response.Topics[0].Partitions[0]
	if err = outcome(answer.ErrorCode, answer.ErrorMessage); err == nil {
		event.Outcome, event.Detail = audit.Done, fmt.Sprintf("%s, at offset %d", event.Detail, answer.BaseOffset)
	} else if event.Cause = err.Error(); statusOf(err) != http.StatusServiceUnavailable {
		event.Outcome = audit.Failed
	}
	return map[string]any{"partition": answer.Partition, "offset": answer.BaseOffset}, err
}
