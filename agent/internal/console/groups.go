package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/metadata/state"
)

// lagPatience is how long a page waits for the records that make lag in time exact. Its next refresh has the rest.
const lagPatience = 100 * time.Millisecond

type groupRow struct {
	*report.GroupLag
	State    string `json:"state"`
	Protocol string `json:"protocol"`
	Members  int    `json:"members"`
	// Undeliverable counts the records that wait for their dead letters.
	Undeliverable int64 `json:"undeliverable"`

	lag *lag.Group
}

func (c *call) seesGroup(name string) bool {
	return c.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name)
}

func (c *call) seesPartition(s *state.State, id state.PartitionID) bool {
	return s.Partition(id) != nil && c.seesTopic(s.Topic(id.Topic).Name)
}

func (c *Console) summarizeGroup(call *call, s *state.State, name string, pause func()) groupRow {
	g := cmp.Or(s.Groups[name], new(state.Group)) // it may have gone since it was listed
	row := groupRow{State: g.StateName(), Protocol: g.Type(), Members: len(g.Members), lag: c.Lag.Look(s, name, call.seesTopic, pause)}
	row.GroupLag = &row.lag.GroupLag
	for _, progress := range row.lag.Progress {
		row.Undeliverable += progress.Undeliverable
	}
	return row
}

func (c *Console) groups(call *call) (any, error) {
	search, order := call.text("search"), report.LagOrders[call.text("sort")]
	var answer page[groupRow]
	var rows []groupRow
	c.Journal.Walk(func(s *state.State, pause func()) {
		var names []string
		for name := range s.Groups {
			if pause(); matches(name, search) && call.seesGroup(name) {
				names = append(names, name)
			}
		}
		slices.SortFunc(names, func(a, b string) int { pause(); return cmp.Compare(a, b) })
		if order == nil {
			answer = pageOf(call, names, func(name string) groupRow { return c.summarizeGroup(call, s, name, pause) })
			rows = answer.Rows
			return
		}
		for _, name := range names {
			rows = append(rows, c.summarizeGroup(call, s, name, pause))
		}
	})
	lags := make([]*lag.Group, len(rows))
	for i := range rows {
		lags[i] = rows[i].lag
	}
	if c.Lag.Refine(call.Context(), lagPatience, lags...); order != nil {
		slices.SortStableFunc(rows, func(a, b groupRow) int { return order(*a.GroupLag, *b.GroupLag) })
		answer = pageOf(call, rows, func(row groupRow) groupRow { return row })
	}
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
	report.PartitionLag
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
	clients := map[string]string{}
	c.Journal.Walk(func(s *state.State, pause func()) {
		name := call.text("name")
		g := s.Groups[name]
		if g == nil || !call.mayHave(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name) {
			return
		}
		answer.groupRow, answer.MemberRows = c.summarizeGroup(call, s, name, pause), []memberRow{}
		assigned := map[string]int{}
		for _, p := range answer.lag.Progress {
			assigned[p.Member]++
		}
		for _, id := range slices.Sorted(maps.Keys(g.Members)) {
			m := g.Members[id]
			for partition := range m.Assigned {
				if g.Shares() && call.seesPartition(s, partition) { // no one member has those
					assigned[id]++
				}
			}
			answer.MemberRows, clients[id] = append(answer.MemberRows, memberRow{id, m.InstanceID, m.ClientID, m.ClientHost, assigned[id]}), cmp.Or(m.ClientID, id)
		}
	})
	if answer.lag == nil {
		return nil, refuse(http.StatusNotFound, "there is no such group, or you may not see it")
	}
	c.Lag.Refine(call.Context(), lagPatience, answer.lag)
	var rows []offsetRow
	for _, id := range state.SortedPartitions(answer.lag.Progress) {
		p := answer.lag.Progress[id]
		rows = append(rows, offsetRow{report.PartitionLag{Topic: p.Topic, Partition: id.Index, Delay: c.Lag.In(answer.lag, id)}, p.Committed, p.End, p.Lag, clients[p.Member]})
	}
	if order := report.LagOrders[call.text("sort")]; order != nil {
		slices.SortStableFunc(rows, func(a, b offsetRow) int {
			return order(report.GroupLag{Records: a.Lag, Delay: a.Delay}, report.GroupLag{Records: b.Lag, Delay: b.Delay})
		})
	}
	answer.Page = pageOf(call, rows, func(row offsetRow) offsetRow { return row })
	return answer, nil
}
