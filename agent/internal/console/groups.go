package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata/state"
)

type groupRow struct {
	Name     string `json:"name"`
	State    string `json:"state"`
	Protocol string `json:"protocol"`
	Members  int    `json:"members"`
	Lag      int64  `json:"lag"`
}

func (c *call) seesGroup(name string) bool {
	return c.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name)
}

func (c *call) seesPartition(s *state.State, id state.PartitionID) bool {
	return s.Partition(id) != nil && c.seesTopic(s.Topics[id.Topic].Name)
}

func (c *call) summarizeGroup(s *state.State, name string) groupRow {
	g := s.Groups[name]
	row := groupRow{Name: name, State: g.StateName(), Protocol: "classic", Members: len(g.Members)}
	if g.Incremental {
		row.Protocol = "consumer"
	}
	for id, committed := range g.Offsets {
		if c.seesPartition(s, id) {
			row.Lag += metrics.Lag(s.Partition(id), committed.Offset)
		}
	}
	return row
}

func (c *Console) groups(call *call) (answer any, err error) {
	search := call.text("search")
	c.Journal.View(func(s *state.State) {
		var names []string
		for name := range s.Groups {
			if matches(name, search) && call.seesGroup(name) {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		answer = pageOf(call, names, func(name string) groupRow { return call.summarizeGroup(s, name) })
	})
	return answer, nil
}

type memberRow struct {
	ID         string `json:"id"`
	Instance   string `json:"instance"`
	Client     string `json:"client"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

type offsetRow struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Committed is -1 if the partition is assigned and has no commit yet.
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Client    string `json:"client"`
}

func (c *Console) group(call *call) (any, error) {
	var answer struct {
		groupRow
		MemberRows []memberRow     `json:"memberRows"`
		Page       page[offsetRow] `json:"page"`
	}
	var err error
	c.Journal.View(func(s *state.State) {
		name := call.text("name")
		g := s.Groups[name]
		if g == nil || !call.seesGroup(name) {
			err = refuse(http.StatusNotFound, "there is no such group, or you may not see it")
			return
		}
		answer.groupRow, answer.MemberRows = call.summarizeGroup(s, name), []memberRow{}
		readers := map[state.PartitionID]string{}
		for id := range g.Offsets {
			readers[id] = ""
		}
		for _, id := range slices.Sorted(maps.Keys(g.Members)) {
			m := g.Members[id]
			assigned := assignment(s, g, m)
			for _, partition := range assigned {
				readers[partition] = cmp.Or(m.ClientID, id)
			}
			answer.MemberRows = append(answer.MemberRows, memberRow{id, m.InstanceID, m.ClientID, m.ClientHost, len(assigned)})
		}
		maps.DeleteFunc(readers, func(id state.PartitionID, _ string) bool { return !call.seesPartition(s, id) })
		answer.Page = pageOf(call, slices.SortedFunc(maps.Keys(readers), state.PartitionID.Compare), func(id state.PartitionID) offsetRow {
			row := offsetRow{Topic: s.Topics[id.Topic].Name, Partition: id.Index, Committed: -1, End: s.Partition(id).End, Client: readers[id]}
			if committed, ok := g.Offsets[id]; ok {
				row.Committed, row.Lag = committed.Offset, metrics.Lag(s.Partition(id), committed.Offset)
			}
			return row
		})
	})
	return answer, err
}

// assignment returns a member's partitions. Those of Connect's and other protocols are opaque.
func assignment(s *state.State, g *state.Group, m *state.GroupMember) (ids []state.PartitionID) {
	if g.Incremental {
		return slices.Collect(maps.Keys(m.Assigned))
	}
	var assigned kmsg.ConsumerMemberAssignment
	if g.ProtocolType != "consumer" || assigned.ReadFrom(m.Assignment) != nil {
		return nil
	}
	for _, topic := range assigned.Topics {
		if t := s.TopicNamed(topic.Topic); t != nil {
			for _, index := range topic.Partitions {
				ids = append(ids, state.PartitionID{Topic: t.Number, Index: index})
			}
		}
	}
	return ids
}
