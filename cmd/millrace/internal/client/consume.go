package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

type rawConsumer = sdk.Consumer[[]byte, []byte]

type consumeFlags struct {
	format           recordFormat
	from             positionFlag
	limit            int
	untilEnd         bool
	decode           bool
	group            string
	share            string
	partitions       []int32
	search           searchFlags
	searches, follow bool
}

func consumeCommand(t *target) *cobra.Command {
	flags := &consumeFlags{from: positionFlag{text: "earliest"}}
	cmd := &cobra.Command{
		Use: "consume TOPIC", Short: "Print a topic's records, or search them",
		Example: `  millrace consume orders --from 10m
  millrace consume orders --group billing --max 100
  millrace consume orders --decode
  millrace consume orders --key order-42 --from 7d --format json
  millrace consume jobs --share workers
  millrace consume orders --until-end --format json | millrace produce copy --format json`,
		Args: named("topic", 1), ValidArgsFunction: t.complete(cobra.ShellCompDirectiveNoFileComp, topicNames),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if flags.searches, err = flags.search.check(cmd); err != nil {
				return err
			}
			if cmd.Flags().Changed("max") && flags.limit < 1 {
				return cli.Usagef("--max must be at least 1")
			}
			return flags.format.check()
		},
		RunE: t.run(func(c call) error { return consume(c, t, *flags) }),
	}
	flags.format.addFlags(cmd)
	cmd.Flags().Var(&flags.from, "from", "where to start, unless the group has an offset: "+flags.from.help())
	cmd.Flags().IntVar(&flags.limit, "max", 0, "stop after `N` records")
	cmd.Flags().BoolVar(&flags.untilEnd, "until-end", false, "stop at the topic's present end instead of waiting for more")
	cmd.Flags().StringVar(&flags.group, "group", "", "join the group `NAME`, and commit what is printed")
	cmd.Flags().BoolVar(&flags.decode, "decode", false, "print keys and values that carry a schema's id as JSON")
	cmd.Flags().BoolVar(&flags.format.base64, "base64", false, "with --format json, give every record key_base64 and value_base64, even if it is text")
	cmd.Flags().BoolVar(&flags.follow, "follow", false, "go on searching new records; a search otherwise stops at the present end")
	t.addRegistryFlag(cmd)
	addPartitionFilter(cmd, &flags.partitions)
	cmd.Flags().StringVar(&flags.share, "share", "", "join the share group `NAME`, and accept what is printed; it starts where its settings say")
	flags.search.add(cmd)
	cmd.MarkFlagsMutuallyExclusive("group", "partition")
	cmd.MarkFlagsMutuallyExclusive("base64", "decode")
	cmd.MarkFlagsMutuallyExclusive("follow", "until-end")
	for _, other := range []string{"group", "partition", "from", "until-end"} {
		cmd.MarkFlagsMutuallyExclusive("share", other)
	}
	return cmd
}

func consume(c call, t *target, flags consumeFlags) (err error) {
	topic := c.args[0]
	// A consumer would wait for a missing topic, which here is most likely a typing error.
	if _, err := c.admin.Offsets(c.ctx, topic, sdk.Earliest(), flags.partitions...); err != nil {
		return err
	}
	if flags.decode {
		flags.format.decoder = &decoder{call: c, known: map[int32]knownSchema{}}
		if flags.format.decoder.registry, err = t.registry(); err != nil {
			return err
		}
	}
	if flags.share != "" {
		return consumeShare(c, t, flags)
	}
	if flags.searches {
		return searchTopic(c, t, flags)
	}
	return printRecords(c, t, flags, nil)
}

func printRecords(c call, t *target, flags consumeFlags, only *sieve) (err error) {
	source := sdk.Topics(c.args[0])
	if len(flags.partitions) > 0 {
		source = sdk.Partitions(c.args[0], flags.partitions...)
	}
	options := append(t.options(sdk.Isolation(sdk.ReadCommitted)),
		source, sdk.StartAt(flags.from.at()), sdk.Group(flags.group), sdk.AutoCommit(flags.group != ""))
	if flags.untilEnd {
		options = append(options, sdk.UntilEnd())
	}
	consumer, err := sdk.NewConsumer(sdk.Bytes(), sdk.Bytes(), options...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }()

	for printed := 0; flags.limit == 0 || printed < flags.limit; {
		records, err := consumer.Poll(c.ctx)
		if errors.Is(err, sdk.ErrEnd) || err != nil && c.ctx.Err() != nil {
			return nil // Ctrl-C is how following a topic ends
		} else if err != nil {
			return err
		}
		if records, err = only.keep(records); err != nil {
			return err
		}
		n := len(records)
		if flags.limit > 0 {
			n = min(n, flags.limit-printed)
		}
		if err = flags.format.print(c.out, records[:n]); err != nil {
			n = 0
		}
		if flags.group != "" {
			err = errors.Join(err, giveBack(context.WithoutCancel(c.ctx), consumer, records[n:]))
		}
		if err != nil {
			return err
		}
		printed += n
	}
	if flags.group == "" {
		return nil
	}
	return consumer.Commit(context.WithoutCancel(c.ctx)) // Close would leave out the last poll
}

// giveBack keeps records that were polled and not printed out of the group's commit.
func giveBack(ctx context.Context, consumer *rawConsumer, records []rawRecord) error {
	first := map[sdk.TopicPartition]int64{}
	for _, r := range slices.Backward(records) {
		first[sdk.TopicPartition{Topic: r.Topic, Partition: r.Partition}] = r.Offset
	}
	for tp, offset := range first {
		if err := consumer.Seek(ctx, sdk.AtOffset(offset), tp); err != nil {
			return err
		}
	}
	return nil
}

func (f recordFormat) print(to io.Writer, records []rawRecord) error {
	var out bytes.Buffer
	_, escape := to.(overProgress)
	escape = escape || isTerminal(to)
	write := func(data []byte) {
		if escape {
			data = []byte(cli.Printable(string(data)))
		}
		out.Write(data)
	}
	for _, r := range records {
		keyID, valueID, err := f.decoder.apply(&r)
		if err != nil {
			return err
		}
		if f.base64 {
			_ = writeJSON(&out, printBase64(r), "")
			continue
		}
		if f.name == formatJSON {
			_ = writeJSON(&out, printDecoded(r, keyID, valueID), "") // strings and numbers into memory cannot fail
			continue
		}
		if f.keySeparator != "" {
			write(r.Key)
			out.WriteString(f.keySeparator)
		}
		write(r.Value)
		out.WriteByte('\n')
	}
	_, err := to.Write(out.Bytes())
	return err
}
