package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/internal/tagged"
)

const (
	groupsPerRequest = 100
	shareProtocol    = "share"
)

// group is one of the source's, with its offsets in both clusters.
type group struct {
	kadm.ListedGroup
	source, here kadm.OffsetResponses
}

// active reports whether it has members on the source.
func (g group) active() bool { return !slices.Contains([]string{"Empty", "Dead", ""}, g.State) }

// eachGroups visits the source's groups, some at a time, but for share groups. Their offsets here are read first: a
// commit names the offset that it replaces, so it cannot put an older one over a newer.
func (m *Migration) eachGroups(ctx context.Context, visit func([]group) error) error {
	listed, err := m.source.admin.ListGroups(ctx)
	if err != nil {
		return m.source.fault("list the groups", err)
	}
	// franz-go goes on asking a coordinator that has died, until it has seen a list of brokers without it.
	if _, err := m.here.sdk.Cluster(ctx); err != nil {
		return m.here.fault("list the brokers", err)
	}
	all := slices.DeleteFunc(listed.Sorted(), func(g kadm.ListedGroup) bool { return g.ProtocolType == shareProtocol })
	for some := range slices.Chunk(all, groupsPerRequest) {
		var names []string
		for _, g := range some {
			names = append(names, g.Group)
		}
		here := m.here.admin.FetchManyOffsets(ctx, names...)
		source := m.source.admin.FetchManyOffsets(ctx, names...)
		var groups []group
		for _, g := range some {
			if failure := cmp.Or(m.here.offsetsFault(g.Group, here), m.source.offsetsFault(g.Group, source)); failure != nil {
				err = worse(err, failure)
			} else {
				groups = append(groups, group{g, source[g.Group].Fetched, here[g.Group].Fetched})
			}
		}
		err = worse(err, visit(groups))
	}
	return err
}

func (c *cluster) offsetsFault(group string, all kadm.FetchOffsetsResponses) error {
	answer, has := all[group]
	switch {
	case !has:
		answer.Err = kerr.CoordinatorNotAvailable
	case errors.Is(answer.Err, kerr.GroupIDNotFound):
		return nil
	}
	return c.fault(fmt.Sprintf("read the offsets of %q", group), answer.Err)
}

// followGroups copies the offsets in those topics. With last it copies them all again, so that their retention begins anew.
func (m *Migration) followGroups(ctx context.Context, copies []*topic, last bool) error {
	if len(copies) == 0 {
		return nil
	}
	named := byName(copies)
	return m.eachGroups(ctx, func(groups []group) (err error) {
		errs := make([]error, len(groups))
		parallel.Each(len(groups), atOnce, func(_, i int) { errs[i] = m.followGroup(ctx, groups[i], named, last) })
		for i := range errs {
			err = worse(err, m.here.fault(fmt.Sprintf("store the offsets of %q", groups[i].Group), errs[i]))
		}
		return err
	})
}

func (m *Migration) followGroup(ctx context.Context, g group, copies map[string]*topic, last bool) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.UnknownTags = g.Group, tagged.Copy.Mark(nil)
	for name, offsets := range g.source {
		t := copies[name]
		if t == nil {
			continue
		}
		asked := kmsg.OffsetCommitRequestTopic{Topic: name, TopicID: t.id}
		for index, o := range offsets {
			if o.Err != nil {
				return o.Err
			}
			if o.At < 0 || index < 0 || int(index) >= len(t.here.logs) {
				continue
			}
			was := int64(-1)
			if here, has := g.here.Lookup(name, index); has {
				// The agent stores no offset past the partition's end.
				if was = here.At; !last && here.Metadata == o.Metadata && (was == o.At || was < o.At && was >= t.here.logs[index].end) {
					continue
				}
			}
			asked.Partitions = append(asked.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: index, Offset: o.At, LeaderEpoch: -1, Metadata: &o.Metadata, UnknownTags: tagged.Copy.MarkOffset(was),
			})
		}
		if len(asked.Partitions) > 0 {
			request.Topics = append(request.Topics, asked)
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}
	response, err := request.RequestWith(ctx, m.here.client)
	if err != nil {
		return err
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != kerr.NonEmptyGroup.Code { // it has committed here
				err = worse(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	return err
}

// pendingOffsets returns, by topic, a group whose offsets in it are held by an open transaction on the source.
func (m *Migration) pendingOffsets(ctx context.Context) (map[string]string, error) {
	listed, err := m.source.admin.ListGroups(ctx)
	if err != nil {
		return nil, m.source.fault("list the groups", err)
	}
	pending := map[string]string{}
	for names := range slices.Chunk(listed.Groups(), groupsPerRequest) {
		for name, answer := range m.source.admin.FetchManyOffsets(kadm.RequireStable(ctx), names...) {
			answer.Fetched.Each(func(o kadm.OffsetResponse) {
				if errors.Is(o.Err, kerr.UnstableOffsetCommit) {
					pending[o.Topic] = name
				}
			})
		}
	}
	return pending, nil
}
