package client

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/offsetspec"
	"github.com/millrace/millrace/internal/search"
	"github.com/millrace/millrace/sdk"
)

// searchFlags make `consume` print only some records.
type searchFlags struct {
	key             string
	headers, fields []string
	until           timeFlag
	maxMiB          int64
	query           search.Query
}

var searchFlagNames = []string{"key", "header", "grep", "field", "until"}

func (f *searchFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "only records with this `KEY`; its likely partitions are searched first")
	flags.StringArrayVar(&f.headers, "header", nil, "only records with this header, as `NAME[=VALUE]`; repeat for more")
	flags.StringVar(&f.query.Text, "grep", "", "only records with this `TEXT` in their key, value or headers")
	flags.StringArrayVar(&f.fields, "field", nil, "only records whose JSON, or with --decode whose schema's, has `PATH=VALUE`; repeat for more")
	flags.Var(&f.until, "until", "only records stamped no later than this time or age")
	flags.Int64Var(&f.maxMiB, "max-mib", 0, "fail once a search has read `N` MiB")
	for _, name := range searchFlagNames { // or a group would commit what was never printed
		cmd.MarkFlagsMutuallyExclusive(name, "group")
		cmd.MarkFlagsMutuallyExclusive(name, "share")
	}
}

// check reports whether there is a search.
func (f *searchFlags) check(cmd *cobra.Command) (searches bool, err error) {
	if cmd.Flags().Changed("key") {
		f.query.Key = []byte(f.key)
	}
	for _, text := range f.headers {
		h, wrong := search.ParseHeader(text)
		f.query.Headers, err = append(f.query.Headers, h), cmp.Or(err, wrong)
	}
	for _, text := range f.fields {
		field, wrong := search.ParseField(text)
		f.query.Fields, err = append(f.query.Fields, field), cmp.Or(err, wrong)
	}
	if searches = slices.ContainsFunc(searchFlagNames, cmd.Flags().Changed); err != nil {
		return searches, &cli.UsageError{Err: err}
	} else if f.maxMiB < 0 || f.maxMiB > 0 && !searches {
		return searches, cli.Usagef("--max-mib is a number above 0, for a search by --key, --header, --grep, --field or --until")
	}
	return searches, nil
}

func searchTopic(c call, t *target, flags consumeFlags) error {
	s, passes := &sieve{searchFlags: &flags.search, sinceMs: math.MinInt64, decoder: flags.format.decoder}, [][]int32{flags.partitions}
	if flags.from.Kind == offsetspec.AtTime {
		s.sinceMs = flags.from.Time.UnixMilli()
	}
	if flags.untilEnd = !flags.follow; flags.untilEnd && s.query.Key != nil {
		all, err := c.admin.Partitions(c.ctx, c.args[0])
		if err != nil {
			return err
		}
		passes = s.passes(len(all), flags.partitions)
	}
	stop := c.progress(s.tally)
	defer stop()
	if isTerminal(c.errs) && isTerminal(c.out) {
		c.out = overProgress{c.console}
	}
	for limit := flags.limit; len(passes) > 0 && c.ctx.Err() == nil && (limit == 0 || s.kept.Load() < int64(limit)); passes = passes[1:] {
		if flags.partitions = passes[0]; limit > 0 {
			flags.limit = limit - int(s.kept.Load())
		}
		if err := printRecords(c, t, flags, s); err != nil {
			return err
		}
	}
	stop()
	c.note("%s", s.tally())
	return nil
}

// sieve is one search. The nil sieve lets all records through.
type sieve struct {
	*searchFlags
	sinceMs           int64
	decoder           *decoder
	read, bytes, kept atomic.Int64
}

// keep returns those that are sought.
func (s *sieve) keep(records []rawRecord) (kept []rawRecord, err error) {
	if s == nil {
		return records, nil
	}
	if s.maxMiB > 0 && s.bytes.Load()>>20 >= s.maxMiB && len(records) > 0 {
		return nil, fmt.Errorf("the search has read its %d MiB, and is not through: raise --max-mib, or begin later with --from", s.maxMiB)
	}
	var decode search.Decoder
	if s.decoder != nil {
		decode = func(data []byte) []byte {
			id, _, failure := s.decoder.decode(&data)
			if err = cmp.Or(err, failure); id == 0 {
				return nil
			}
			return data
		}
	}
	for _, r := range records {
		s.bytes.Add(int64(len(r.Key) + len(r.Value)))
		headers := func(yield func(name, value []byte) bool) {
			_ = slices.ContainsFunc(r.Headers, func(h sdk.Header) bool { return !yield([]byte(h.Key), h.Value) })
		}
		inTime := r.Timestamp.UnixMilli() >= s.sinceMs && (s.until.IsZero() || !r.Timestamp.After(s.until.Time))
		if inTime && s.query.Matches(search.Record{Key: r.Key, Value: r.Value, Headers: headers}, decode) {
			kept = append(kept, r)
		}
	}
	s.read.Add(int64(len(records)))
	s.kept.Add(int64(len(kept)))
	return kept, err
}

func (s *sieve) tally() string {
	return fmt.Sprintf("Found %d in %s, %.1f MiB.", s.kept.Load(), count(s.read.Load(), "record"), mebibytes(s.bytes.Load()))
}

// passes sorts partitions into those where a key is likely to be, and the rest.
func (s *sieve) passes(all int, chosen []int32) [][]int32 {
	if len(chosen) == 0 {
		for index := range int32(all) {
			chosen = append(chosen, index)
		}
	}
	var first, rest []int32
	likely := search.LikelyPartitions(s.query.Key, all)
	for _, index := range chosen {
		if slices.Contains(likely, index) {
			first = append(first, index)
		} else {
			rest = append(rest, index)
		}
	}
	return slices.DeleteFunc([][]int32{first, rest}, func(pass []int32) bool { return len(pass) == 0 })
}
