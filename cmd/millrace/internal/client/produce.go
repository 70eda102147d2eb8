package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

// interruptGrace is how long an interrupted command waits for the records that are on their way.
const interruptGrace = 5 * time.Second

type produceFlags struct {
	format         recordFormat
	partition      int32
	toPartition    bool
	keepPartitions bool
	schemas        encoders
}

func produceCommand(t *target) *cobra.Command {
	var flags produceFlags
	cmd := &cobra.Command{
		Use: "produce TOPIC [FILE]", Short: "Write records from a file or standard input",
		Example: `  echo hello | millrace produce greetings
  millrace produce users users.tsv --key-separator '\t'
  millrace produce orders orders.jsonl --schema orders-value
  echo '{"key": "ada", "value": {"cents": 350}, "headers": {"via": "cli"}}' | millrace produce orders --format json`,
		Args: named("topic", 2), ValidArgsFunction: t.complete(cobra.ShellCompDirectiveDefault, topicNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			flags.toPartition = cmd.Flags().Changed("partition")
			if flags.keepPartitions && flags.format.name != formatJSON {
				return cli.Usagef("--keep-partitions needs --format json")
			}
			if flags.schemas.value.message != "" && flags.schemas.value.subject == "" {
				return cli.Usagef("--message needs --schema")
			}
			return flags.format.check()
		},
		RunE: t.run(func(c call) error { return produce(c, t, flags) }),
	}
	flags.format.addFlags(cmd)
	cmd.Flags().Int32Var(&flags.partition, "partition", 0, "write to partition `N` (default: by key, or round-robin)")
	cmd.Flags().BoolVar(&flags.keepPartitions, "keep-partitions", false, "write each JSON record to the partition that it names")
	flags.schemas.addFlags(cmd)
	t.addRegistryFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("partition", "keep-partitions")
	return cmd
}

func produce(c call, t *target, flags produceFlags) error {
	if err := cmp.Or(flags.schemas.key.load(c.ctx, t), flags.schemas.value.load(c.ctx, t)); err != nil {
		return err
	}
	input, size := &countingReader{Reader: c.in}, int64(0)
	if len(c.args) == 2 && c.args[1] != "-" {
		file, err := os.Open(c.args[1])
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // only read
		input.Reader = file
	}
	if file, ok := input.Reader.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			size = info.Size()
		}
	}
	producer, err := sdk.NewProducer(sdk.Bytes(), sdk.Bytes(), t.options()...)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancel(c.ctx)
	defer fail()
	run := &produceRun{console: c.console, flags: flags, topic: c.args[0], producer: producer, stop: fail}

	stopProgress := func() {}
	if isTerminal(input.Reader) {
		c.note("Type one record per line, and end with Ctrl-D.")
	} else {
		stopProgress = c.progress(func() string { return run.progressLine(input.read.Load(), size) })
	}
	_, interrupted := interruptibly(ctx, func() (any, error) { run.sendAll(ctx, input); return nil, nil })
	closed := shutDown(c.ctx, producer)
	stopProgress()

	run.mu.Lock()
	defer run.mu.Unlock()
	switch {
	case c.ctx.Err() != nil && (interrupted != nil || closed != nil || run.failure != nil):
		return fmt.Errorf("interrupted; %s", run.tally())
	case errors.Is(run.failure, kerr.InvalidRecord): // franz-go drops the broker's reason
		return fmt.Errorf("line %d, or one sent with it: %w A compacted topic needs keys, and one with millrace.schema.check needs --schema %s-value; %s",
			run.failedLine, run.failure, run.topic, run.tally())
	case run.failure != nil:
		return fmt.Errorf("line %d: %w; %s", run.failedLine, run.failure, run.tally())
	case closed != nil:
		return fmt.Errorf("%w; %s", closed, run.tally())
	case run.empty > 0:
		c.note("Sent %s to %s, and skipped %s.", count(run.sent, "record"), run.topic, count(run.empty, "empty line"))
	default:
		c.note("Sent %s to %s.", count(run.sent, "record"), run.topic)
	}
	return nil
}

// shutDown waits for the queued records, but only for interruptGrace once ctx has ended.
func shutDown(ctx context.Context, producer *sdk.Producer[[]byte, []byte]) error {
	_ = producer.Flush(ctx) // each failure has gone to its callback
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptGrace)
	defer cancel()
	return producer.Shutdown(grace)
}

