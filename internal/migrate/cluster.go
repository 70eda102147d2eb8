package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/sdk"
)

const (
	// connectWait bounds the first contact, so that a wrong address is reported within seconds.
	connectWait = 8 * time.Second
	// requestTimeoutMs is what a broker is given for a request that changes something.
	requestTimeoutMs = 30_000
	// These keep requests and their answers to a few MiB, however large the cluster is.
	topicsPerRequest, partitionsPerRequest = 200, 20_000
)

// cluster is one of the two.
type cluster struct {
	name, id string
	sdk      *sdk.Admin
	client   *kgo.Client
	admin    *kadm.Client
	// bulk has connections of its own, on which records are copied while client looks around.
	bulk    *kgo.Client
	brokers atomic.Pointer[[]kmsg.MetadataResponseBroker]
}

func connect(ctx context.Context, name, flags string, options []sdk.Option) (_ *cluster, err error) {
	c := &cluster{name: name}
	if c.sdk, err = sdk.NewAdmin(append(slices.Clone(options), sdk.Hooks(report.ClientKeeper{Client: &c.client}))...); err != nil {
		return nil, fmt.Errorf("%s: %w", flags, err)
	}
	if _, err = sdk.NewAdmin(append(slices.Clone(options), sdk.Hooks(report.ClientKeeper{Client: &c.bulk}))...); err != nil {
		c.sdk.Close()
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	var described sdk.Cluster
	if err = c.sdk.Ping(ctx); err == nil {
		described, err = c.sdk.Cluster(ctx)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("cannot reach %s: %w; check %s", name, cmp.Or(errors.Unwrap(err), err), flags)
	}
	c.id = cmp.Or(described.ID, "unnamed")
	return c, nil
}

func (c *cluster) close() {
	c.sdk.Close()
	c.bulk.Close()
}

// fault says where and in what an error arose. It is nil for none.
func (c *cluster) fault(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s on %s: %w", doing, c.name, err)
}

// anyBroker picks one of those that the last look at the topics listed.
func (c *cluster) anyBroker() int {
	brokers := *c.brokers.Load()
	return int(brokers[rand.IntN(len(brokers))].NodeID)
}

// anyone is for requests with a tagged field, which franz-go would drop as it sorts their parts by broker.
func (c *cluster) anyone() kmsg.Requestor { return c.client.Broker(c.anyBroker()) }

// side is a topic as one cluster has it.
type side struct {
	id       [16]byte
	logs     []log
	settings map[string]kadm.Config
	// err says why it is not known in full.
	err error
}

// log is one partition of a side.
type log struct {
	leader, epoch      int32
	start, stable, end int64
	err                error
}

// topics returns those that are chosen and not the cluster's own, without offsets and settings.
func (c *cluster) topics(ctx context.Context, chosen func(string) bool, only ...string) (map[string]*side, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, name := range only {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, c.client)
	if err == nil && len(response.Brokers) == 0 {
		err = kerr.BrokerNotAvailable
	}
	if err != nil {
		return nil, c.fault("list the topics", err)
	}
	c.brokers.Store(&response.Brokers)
	sides := map[string]*side{}
	for _, t := range response.Topics {
		if t.Topic == nil || t.IsInternal || !chosen(*t.Topic) {
			continue
		}
		s := &side{id: t.TopicID, logs: make([]log, len(t.Partitions)), err: c.fault("describe it", kerr.ErrorForCode(t.ErrorCode))}
		for _, p := range t.Partitions {
			if p.Partition < 0 || int(p.Partition) >= len(s.logs) {
				s.err = c.fault("describe it", errors.New("some of its partitions are not listed"))
			} else if s.logs[p.Partition] = (log{leader: p.Leader, epoch: p.LeaderEpoch}); p.Leader < 0 {
				s.logs[p.Partition].err = c.fault("find its leader", kerr.LeaderNotAvailable)
			}
		}
		sides[*t.Topic] = s
	}
	return sides, nil
}

// bound is one of a log's offsets, and how ListOffsets is asked for it.
type bound struct {
	timestamp int64
	isolation int8
	of        func(*log) *int64
}

var (
	starts  = bound{-2, 0, func(l *log) *int64 { return &l.start }}
	stables = bound{-1, 1, func(l *log) *int64 { return &l.stable }}
	ends    = bound{-1, 0, func(l *log) *int64 { return &l.end }}
)

// fillOffsets gives each log those offsets, one after the other, or an error.
func (c *cluster) fillOffsets(ctx context.Context, sides map[string]*side, bounds ...bound) {
	for _, b := range bounds {
		var asked []kmsg.ListOffsetsRequestTopic
		unanswered := map[*log]bool{}
		ask := func() {
			failure := c.listOffsets(ctx, sides, b, asked, unanswered)
			for l := range unanswered {
				l.err = c.fault("list its offsets", cmp.Or(failure, error(kerr.LeaderNotAvailable)))
			}
			clear(unanswered)
			asked = nil
		}
		for name, s := range sides {
			for index := range s.logs {
				if s.logs[index].err != nil {
					continue
				}
				if len(asked) == 0 || asked[len(asked)-1].Topic != name {
					asked = append(asked, kmsg.ListOffsetsRequestTopic{Topic: name})
				}
				t, p := &asked[len(asked)-1], kmsg.NewListOffsetsRequestTopicPartition()
				p.Partition, p.Timestamp, unanswered[&s.logs[index]] = int32(index), b.timestamp, true
				if t.Partitions = append(t.Partitions, p); len(unanswered) == partitionsPerRequest {
					ask()
				}
			}
		}
		if len(asked) > 0 {
			ask()
		}
	}
}

func (c *cluster) listOffsets(ctx context.Context, sides map[string]*side, b bound, asked []kmsg.ListOffsetsRequestTopic, unanswered map[*log]bool) (failure error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel, request.Topics = b.isolation, asked
	for _, shard := range c.client.RequestSharded(ctx, request) {
		if failure = cmp.Or(failure, shard.Err); shard.Err != nil {
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				if s := sides[t.Topic]; s != nil && p.Partition >= 0 && int(p.Partition) < len(s.logs) && (p.Offset >= 0 || p.ErrorCode != 0) {
					l := &s.logs[p.Partition]
					*b.of(l), l.err = p.Offset, c.fault("list its offsets", kerr.ErrorForCode(p.ErrorCode))
					delete(unanswered, l)
				}
			}
		}
	}
	return failure
}

