package sdk

import (
	"context"
	"encoding/hex"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// joinGrace is how long a client that is closing waits for the answer to its JoinGroup.
const joinGrace = time.Second

// joinWatch keeps commits and Close from waiting for a JoinGroup, as franz-go has them do. The broker
// holds that answer back for every other member, and so for a whole session if one has died.
type joinWatch struct {
	cfg    *config
	client *kgo.Client
	// life is the client's context, and abort ends it.
	life  context.Context
	abort context.CancelFunc

	mu      sync.Mutex
	joining context.Context // it has ended for as long as a JoinGroup is unanswered
	begin   context.CancelFunc
}

func newJoinWatch(cfg *config) *joinWatch {
	w := &joinWatch{cfg: cfg}
	w.life, w.abort = context.WithCancel(context.Background())
	w.joining, w.begin = context.WithCancel(context.Background())
	return w
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (w *joinWatch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key == kmsg.JoinGroup.Int16() && err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.begin()
	}
}

// OnBrokerRead implements kgo.HookBrokerRead.
func (w *joinWatch) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if key == kmsg.JoinGroup.Int16() && w.joining.Err() != nil {
		w.joining, w.begin = context.WithCancel(context.Background())
	}
}

func (w *joinWatch) nextJoin() context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.joining
}

// commit goes round franz-go during a join. Until that is answered, the broker takes commits of the old generation.
func (w *joinWatch) commit(ctx context.Context, offsets map[TopicPartition]kgo.EpochOffset, ids map[string]topicID) error {
	untilJoin, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.nextJoin(), cancel)()
	err := w.commitInTurn(untilJoin, offsets)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		if err = commitOutcome(w.commitRequest(offsets, ids).RequestWith(ctx, w.client)); errors.Is(err, ErrRebalanced) {
			return w.commitInTurn(ctx, offsets) // the join has just been answered
		}
	}
	return err
}

func (w *joinWatch) commitInTurn(ctx context.Context, offsets map[TopicPartition]kgo.EpochOffset) (result error) {
	w.client.CommitOffsetsSync(ctx, nest(offsets), func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
		result = commitOutcome(resp, err)
	})
	return result
}

func (w *joinWatch) commitRequest(offsets map[TopicPartition]kgo.EpochOffset, ids map[string]topicID) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = w.cfg.group
	if req.MemberID, req.Generation = w.client.GroupMetadata(); w.cfg.joining.instanceID != "" {
		req.InstanceID = &w.cfg.joining.instanceID
	}
	for name, partitions := range nest(offsets) {
		topic := kmsg.OffsetCommitRequestTopic{Topic: name}
		_, _ = hex.Decode(topic.TopicID[:], []byte(ids[name])) // idOf made it
		for number, at := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: number, Offset: at.Offset, LeaderEpoch: at.Epoch})
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

func commitOutcome(resp *kmsg.OffsetCommitResponse, err error) error {
	if err != nil {
		return wrap(opCommit, err)
	}
	for _, topic := range resp.Topics {
		for _, partition := range topic.Partitions {
			if partition.ErrorCode != 0 {
				return commitFailure(opCommit, partition.ErrorCode)
			}
		}
	}
	return nil
}

// closeClient gives up a join that stays unanswered, and then leaves the group in the client's place.
func (w *joinWatch) closeClient() {
	defer w.abort()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		w.client.CloseAllowingRebalance()
	}()
	for {
		join := w.nextJoin()
		joining := join.Err() != nil
		select {
		case <-closed:
			return
		case <-time.After(joinGrace):
		}
		if joining && join == w.nextJoin() {
			member, _ := w.client.GroupMetadata()
			w.abort()
			<-closed
			w.cfg.leave(member)
			return
		}
	}
}

// leave takes a member out of its group, unless it is static. Failing that, its session times out.
func (c *config) leave(member string) {
	if member == "" || c.joining.instanceID != "" {
		return
	}
	own := *c
	own.hooks = nil // they have seen their client close
	client, err := own.newClient()
	if err != nil {
		return
	}
	defer client.Close()
	ctx, cancel := c.detach(context.Background())
	defer cancel()
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.MemberID, req.Members = c.group, member, []kmsg.LeaveGroupRequestMember{{MemberID: member}}
	_, _ = req.RequestWith(ctx, client)
}
