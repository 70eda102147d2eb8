package client

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

// dollars is a month's bill, or the prices of its units.
type dollars struct {
	Storage float64 `json:"storage"`
	Puts    float64 `json:"puts"`
	Gets    float64 `json:"gets"`
	Etcd    float64 `json:"etcd"`
}

type pricedPart struct {
	sdk.UsagePart
	Dollars dollars `json:"dollars"`
	Total   float64 `json:"total_dollars"`
}

func (prices dollars) of(part sdk.UsagePart) pricedPart {
	d := dollars{prices.Storage * part.StoredBytes / (1 << 30), prices.Puts * part.Puts / 1000, prices.Gets * part.Gets / 1000, prices.Etcd * part.EtcdBytes / (1 << 30)}
	return pricedPart{part, d, d.Storage + d.Puts + d.Gets + d.Etcd}
}

func costCommand(t *target) *cobra.Command {
	by, prices := "topic", dollars{}
	cmd := withJSON(&cobra.Command{
		Use: "cost", Short: "Show which topics make the monthly bill, at the present rate", Args: cobra.NoArgs,
		Example: "  millrace cost --by prefix",
		PreRunE: func(*cobra.Command, []string) error {
			if slices.ContainsFunc([]float64{prices.Storage, prices.Puts, prices.Gets, prices.Etcd}, func(p float64) bool { return !(p >= 0) || math.IsInf(p, 0) }) {
				return cli.Usagef("a price must be a number of dollars, 0 or more")
			}
			return nil
		},
		RunE: t.run(func(c call) error { return showCost(c, by, prices) }),
	})
	addChoice(cmd, &by, "by", "a row for each topic, or for all that are the same up to their first '.', '_' or '-'", "topic", "prefix")
	flags := cmd.Flags()
	flags.Float64Var(&prices.Storage, "storage-price", 0.023, "`DOLLARS` for a GiB and month")
	flags.Float64Var(&prices.Puts, "put-price", 0.005, "`DOLLARS` for 1,000 PUTs or LISTs")
	flags.Float64Var(&prices.Gets, "get-price", 0.0004, "`DOLLARS` for 1,000 GETs")
	flags.Float64Var(&prices.Etcd, "traffic-price", 0.02, "`DOLLARS` for a GiB between etcd's zones")
	return cmd
}

func showCost(c call, by string, prices dollars) error {
	ask, title := c.admin.UsageByTopic, "TOPIC"
	if by == "prefix" {
		ask, title = c.admin.UsageByPrefix, "PREFIX"
	}
	usage, err := ask(c.ctx)
	if err != nil {
		return err
	}
	parts, whole := []pricedPart{}, sdk.UsagePart{Name: "(total)"}
	for _, p := range usage.Parts {
		parts = append(parts, prices.of(p))
		whole.StoredBytes, whole.Puts, whole.Gets, whole.EtcdBytes = whole.StoredBytes+p.StoredBytes, whole.Puts+p.Puts, whole.Gets+p.Gets, whole.EtcdBytes+p.EtcdBytes
	}
	slices.SortStableFunc(parts, func(a, b pricedPart) int { return cmp.Compare(b.Total, a.Total) })
	rows, money := table{{title, "STORED", "STORAGE", "PUTS", "GETS", "ETCD", "A MONTH"}}, func(d float64) string { return fmt.Sprintf("$%.2f", d) }
	for _, p := range append(slices.Clip(parts), prices.of(whole)) {
		rows.add(p.Name, humanize.IBytes(uint64(p.StoredBytes)), money(p.Dollars.Storage), money(p.Dollars.Puts), money(p.Dollars.Gets), money(p.Dollars.Etcd), money(p.Total))
	}
	if len(usage.Missing) > 0 {
		c.note("The requests of agents %v are missing: they did not answer, and may be older builds.", usage.Missing)
	}
	if !c.asJSON {
		c.note("What S3 would charge at the rate of at least the last %v. Machines and clients' traffic are not in it.", time.Duration(usage.Seconds)*time.Second)
	}
	return c.show(map[string]any{"by": by, "seconds": usage.Seconds, "missing": usage.Missing, "prices": prices, "parts": parts, "total": prices.of(whole)}, rows)
}
