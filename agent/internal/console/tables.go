package console

import (
	"net/http"
	"slices"

	"github.com/millrace/millrace/internal/report"
)

func (c *Console) tables(call *call) (any, error) {
	search := call.text("search")
	found := c.Tables.List(func(name, topic string) bool { return matches(name, search) && call.seesTopic(topic) })
	if order := report.TableOrders[call.text("sort")]; order != nil {
		slices.SortStableFunc(found, order)
	}
	return pageOf(call, found, func(t report.Table) report.Table { return t }), nil
}

func (c *Console) table(call *call) (any, error) {
	for _, found := range c.Tables.Describe(call.text("name"), call.seesTopic) {
		return found, nil
	}
	return nil, refuse(http.StatusNotFound, "there is no such table, or you may not see it")
}
