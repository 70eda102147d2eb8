package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/metadata/state"
)

type groupRow struct {
	Name     string `json:"name"`
	State    string `json:"state"`
	Protocol string `json:"protocol"`
	Members  int    `json:"members"`
	Lag      int64  `json:"lag"`
	// Undeliverable counts the records that wait for their dead letters.
	Undeliverable int64 `json:"undeliverable"`
}

func (c *call) seesGroup(name string) bool {
	return c.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name)
}

func (c *call) seesPartition(s *state.State, id state.PartitionID) bool {
	return s.Partition(id) != nil && c.seesTopic(s.Topic(id.Topic).Name)
}

// progress leaves out the topics that the caller may not see.
func (c *call) progress(s *state.State, group string, pause func()) map[state.PartitionID]admin.Progress {
	all := admin.GroupProgress(s, group, pause)
	maps.DeleteFunc(all, func(_ state.PartitionID, p admin.Progress) bool { pause(); return !c.seesTopic(p.Topic) })
	return all
}

func (c *call) summarizeGroup(s *state.State, name string, pause func()) groupRow {
	g := cmp.Or(s.Groups[name], new(state.Group)) // it may have gone since it was listed
	row := groupRow{Name: name, State: g.StateName(), Protocol: g.Type(), Members: len(g.Members)}
	for _, progress := range c.progress(s, name, pause) {
		row.Lag, row.Undeliverable = row.Lag+progress.Lag, row.Undeliverable+progress.Undeliverable
	}
	return row
}

func (c *Console) groups(call *call) (answer any, err error) {
	search := call.text("search")
	c.Journal.Walk(func(s *state.State, pause func()) {
		var names []string
		for name := range s.Groups {
			if pause(); matches(name, search) && call.seesGroup(name) {
				names = append(names, name)
			}
		}
		slices.SortFunc(names, func(a, b string) int { pause(); return cmp.Compare(a, b) })
		answer = pageOf(call, names, func(name string) groupRow { return call.summarizeGroup(s, name, pause) })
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
	c.Journal.Walk(func(s *state.State, pause func()) {
		name := call.text("name")
		g := s.Groups[name]
		if g == nil || !call.mayHave(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name) {
			err = refuse(http.StatusNotFound, "there is no such group, or you may not see it")
			return
		}
		answer.groupRow, answer.MemberRows = call.summarizeGroup(s, name, pause), []memberRow{}
		progress, assigned := call.progress(s, name, pause), map[string]int{}
		for _, p := range progress {
			assigned[p.Member]++
		}
		for _, id := range slices.Sorted(maps.Keys(g.Members)) {
			m := g.Members[id]
			for partition := range m.Assigned {
				if g.Shares() && call.seesPartition(s, partition) { // no one member has those
					assigned[id]++
				}
			}
			answer.MemberRows = append(answer.MemberRows, memberRow{id, m.InstanceID, m.ClientID, m.ClientHost, assigned[id]})
		}
		ids := slices.SortedFunc(maps.Keys(progress), func(a, b state.PartitionID) int { pause(); return a.Compare(b) })
		answer.Page = pageOf(call, ids, func(id state.PartitionID) offsetRow {
			p := progress[id]
			row := offsetRow{Topic: p.Topic, Partition: id.Index, Committed: p.Committed, End: p.End, Lag: p.Lag}
			if m := g.Members[p.Member]; m != nil {
				row.Client = cmp.Or(m.ClientID, p.Member)
			}
			return row
		})
	})
	return answer, err
}
