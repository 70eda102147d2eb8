package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/sdk"
)

// agentStatus is a broker, with what only a Millrace agent tells about itself.
type agentStatus struct {
	sdk.Broker
	Version string `json:"version,omitempty"`
	Leases  *int   `json:"leases,omitempty"`
	Slots   *int   `json:"slots,omitempty"`
	Error   string `json:"error,omitempty"`
}

func statusCommand(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "status", Short: "Show the agents, their leases, and open transactions", Args: cobra.NoArgs,
		Example: "  millrace status --brokers agent-1:9092",
		RunE:    t.run(status),
	})
}

// status shows all that it can learn, since it is most needed when something is down.
func status(c call) error {
	cluster, err := c.admin.Cluster(c.ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, connectWait)
	defer cancel()
	agents, failures := make([]agentStatus, len(cluster.Brokers)), make([]error, len(cluster.Brokers))
	var asking sync.WaitGroup
	for i, broker := range cluster.Brokers {
		asking.Go(func() { agents[i], failures[i] = describeAgent(ctx, c.admin, broker) })
	}
	transactions, err := c.admin.OpenTransactions(ctx)
	asking.Wait()

	rows := table{{"ID", "ADDRESS", "ZONE", "VERSION", "LEASES"}}
	for _, agent := range agents {
		leases := ""
		if agent.Leases != nil && agent.Slots != nil {
			leases = fmt.Sprintf("%d/%d", *agent.Leases, *agent.Slots)
		}
		rows.add(agent.ID, agent.Addr, agent.Zone, agent.Version, leases)
	}
	var open any = len(transactions)
	if err != nil {
		open = "unknown"
	}
	tables := []table{{{"Cluster:", cluster.ID}, {"Agents:", len(agents)}, {"Open transactions:", open}}, rows}
	if len(transactions) > 0 {
		rows := table{{"TRANSACTION", "STATE", "AGE", "PARTITIONS"}}
		for _, tx := range transactions {
			rows.add(tx.ID, tx.State, time.Since(tx.Started).Round(time.Second), len(tx.Partitions))
		}
		tables = append(tables, rows)
	}
	shown := c.show(map[string]any{"cluster": cluster.ID, "agents": agents, "transactions": transactions}, tables...)
	return cmp.Or(shown, cmp.Or(failures...), err)
}

func describeAgent(ctx context.Context, admin *sdk.Admin, broker sdk.Broker) (agentStatus, error) {
	agent := agentStatus{Broker: broker}
	config, err := admin.BrokerConfig(ctx, broker.ID)
	if err != nil {
		agent.Error = err.Error()
	}
	for _, entry := range config {
		number, notNumber := strconv.Atoi(entry.Value)
		switch {
		case entry.Name == "millrace.version":
			agent.Version = entry.Value
		case entry.Name == "millrace.zone":
			agent.Zone = cmp.Or(entry.Value, agent.Zone)
		case entry.Name == "millrace.leases" && notNumber == nil:
			agent.Leases = &number
		case entry.Name == "millrace.slots" && notNumber == nil:
			agent.Slots = &number
		}
	}
	if errors.Is(err, sdk.ErrNotAuthorized) { // the agent is well; this user may see less of it
		return agent, nil
	}
	return agent, err
}
