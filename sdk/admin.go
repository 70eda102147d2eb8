package sdk

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Admin manages topics, groups, users, ACLs and quotas. It is safe for many goroutines.
type Admin struct {
	cfg    *config
	client *kgo.Client
	kadm   *kadm.Client
}

// NewAdmin checks the options and returns a client, which connects on first use.
func NewAdmin(options ...Option) (*Admin, error) {
	cfg, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	client, err := cfg.newClient()
	if err != nil {
		return nil, err
	}
	admin := &Admin{cfg: cfg, client: client, kadm: kadm.NewClient(client)}
	admin.kadm.SetTimeoutMillis(int32(cfg.requestTimeout.Milliseconds()))
	return admin, nil
}

// Close releases the client.
func (a *Admin) Close() { a.client.Close() }

// Ping connects and logs in to any one broker, without retrying.
func (a *Admin) Ping(ctx context.Context) error {
	return wrap("reach a broker", a.client.Ping(ctx))
}

// Cluster describes the brokers that this client is offered.
type Cluster struct {
	ID         string   `json:"id"`
	Controller int32    `json:"controller"`
	Brokers    []Broker `json:"brokers"`
}

// Broker is one agent or Kafka broker.
type Broker struct {
	ID   int32  `json:"id"`
	Addr string `json:"addr"`
	Zone string `json:"zone"`
}

// Cluster returns the cluster's id and brokers.
func (a *Admin) Cluster(ctx context.Context) (Cluster, error) {
	resp, err := metadata(ctx, a.client, []string{})
	if err != nil {
		return Cluster{}, err
	}
	cluster := Cluster{ID: deref(resp.ClusterID), Controller: resp.ControllerID}
	for _, b := range resp.Brokers {
		cluster.Brokers = append(cluster.Brokers, Broker{b.NodeID, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), deref(b.Rack)})
	}
	slices.SortFunc(cluster.Brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return cluster, nil
}

// ConfigEntry is one setting of a topic or a broker.
type ConfigEntry struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Default is false for a value that was set on this very topic or broker.
	Default bool `json:"default"`
}

// BrokerConfig returns a broker's settings, by name.
func (a *Admin) BrokerConfig(ctx context.Context, id int32) ([]ConfigEntry, error) {
	described, err := a.kadm.DescribeBrokerConfigs(ctx, id)
	return configEntries("describe broker "+strconv.Itoa(int(id)), described, err)
}

// Transaction is a transaction that has begun and not yet ended.
type Transaction struct {
	ID         string           `json:"id"`
	State      string           `json:"state"`
	Started    time.Time        `json:"started"`
	Partitions []TopicPartition `json:"partitions"`
}

// OpenTransactions lists the open transactions, by id.
func (a *Admin) OpenTransactions(ctx context.Context) ([]Transaction, error) {
	const op = "list transactions"
	open, states := []Transaction{}, []string{"Ongoing", "PrepareCommit", "PrepareAbort"}
	listed, err := a.kadm.ListTransactions(ctx, nil, states)
	if err != nil || len(listed) == 0 {
		return open, wrap(op, err)
	}
	described, err := a.kadm.DescribeTransactions(ctx, listed.TransactionalIDs()...)
	if err != nil {
		return nil, wrap(op, err)
	}
	for _, t := range described.Sorted() {
		if t.Err != nil && !isAny(t.Err, kerr.TransactionalIDNotFound) {
			return nil, wrap(op, t.Err)
		}
		if slices.Contains(states, t.State) { // it may have ended since the listing
			partitions := map[TopicPartition]bool{}
			t.Topics.Each(func(topic string, partition int32) { partitions[TopicPartition{topic, partition}] = true })
			open = append(open, Transaction{t.TxnID, t.State, time.UnixMilli(t.StartTimestamp), sortedPartitions(partitions)})
		}
	}
	return open, nil
}