type produceRun struct {
	console
	flags    produceFlags
	topic    string
	producer *sdk.Producer[[]byte, []byte]
	stop     context.CancelFunc

	mu                       sync.Mutex
	sent, doubtful, empty    int
	lastSentLine, failedLine int
	failure                  error // of the earliest line that failed
}

func (r *produceRun) sendAll(ctx context.Context, input io.Reader) {
	scanner, number, warned := scanLines(input), 0, false
	for ctx.Err() == nil && scanner.Scan() {
		number++
		line := scanner.Bytes()
		if r.isEmpty(line) {
			r.mu.Lock()
			r.empty++
			r.mu.Unlock()
			continue
		}
		message, err := r.parse(line)
		if scanner.Err() != nil { // a failed read leaves half a line
			number--
			break
		}
		if err != nil {
			r.finish(number, err)
			return
		}
		if looksLikeSeconds(message.Timestamp) && !warned {
			warned = true
			r.note("The timestamp on line %d looks like seconds. It is taken as milliseconds, which is %s, and retention goes by that: multiply it by 1000.",
				number, message.Timestamp.UTC().Format(time.DateOnly))
		}
		lineNumber := number
		r.producer.SendAsync(ctx, message, func(_ sdk.Receipt, err error) { r.finish(lineNumber, err) })
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		r.finish(number+1, fmt.Errorf("it is longer than %d MiB", maxLineBytes>>20))
	} else if err != nil {
		r.finish(number+1, err)
	}
}

// isEmpty also holds for a line of white space, where the format could make no record of it.
func (r *produceRun) isEmpty(line []byte) bool {
	format := r.flags.format
	return len(line) == 0 || len(bytes.TrimSpace(line)) == 0 && (format.name == formatJSON || r.flags.schemas.value.subject != "" || !bytes.Contains(line, []byte(format.keySeparator)))
}

func (r *produceRun) parse(line []byte) (message rawMessage, err error) {
	switch separator := r.flags.format.keySeparator; {
	case bytes.IndexByte(line, 0) >= 0:
		return message, errors.New("it holds a NUL byte: save UTF-16 with a byte order mark, and send binary data with --format json")
	case r.flags.format.name == formatJSON:
		message, err = parseRecordJSON(line, &r.flags.schemas)
	case separator != "":
		key, value, found := bytes.Cut(bytes.Clone(line), []byte(separator))
		if !found {
			return message, fmt.Errorf("it has no key separator %q", separator)
		}
		message.Key, message.Value = key, value
	default:
		message.Value = bytes.Clone(line)
	}
	if err == nil {
		err = r.flags.schemas.apply(&message)
	}
	message.Topic = r.topic
	if r.flags.toPartition {
		message.Partition = &r.flags.partition
	} else if !r.flags.keepPartitions {
		message.Partition = nil
	}
	return message, err
}

func (r *produceRun) finish(line int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.sent++
		r.lastSentLine = max(r.lastSentLine, line)
		return
	}
	if errors.Is(err, sdk.ErrMaybeWritten) {
		r.doubtful++
	}
	if errors.Is(err, kerr.PolicyViolation) { // franz-go drops the broker's own words
		err = fmt.Errorf("%w; a topic that is being copied is read-only until `millrace migrate finish`", err)
	}
	if r.failure == nil || line < r.failedLine {
		r.failure, r.failedLine = err, line
	}
	r.stop()
}

// tally says what reached the broker, so that the user knows where to go on. The caller holds mu.
func (r *produceRun) tally() string {
	text := count(r.sent, "record") + " already sent"
	if r.failure != nil && r.lastSentLine > r.failedLine {
		text += fmt.Sprintf(", some from later lines (up to %d)", r.lastSentLine)
	}
	if r.doubtful > 0 {
		text += fmt.Sprintf(", and perhaps %d more", r.doubtful)
	}
	return text
}

func (r *produceRun) progressLine(read, size int64) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := fmt.Sprintf("%.1f MiB read, %s sent", mebibytes(read), count(r.sent, "record"))
	if size > 0 {
		return bar(float64(read)/float64(size)) + line
	}
	return line
}

type countingReader struct {
	io.Reader
	read atomic.Int64
}

func (r *countingReader) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	r.read.Add(int64(n))
	return n, err
}
