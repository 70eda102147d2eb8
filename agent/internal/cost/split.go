package cost

import (
	"context"
	"strings"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata/state"
)

const (
	monthSeconds = 730 * 3600
	// What etcd takes in crosses zones 3⅓ times, on its way to a member, the leader and two followers, and ⅔ more to the backup.
	zoneCrossings = 4
	// bytesPerRequest is about what merges and seals make a PUT for, and a GET.
	bytesPerRequest = 8 << 20
	// MaxParts bounds the named parts of a bill.
	MaxParts = 5000

	// others is the part of the topics that are not named: past a bound, deleted, or not the caller's to see.
	others = "(other topics)"
	// shared is what no topic causes: an idle cluster's requests, objects' directories, and what waits to be deleted.
	shared = "(shared)"
)

// Use is what a month at the present rate is billed for.
type Use struct {
	StoredBytes float64 `json:"stored_bytes"`
	Puts        float64 `json:"puts"`
	Gets        float64 `json:"gets"`
	EtcdBytes   float64 `json:"etcd_bytes"`
}

func (u Use) plus(other Use) Use {
	return Use{u.StoredBytes + other.StoredBytes, u.Puts + other.Puts, u.Gets + other.Gets, u.EtcdBytes + other.EtcdBytes}
}

// weight decides what is worth a name, by S3's prices.
func (u Use) weight() float64 {
	return (0.023*u.StoredBytes+0.02*u.EtcdBytes)/(1<<30) + (5*u.Puts+0.4*u.Gets)/1e6
}

// Part is one topic's use, or that of all with one prefix.
type Part struct {
	Name string `json:"name"`
	Use
}

// Bill is the whole cluster's use, in parts that add up to it.
type Bill struct {
	// Seconds is the shortest time over which an agent has measured.
	Seconds float64 `json:"seconds"`
	// Missing names the agents whose requests are not in it.
	Missing []int32 `json:"missing"`
	Parts   []Part  `json:"parts"`
}

// Prefix is a topic's name up to its first separator. Those that it begins with do not count.
func Prefix(topic string) string {
	const separators = "._-"
	start := len(topic) - len(strings.TrimLeft(topic, separators))
	if end := strings.IndexAny(topic[start:], separators); end >= 0 {
		return topic[:start+end]
	}
	return topic
}

// Split returns the bill by topic or by prefix, with the costliest part first. It names only topics that the caller sees.
func (m *Meter) Split(ctx context.Context, byPrefix bool, sees func(topic string) bool) (Bill, error) {
	all, missing, err := m.all(ctx)
	if err != nil {
		return Bill{}, err
	}
	names, stored, whole := map[uint32]string{}, map[uint32]float64{}, 0.0
	m.journal.Walk(func(s *state.State, pause func()) {
		for number, t := range s.Topics {
			stored[number], names[number] = float64(t.StoredBytes(pause)), t.Name
		}
		whole = float64(s.StoredBytes())
	})
	uses, rest := apportion(all, stored, whole)
	byName := map[string]Use{}
	for number, use := range uses {
		name, exists := names[number]
		if !exists || !sees(name) {
			name = others
		} else if byPrefix {
			name = Prefix(name)
		}
		byName[name] = byName[name].plus(use)
	}
	bill, unnamed := Bill{Seconds: all.Seconds, Missing: missing, Parts: []Part{}}, Use{}
	for _, name := range heaviestFirst(byName, Use.weight) {
		if name == others || len(bill.Parts) == MaxParts {
			unnamed = unnamed.plus(byName[name])
		} else {
			bill.Parts = append(bill.Parts, Part{name, byName[name]})
		}
	}
	for _, part := range []Part{{others, unnamed}, {shared, rest}} {
		if part.Use != (Use{}) {
			bill.Parts = append(bill.Parts, part)
		}
	}
	return bill, nil
}

// apportion gives topics the requests that they caused, and deals those of upkeep out by the bytes written and, since a merge
// reads each flush, its GETs by those too.
func apportion(all rates, stored map[uint32]float64, wholeStored float64) (uses map[uint32]Use, rest Use) {
	var sum metrics.Usage
	var sumStored float64
	for _, usage := range all.Topics {
		sum = sum.Plus(usage, 1)
	}
	for _, bytes := range stored {
		sumStored += bytes
	}
	// Counts by topic can pass the whole a little, as when a flush fails before its PUT.
	within := func(part, sum, whole float64) float64 { return part * ratio(min(sum, whole), sum) }
	rest = Use{StoredBytes: max(wholeStored-sumStored, 0), Puts: monthSeconds * max(all.Puts-sum.Flushes, 0), Gets: monthSeconds * max(all.Gets-sum.Gets, 0)}
	uses = map[uint32]Use{}
	for topic, bytes := range stored {
		uses[topic] = Use{StoredBytes: within(bytes, sumStored, wholeStored)}
	}
	for topic, usage := range all.Topics {
		uses[topic] = uses[topic].plus(Use{
			Puts:      monthSeconds*within(usage.Flushes, sum.Flushes, all.Puts) + rest.Puts*ratio(usage.BytesIn, sum.BytesIn),
			Gets:      monthSeconds*within(usage.Gets, sum.Gets, all.Gets) + rest.Gets*ratio(objects(usage), objects(sum)),
			EtcdBytes: monthSeconds * zoneCrossings * usage.EtcdBytes,
		})
	}
	if sum.BytesIn > 0 {
		rest.Puts, rest.Gets = 0, 0
	}
	return uses, rest
}

func objects(u metrics.Usage) float64 { return u.Flushes + u.BytesIn/bytesPerRequest }

func ratio(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}
