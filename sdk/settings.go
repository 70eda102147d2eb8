package sdk

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// parser stores one setting's value. Its errors never repeat the value: a
// misplaced backslash in a file can make a password part of any of them.
type parser func(value string) error

// parsers is the table of Kafka's setting names. The bounds are franz-go's.
func (c *config) parsers() map[string]parser {
	const most = math.MaxInt32
	table := map[string]parser{
		"bootstrap.servers":       c.parseBrokers,
		"client.id":               text(&c.clientID),
		"client.rack":             c.parseZone,
		"request.timeout.ms":      millis(&c.requestTimeout, 100, 900_000),
		"connections.max.idle.ms": wait(&c.maxIdle, 100, 900_000, true),
		"retries":                 number(&c.retries, 0, most),

		"retry.backoff.ms":                   wait(&c.retryBackoff, 1, 60_000, false),
		"retry.backoff.max.ms":               wait(&c.maxRetryBackoff, 1, 60_000, false),
		"metadata.max.age.ms":                wait(&c.metadataMaxAge, 100, 3_600_000, false),
		"socket.connection.setup.timeout.ms": wait(&c.dialTimeout, 100, 900_000, true),
		"allow.auto.create.topics":           boolean(&c.autoCreate),

		"acks":                   synonyms(map[string]string{"-1": "all"}, oneOf(&c.acks, AckAll, AckLeader, AckNone)),
		"compression.type":       oneOf(&c.codec, Uncompressed, Gzip, Snappy, LZ4, Zstd),
		"compression.level":      number(&c.level, -1, 12),
		"compression.gzip.level": number(&c.gzipLevel, -1, 9),
		"compression.lz4.level":  number(&c.lz4Level, 1, 17),
		"compression.zstd.level": number(&c.zstdLevel, -1<<17, 22),
		"batch.size":             number(&c.batchSize, 0, 1<<30),
		"linger.ms":              millis(&c.linger, 0, 60_000),
		"buffer.memory":          number(&c.bufferMemory, 1024, math.MaxInt),
		"max.request.size":       number(&c.maxRequestSize, 1024, 1<<30),
		"delivery.timeout.ms":    synonyms(map[string]string{"0": strconv.Itoa(most)}, millis(&c.deliveryTimeout, 1000, most)), // librdkafka's "never"
		"enable.idempotence":     boolean(&c.idempotent),
		"transactional.id":       text(&c.transactionalID),
		"transaction.timeout.ms": millis(&c.transactionTimeout, 1, most),

		"group.id":                  text(&c.group),
		"session.timeout.ms":        millis(&c.sessionTimeout, 100, most),
		"heartbeat.interval.ms":     millis(&c.heartbeatInterval, 1, most),
		"max.poll.interval.ms":      millis(&c.maxPollInterval, 100, most),
		"max.poll.records":          number(&c.maxPollRecords, 1, most),
		"auto.offset.reset":         c.parseReset,
		"enable.auto.commit":        boolean(&c.autoCommit),
		"auto.commit.interval.ms":   millis(&c.autoCommitInterval, 0, most),
		"fetch.min.bytes":           number(&c.fetchMinBytes, 0, most),
		"fetch.max.wait.ms":         wait(&c.fetchMaxWait, 10, 900_000, false),
		"fetch.max.bytes":           number(&c.fetchMaxBytes, 1, 512<<20),
		"max.partition.fetch.bytes": number(&c.partitionMaxBytes, 1, 512<<20),
		"isolation.level":           oneOf(&c.isolation, ReadUncommitted, ReadCommitted),

		"share.acquire.mode":         oneOf(&c.acquireMode, BatchOptimized, RecordLimit),
		"share.acknowledgement.mode": oneOf(&c.acknowledgement, "implicit", "explicit"),
	}
	maps.Copy(table, c.joining.parsers())
	maps.Copy(table, c.security.parsers())
	maps.Copy(table, c.security.oauth.parsers())
	maps.Copy(table, c.registry.parsers())
	maps.Copy(table, refused)
	return table
}

