// Package soak runs a scratch cluster on a user's bucket and etcd, to show that they keep what is acknowledged.
package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/latency"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/objectstore"
)

const (
	minLength, maxLength = time.Second, 7 * 24 * time.Hour
	maxBytesPerSecond    = 256 << 20

	// S3 Standard's prices in us-east-1, in dollars, and the month that they are for.
	putPrice, getPrice = 5e-6, 0.4e-6
	month              = 730 * time.Hour
)

// Load is what the cluster is sent. A zero Length means no soak.
type Load struct {
	Length         time.Duration
	BytesPerSecond int64
}

// Check names a field by its flag.
func (l Load) Check() error {
	switch {
	case l.Length != 0 && (l.Length < minLength || l.Length > maxLength):
		return fmt.Errorf("--soak is %v: give a time from %v to %v, such as 10m", l.Length, minLength, maxLength)
	case l.BytesPerSecond < recordBytes || l.BytesPerSecond > maxBytesPerSecond:
		return errors.New("--soak-rate is out of range: give from 1KiB to 256MiB")
	}
	return nil
}

// Site is the flags of a real agent, and the stores that they name.
type Site struct {
	Config agent.Config
	Bucket objectstore.Bucket
	Etcd   *clientv3.Client
}

// Report holds the figures of the time under load.
type Report struct {
	Records      int64            `json:"records"`
	MiBPerSecond float64          `json:"mib_per_second"`
	Ack          *latency.Summary `json:"ack_ms"`
	// PutsPerSecond counts listings too, which cost the same.
	PutsPerSecond   float64 `json:"puts_per_second"`
	GetsPerSecond   float64 `json:"gets_per_second"`
	DollarsPerMonth float64 `json:"dollars_per_month"`
}

// Run adds what it finds, and returns nil if the load could not be finished. It removes the cluster in any case.
func Run(ctx context.Context, site Site, load Load, f *inspect.Findings, progress func(step string)) *Report {
	c := newCluster(site)
	progress(fmt.Sprintf("soaking for %v under %s/, in the bucket and in etcd", load.Length, c.name))
	defer func() {
		f.Judge("soak clean-up", c.remove(context.WithoutCancel(ctx)), "nothing is left under "+c.name+"/")
	}()
	t := new(traffic)
	report, err := c.underLoad(ctx, t, load, progress)
	if !f.Judge("soak", advise(err), fmt.Sprintf("%d records written and read in order, while each of %d agents was stopped and started", t.total(), agents)) {
		return nil
	}
	f.Add("soak latency", inspect.OK, "acknowledged in %.1f ms (median), %.1f ms (p99), %.1f ms (slowest)", report.Ack.P50, report.Ack.P99, report.Ack.Max)
	f.Add("soak bill", inspect.OK, "%.1f PUT or LIST and %.1f GET a second at %.2f MiB/s: $%.0f a month at S3's prices, without storage",
		report.PutsPerSecond, report.GetsPerSecond, report.MiBPerSecond, report.DollarsPerMonth)
	progress("recovering from the bucket alone, and reading every record")
	f.Judge("soak recovery", advise(c.recoverAndRead(ctx, t)), "every record came back from the bucket alone, at its offset")
	return report
}

func advise(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled):
		return errors.New("it was interrupted: run it again")
	}
	return fmt.Errorf("%w: do not trust these stores yet; --log-level debug shows what the agents met", err)
}

func (c *cluster) underLoad(ctx context.Context, t *traffic, load Load, progress func(string)) (*Report, error) {
	for i := range agents {
		if err := c.start(ctx, i); err != nil {
			return nil, err
		}
	}
	client, err := c.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if err := createTopic(ctx, client); err != nil {
		return nil, err
	}
	began, puts, gets := time.Now(), c.puts.Load(), c.gets.Load()
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() error { return t.write(ctx, client, load) })
	all.Go(func() error { return t.read(ctx, client) })
	all.Go(func() error {
		for i := 0; i < agents && wait.For(ctx, load.Length/(agents+1)); i++ {
			progress(fmt.Sprintf("stopping and starting agent %d of %d", i+1, agents))
			if err := cmp.Or(c.stop(i), c.start(ctx, i)); err != nil {
				return err
			}
		}
		return nil
	})
	if err := all.Wait(); err != nil {
		return nil, err
	}
	seconds := time.Since(began).Seconds()
	r := &Report{
		Records: t.total(), MiBPerSecond: float64(t.total()*recordBytes) / (1 << 20) / seconds, Ack: t.acks.Summary(),
		PutsPerSecond: float64(c.puts.Load()-puts) / seconds, GetsPerSecond: float64(c.gets.Load()-gets) / seconds,
	}
	r.DollarsPerMonth = (r.PutsPerSecond*putPrice + r.GetsPerSecond*getPrice) * month.Seconds()
	return r, nil
}

func (c *cluster) recoverAndRead(ctx context.Context, t *traffic) error {
	if err := c.recover(ctx); err != nil {
		return err
	}
	if err := c.start(ctx, 0); err != nil {
		return err
	}
	client, err := c.connect()
	if err != nil {
		return err
	}
	defer client.Close()
	return t.read(ctx, client)
}
