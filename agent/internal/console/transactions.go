package console

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// maxListedTopics bounds the topics named for one transaction.
const maxListedTopics = 5

type transactionRow struct {
	ID         string   `json:"id"`
	Producer   int64    `json:"producer"`
	Epoch      int16    `json:"epoch"`
	AgeMs      int64    `json:"ageMs"`
	TimeoutMs  int32    `json:"timeoutMs"`
	Partitions int      `json:"partitions"`
	Topics     []string `json:"topics"`
	// MoreTopics counts those that are left out.
	MoreTopics int `json:"moreTopics"`
}

// openTransaction is a copy, whose Open outlasts the transaction's end.
type openTransaction struct {
	id string
	state.Transaction
}

// transactions lists the open ones, oldest first.
func (c *Console) transactions(call *call) (answer any, err error) {
	c.Journal.Walk(func(s *state.State, pause func()) {
		var found []openTransaction
		for id, t := range s.OpenTransactions() {
			if call.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTransactionalId, id) {
				found = append(found, openTransaction{id, *t})
			}
			pause()
		}
		slices.SortFunc(found, func(a, b openTransaction) int { pause(); return cmp.Compare(a.Open.Number, b.Open.Number) })
		answer = pageOf(call, found, func(t openTransaction) transactionRow {
			row := transactionRow{
				ID: t.id, Producer: t.Producer.ID, Epoch: t.Producer.Epoch, TimeoutMs: t.TimeoutMs, Topics: []string{},
				AgeMs: max(c.Journal.Now().UnixMilli()-t.Open.StartedMs, 0),
			}
			for partition := range t.Open.Partitions {
				if pause(); call.seesPartition(s, partition) {
					row.Partitions, row.Topics = row.Partitions+1, append(row.Topics, s.Topics[partition.Topic].Name)
				}
			}
			slices.Sort(row.Topics)
			row.Topics = slices.Compact(row.Topics)
			row.Topics, row.MoreTopics = row.Topics[:min(len(row.Topics), maxListedTopics)], max(len(row.Topics)-maxListedTopics, 0)
			return row
		})
	})
	return answer, nil
}