// fillSettings gives each side its settings, or an error.
func (c *cluster) fillSettings(ctx context.Context, sides map[string]*side) {
	for names := range slices.Chunk(slices.Sorted(maps.Keys(sides)), topicsPerRequest) {
		request := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range names {
			request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
		}
		response, err := request.RequestWith(ctx, c.client)
		if err == nil {
			for _, r := range response.Resources {
				if s := sides[r.ResourceName]; s != nil {
					s.settings, s.err = map[string]kadm.Config{}, cmp.Or(s.err, c.fault("read its settings", answered(r.ErrorCode, r.ErrorMessage)))
					for _, config := range r.Configs {
						s.settings[config.Name] = kadm.Config{Key: config.Name, Value: config.Value, Source: config.Source}
					}
				}
			}
		}
		for _, name := range names {
			if s := sides[name]; s.settings == nil {
				s.err = c.fault("read its settings", cmp.Or(err, error(kerr.UnknownTopicOrPartition)))
			}
		}
	}
}

func (s *side) setting(name string) string {
	config := s.settings[name]
	return config.MaybeValue()
}

// fault returns the first error of the side or of any of its logs.
func (s *side) fault() error {
	for index, l := range s.logs {
		if s.err == nil && l.err != nil {
			return inPartition(index, l.err)
		}
	}
	return s.err
}

func inPartition[N int | int32](index N, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("partition %d: %w", index, err)
}
