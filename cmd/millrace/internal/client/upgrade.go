package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/sdk"
)

func upgradeCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "upgrade", Short: "See how far an upgrade has come, and finalize it"}
	cmd.AddCommand(
		withJSON(&cobra.Command{
			Use: "status", Short: "Show the cluster's format, and each agent's build", Args: cobra.NoArgs,
			Example: "  millrace upgrade status --brokers agent-1:9092",
			RunE:    t.run(showUpgrade),
		}),
		withYes(&cobra.Command{
			Use: "finalize", Short: "Raise the cluster's format, after which it cannot be rolled back", Args: cobra.NoArgs,
			Example: "  millrace upgrade finalize --brokers agent-1:9092 --yes",
			RunE:    t.run(finalizeUpgrade),
		}))
	return cmd
}

// agentBuild is what an agent runs.
type agentBuild struct {
	sdk.Broker
	Version string `json:"version"`
	// NewestFormat is the newest that it knows.
	NewestFormat int16 `json:"newest_format"`
	// clusterFormat is the cluster's, as it has it.
	clusterFormat int16
}

// upgrade is how far a cluster has come.
type upgrade struct {
	Format int16        `json:"format"`
	Ready  bool         `json:"ready_to_finalize"`
	Agents []agentBuild `json:"agents"`
	// newest is the newest format that any agent knows, and older names those that do not.
	newest int16
	older  []string
}

func describeBuild(ctx context.Context, admin *sdk.Admin, broker sdk.Broker) (agentBuild, error) {
	config, err := admin.BrokerConfig(ctx, broker.ID)
	if err != nil {
		return agentBuild{}, err
	}
	values := map[string]string{}
	for _, entry := range config {
		values[entry.Name] = entry.Value
	}
	if values["millrace.version"] == "" {
		return agentBuild{}, fmt.Errorf("broker %d at %s is not a Millrace agent: check --brokers", broker.ID, broker.Addr)
	}
	// An agent that knows only format 1 does not say so.
	newest, errNewest := strconv.ParseInt(cmp.Or(values["millrace.newest.format"], "1"), 10, 16)
	present, errPresent := strconv.ParseInt(cmp.Or(values["millrace.format"], "1"), 10, 16)
	return agentBuild{broker, values["millrace.version"], int16(newest), int16(present)}, errors.Join(errNewest, errPresent)
}

func describeUpgrade(c call) (u upgrade, err error) {
	cluster, err := c.admin.Cluster(c.ctx)
	if err != nil {
		return u, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, connectWait)
	defer cancel()
	u.Agents = make([]agentBuild, len(cluster.Brokers))
	var asking errgroup.Group
	for i, broker := range cluster.Brokers {
		asking.Go(func() (err error) {
			u.Agents[i], err = describeBuild(ctx, c.admin, broker)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return u, err
	}
	for _, a := range u.Agents {
		u.Format, u.newest = max(u.Format, a.clusterFormat), max(u.newest, a.NewestFormat)
	}
	for _, a := range u.Agents {
		if a.NewestFormat < max(u.newest, int16(format.Newest)) {
			u.older = append(u.older, fmt.Sprintf("%d at %s (%s)", a.ID, a.Addr, a.Version))
		}
	}
	u.Ready = u.Format < u.newest && u.older == nil
	return u, nil
}

func showUpgrade(c call) error {
	u, err := describeUpgrade(c)
	if err != nil {
		return err
	}
	next := "nothing; the format is the newest that the agents know"
	switch {
	case u.older != nil:
		next = "upgrade " + count(len(u.older), "older agent")
	case u.Ready:
		next = fmt.Sprintf("`millrace upgrade finalize` raises the format to %d", u.newest)
	}
	rows := table{{"ID", "ADDRESS", "VERSION", "NEWEST FORMAT"}}
	for _, a := range u.Agents {
		rows.add(a.ID, a.Addr, a.Version, a.NewestFormat)
	}
	return c.show(u, table{{"Format:", u.Format}, {"To do:", next}}, rows)
}

func finalizeUpgrade(c call) error {
	u, err := describeUpgrade(c)
	switch {
	case err != nil:
		return err
	case u.older != nil:
		return fmt.Errorf("older agents are running: %s: upgrade or stop them first", strings.Join(u.older, ", "))
	case !u.Ready:
		return c.say("The cluster has format %d already.", u.Format)
	}
	if err := c.confirm("Raise the cluster from format %d to %d? It cannot be rolled back to an older build after that.", u.Format, u.newest); err != nil {
		return err
	}
	if err := c.admin.RaiseFormat(c.ctx, u.newest); err != nil {
		return err
	}
	return c.say("The cluster has format %d.", u.newest)
}