func (c *config) set(name, value string) error {
	table, canonical := c.parsers(), cmp.Or(aliases[name], name)
	parse, known := table[canonical]
	if !known {
		if slices.Contains(passedOver, name) {
			return nil
		}
		return unknownSetting(name, slices.Concat(slices.Sorted(maps.Keys(table)), slices.Sorted(maps.Keys(aliases)), passedOver))
	}
	// Kafka trims every value but passwords.
	if !strings.HasSuffix(name, ".password") {
		value = strings.TrimSpace(value)
	}
	if err := parse(value); err != nil {
		return fmt.Errorf("%s %w", name, err)
	}
	c.given[canonical] = true
	return nil
}

var settingShape = regexp.MustCompile(`^[a-z]+(\.[a-z]+)+$`)

func unknownSetting(name string, known []string) error {
	folded := strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name[:min(len(name), 100)]))
	nearest := slices.MinFunc(known, func(a, b string) int { return editDistance(folded, a) - editDistance(folded, b) })
	distance, shaped := editDistance(folded, nearest), settingShape.MatchString(name)
	switch {
	case name == "zone":
		return errors.New(`unknown setting "zone": did you mean "client.rack"?`)
	case distance <= 2 || shaped && distance <= len(nearest)/4:
		return fmt.Errorf("unknown setting %q: did you mean %q?", name, nearest)
	case shaped:
		return fmt.Errorf("unknown setting %q: it is not one of Kafka's clients', so keep it in another file", name)
	}
	// A stray line of a file may be a password or part of a key.
	return errors.New("unknown setting, not shown in case it is a secret: write name=value, and end a line that continues with a backslash")
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

func (c *config) parseBrokers(value string) error {
	c.brokers = nil
	for _, addr := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' }) {
		if _, bare, found := strings.Cut(addr, "://"); found { // Java allows PLAINTEXT://host:port
			addr = bare
		}
		_, port, err := net.SplitHostPort(addr)
		if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || strings.ContainsAny(addr, "@=") {
			return errors.New("must be a list of host:port, separated by commas")
		}
		c.brokers = append(c.brokers, addr)
	}
	if len(c.brokers) == 0 {
		return errors.New("must name at least one host:port")
	}
	return nil
}

func (c *config) parseZone(value string) error {
	if strings.ContainsAny(value, ",= ") {
		return errors.New("must not contain a comma, a space or an equals sign")
	}
	c.zone = value
	return nil
}

func (c *config) parseReset(value string) error {
	if strings.HasPrefix(value, "by_duration") {
		return errors.New("cannot go by a duration: use earliest, and the option StartAt with AtTime")
	}
	librdkafka := map[string]string{"smallest": "earliest", "beginning": "earliest", "largest": "latest", "end": "latest", "error": "none"}
	return synonyms(librdkafka, oneOf(&c.reset, ResetEarliest, ResetLatest, ResetNone))(value)
}

func text(field *string) parser {
	return func(value string) error { *field = value; return nil }
}

func number(field *int, least, most int) parser {
	return func(value string) error {
		n, err := strconv.Atoi(value)
		if err != nil || n < least || n > most {
			return fmt.Errorf("must be a whole number from %d to %d", least, most)
		}
		*field = n
		return nil
	}
}

func millis(field *time.Duration, least, most int) parser {
	return func(value string) error {
		var n int
		err := number(&n, least, most)(value)
		*field = time.Duration(n) * time.Millisecond
		return err
	}
}

// wait is millis for a time that changes nothing but speed, and is brought within bounds rather than refused.
// A negative value means "never", and so does zero if zeroIsNever.
func wait(field *time.Duration, least, most int, zeroIsNever bool) parser {
	return func(value string) error {
		var n int
		if number(&n, -1, math.MaxInt)(value) != nil {
			return errors.New("must be a whole number of milliseconds")
		}
		if n < 0 || n == 0 && zeroIsNever {
			n = most
		}
		*field = time.Duration(min(max(n, least), most)) * time.Millisecond
		return nil
	}
}

func synonyms(meanings map[string]string, parse parser) parser {
	return func(value string) error { return parse(cmp.Or(meanings[value], value)) }
}

func boolean(field *bool) parser {
	return func(value string) error {
		var word string
		err := oneOf(&word, "true", "false")(value)
		*field = word == "true"
		return err
	}
}

func oneOf[T ~string](field *T, choices ...T) parser {
	return func(value string) error {
		var names []string
		for _, choice := range choices {
			if strings.EqualFold(value, string(choice)) {
				*field = choice
				return nil
			}
			names = append(names, string(choice))
		}
		return fmt.Errorf("must be one of %s", strings.Join(names, ", "))
	}
}
