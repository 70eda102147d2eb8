package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/report"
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
	var check bool
	cmd := withJSON(&cobra.Command{
		Use: "status", Short: "Say whether the cluster is healthy, and show its agents and open transactions", Args: cobra.NoArgs,
		Example: "  millrace status --brokers agent-1:9092\n  millrace status --check",
		RunE:    t.runUnconnected(func(c call) error { return status(c, check) }),
	})
	cmd.Flags().BoolVar(&check, "check", false, "exit with 1 if anything is wrong")
	return cmd
}

// status shows all that it can learn, since it is most needed when something is down.
func status(c call, check bool) error {
	health, err := askHealth(c)
	if health == nil && (check || !errors.Is(err, report.ErrNotOffered)) {
		return err
	}
	value := map[string]any{"health": health}
	if health != nil && !c.asJSON {
		if err := c.sayHealth(health); err != nil {
			return err
		}
	}
	tables, err := describeCluster(c, value)
	if err = cmp.Or(c.show(value, tables...), err); check && !health.Healthy {
		return errors.New("the cluster is not healthy")
	}
	return err
}

// askHealth comes before any Metadata request, which an agent without etcd does not answer.
func askHealth(c call) (health *report.Health, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, connectWait)
	defer cancel()
	if err = report.Ask(ctx, c.client, report.Question{About: report.OfHealth}, &health); err != nil {
		return nil, cmp.Or(ping(ctx, c.admin), err)
	}
	return health, nil
}

func (c call) sayHealth(health *report.Health) error {
	lines := []string{health.Summary}
	for _, p := range health.Problems {
		title := fmt.Sprintf("%s: %s", p.Severity, p.Title)
		if len(p.Agents) > 0 {
			title += " (on " + strings.Join(p.Agents, ", ") + ")"
		}
		lines = append(lines, "", title, "  "+p.Remedy)
	}
	if health.Empty {
		lines = append(lines, "", "It has no topics yet. To send a first record:", "  millrace topic create greetings", "  echo hello | millrace produce greetings")
	}
	var err error
	for _, line := range append(lines, "") {
		err = cmp.Or(err, c.say("%s", line))
	}
	return err
}

// describeCluster returns tables, and puts the same in value.
func describeCluster(c call, value map[string]any) ([]table, error) {
	ctx, cancel := context.WithTimeout(c.ctx, connectWait)
	defer cancel()
	if err := ping(ctx, c.admin); err != nil {
		return nil, errors.New("the agents cannot be listed now")
	}
	cluster, err := c.admin.Cluster(ctx)
	if err != nil {
		return nil, err
	}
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
	value["cluster"], value["agents"], value["transactions"] = cluster.ID, agents, transactions
	return tables, cmp.Or(cmp.Or(failures...), err)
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
