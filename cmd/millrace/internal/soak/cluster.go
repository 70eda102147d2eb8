package soak

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
)

const (
	agents = 3
	user   = "soak"
	// quietPeriod can be short, since the agents are known to have stopped.
	quietPeriod = 100 * time.Millisecond
)

// cluster is agents in this process, under a prefix of the site's prefixes.
type cluster struct {
	site   Site
	name   string
	store  *url.URL
	config agent.Config
	// scratchKeys is the prefix under which both the first etcd and the recovered one lie.
	scratchKeys string

	running    [agents]*agent.Agent
	addresses  [agents]string
	puts, gets atomic.Int64
}

func newCluster(site Site) *cluster {
	c := &cluster{site: site, name: "check-" + strings.ToLower(rand.Text()), config: site.Config}
	store, _ := url.Parse(site.Config.Store) // it has been opened
	c.store = store.JoinPath(c.name)
	c.scratchKeys = strings.TrimSuffix(cmp.Or(site.Config.Etcd.Prefix, metadata.DefaultPrefix), "/") + "/" + c.name + "/"

	s := &c.config
	s.Store, s.Etcd.Prefix = c.store.String(), c.scratchKeys+"first/"
	s.Advertise, s.HTTP, s.Zone, s.ZoneSubnets = nil, "", "", nil
	s.BufferMemory, s.CacheSize = max(s.BufferMemory/agents, s.BatchSize, 1<<20), max(s.CacheSize/agents, 1<<20) // together they take what one agent would
	s.AuditTopicDays = 0
	s.Security = agent.SecurityConfig{SASL: true, Superusers: []string{user}, SuperuserPassword: rand.Text()}
	if !s.Logger.Enabled(context.Background(), slog.LevelDebug) {
		s.Logger = nil
	}
	s.StoreOptions.CreateDirectory = true
	s.StoreOptions.Observer = func(op objectstore.Operation, _ int64, _ time.Duration, _ error) {
		switch op {
		case objectstore.OpPut, objectstore.OpList:
			c.puts.Add(1)
		case objectstore.OpGet:
			c.gets.Add(1)
		}
	}
	return c
}

func (c *cluster) start(ctx context.Context, i int) error {
	config := c.config
	config.Listen = []string{cmp.Or(c.addresses[i], "127.0.0.1:0")}
	a, err := agent.Start(ctx, config)
	if err != nil {
		return fmt.Errorf("starting an agent: %w", err)
	}
	c.running[i], c.addresses[i] = a, a.Addr()
	return nil
}

// stop returns an error if the agent had stopped by itself.
func (c *cluster) stop(i int) (err error) {
	if a := c.running[i]; a != nil {
		c.running[i], err = nil, a.Close()
	}
	return err
}

func (c *cluster) stopAll() (err error) {
	for i := range agents {
		err = errors.Join(err, c.stop(i))
	}
	return err
}

func (c *cluster) connect() (*kgo.Client, error) {
	var seeds []string
	for _, a := range c.running {
		if a != nil {
			seeds = append(seeds, a.Addr())
		}
	}
	return kgo.NewClient(kgo.SeedBrokers(seeds...), kgo.SASL(scram.Auth{User: user, Pass: c.config.Security.SuperuserPassword}.AsSha256Mechanism()),
		kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RecordDeliveryTimeout(stallLimit), kgo.AllowIdempotentProduceCancellation())
}

// recover leaves the cluster's keys behind, as if etcd were lost, and rebuilds them under another prefix.
func (c *cluster) recover(ctx context.Context) error {
	if err := c.stopAll(); err != nil {
		return err
	}
	bucket, err := objectstore.Open(ctx, c.config.Store, c.config.StoreOptions)
	if err != nil {
		return err
	}
	c.config.Etcd.Prefix = c.scratchKeys + "recovered/"
	etcd := metadata.NewEtcd(c.site.Etcd, c.config.Etcd.Prefix)
	_, err = backup.Recover(ctx, etcd, backup.Nameplate{Bucket: bucket, URL: c.config.Store},
		backup.RecoverOptions{QuietPeriod: quietPeriod, NoAgents: true})
	if err != nil {
		return err
	}
	verified, err := inspect.Verify(ctx, etcd.Snapshot, bucket, func(inspect.Verification) {})
	if err == nil && len(verified.Problems) > 0 {
		err = errors.New(verified.Problems[0].Error)
	}
	return err
}

func (c *cluster) remove(ctx context.Context) error {
	_ = c.stopAll() // what made one stop has been reported
	err := errors.Join(metadata.NewEtcd(c.site.Etcd, c.scratchKeys).Erase(ctx), c.removeObjects(ctx))
	if err != nil {
		return fmt.Errorf("%w: delete %s/ from the bucket and %s from etcd yourself", err, c.name, c.scratchKeys)
	}
	return nil
}

func (c *cluster) removeObjects(ctx context.Context) error {
	if c.store.Scheme == "file" { // which has a folder of its own besides the objects
		return os.RemoveAll(c.store.Path)
	}
	bucket, prefix := c.site.Bucket, c.name+"/"
	uploads, err := bucket.Uploads(ctx)
	for _, upload := range uploads {
		if strings.HasPrefix(upload.Name, prefix) {
			err = errors.Join(err, bucket.AbortUpload(ctx, upload))
		}
	}
	for err == nil {
		var page []objectstore.Object
		if page, _, err = bucket.ListPage(ctx, prefix, ""); len(page) == 0 {
			break
		}
		var names []string
		for _, object := range page {
			names = append(names, object.Name)
		}
		err = bucket.Delete(ctx, names...)
	}
	return err
}
