package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/cmd/millrace/internal/latency"
	"github.com/millrace/millrace/sdk"
)

// When bench reads its records back.
const (
	readAtTail = "tail"
	readAfter  = "after"
	readNever  = "none"
)

type benchFlags struct {
	topic         string
	partitions    int32
	config        pairsFlag
	duration      time.Duration
	records, rate int64
	recordSize    int
	payload, read string
}

func benchCommand(t *target) *cobra.Command {
	flags := benchFlags{config: pairsFlag{}}
	cmd := withJSON(&cobra.Command{
		Use: "bench", Short: "Load a broker, check what comes back, and report throughput and latency", Args: cobra.NoArgs,
		Example: `  millrace bench
  millrace bench --rate 1000 --duration 1m
  millrace bench --records 1000000 --partitions 256 --read after --json`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if flags.partitions < 1 || flags.duration <= 0 || flags.records < 0 || flags.rate < 0 {
				return cli.Usagef("--partitions, --duration, --records and --rate must be positive")
			}
			if flags.recordSize < minRecordSize || flags.recordSize > maxRecordSize {
				return cli.Usagef("--record-size must be from %d to %d", minRecordSize, maxRecordSize)
			}
			return nil
		},
		RunE: t.run(func(c call) error { return bench(c, t, flags) }),
	})
	f := cmd.Flags()
	f.StringVar(&flags.topic, "topic", "", "write to the existing topic `NAME` (default: a new one, deleted afterwards)")
	f.Int32Var(&flags.partitions, "partitions", 16, "`N` partitions in the new topic")
	f.Var(flags.config, "config", "a setting of the new topic; repeat for more")
	f.DurationVar(&flags.duration, "duration", 10*time.Second, "write for this `TIME`")
	f.Int64Var(&flags.records, "records", 0, "write `N` records instead")
	f.Int64Var(&flags.rate, "rate", 0, "`N` records a second (default: flat out)")
	f.IntVar(&flags.recordSize, "record-size", 1024, "`BYTES` in each value")
	addChoice(cmd, &flags.payload, "payload", "values that compress like real events, or not at all", "json", "random")
	addChoice(cmd, &flags.read, "read", "read back while writing, from the start afterwards, or not", readAtTail, readAfter, readNever)
	cmd.MarkFlagsMutuallyExclusive("duration", "records")
	cmd.MarkFlagsMutuallyExclusive("topic", "partitions")
	cmd.MarkFlagsMutuallyExclusive("topic", "config")
	return cmd
}

func bench(c call, t *target, flags benchFlags) (err error) {
	if flags.topic == "" {
		flags.topic = fmt.Sprintf("millrace-bench-%08x", rand.Uint32())
		if err := c.admin.CreateTopic(c.ctx, flags.topic, flags.partitions, flags.config); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.admin.DeleteTopic(context.WithoutCancel(c.ctx), flags.topic)) }()
	}
	starts, err := c.admin.Offsets(c.ctx, flags.topic, sdk.Latest())
	if err != nil {
		return err
	}
	run := &benchRun{
		flags: flags, options: t.options(sdk.ClientID("millrace-bench")), starts: starts,
		payloads: newPayloads(flags.recordSize, flags.payload == "random", flags.records),
	}
	stopProgress := c.progress(run.progressLine)
	report, err := run.run(c.ctx)
	stopProgress()
	if c.ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	return c.show(report, report.tables()...)
}

type benchReport struct {
	Partitions int              `json:"partitions"`
	RecordSize int              `json:"record_size"`
	Records    int64            `json:"records"`
	Checked    int64            `json:"checked"`
	Produce    throughput       `json:"produce"`
	Consume    *throughput      `json:"consume,omitempty"`
	Ack        *latency.Summary `json:"ack_ms"`
	EndToEnd   *latency.Summary `json:"end_to_end_ms,omitempty"`
}

type throughput struct {
	Seconds          float64 `json:"seconds"`
	RecordsPerSecond float64 `json:"records_per_second"`
	MiBPerSecond     float64 `json:"mib_per_second"`
}

func measure(records int64, size int, took time.Duration) throughput {
	seconds := took.Seconds()
	return throughput{seconds, float64(records) / seconds, mebibytes(records*int64(size)) / seconds}
}

func (r benchReport) tables() []table {
	rates, waits := table{{"THROUGHPUT", "RECORDS/S", "MiB/S", "SECONDS"}}, table{{"LATENCY (ms)", "P50", "P90", "P99", "P99.9", "MAX"}}
	fixed := func(value float64) string { return fmt.Sprintf("%.1f", value) }
	addRate := func(name string, t *throughput) {
		if t != nil {
			rates.add(name, int64(t.RecordsPerSecond), fixed(t.MiBPerSecond), fixed(t.Seconds))
		}
	}
	addWaits := func(name string, l *latency.Summary) {
		if l != nil {
			waits.add(name, fixed(l.P50), fixed(l.P90), fixed(l.P99), fixed(l.P999), fixed(l.Max))
		}
	}
	addRate("produce", &r.Produce)
	addRate("consume", r.Consume)
	addWaits("acknowledgement", r.Ack)
	addWaits("end to end", r.EndToEnd)
	written := fmt.Sprintf("%s of %d bytes, in %s", count(r.Records, "record"), r.RecordSize, count(r.Partitions, "partition"))
	return []table{{{"Written:", written}, {"Checked:", count(r.Checked, "record")}}, rates, waits}
}
