package metadata

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace/metadata/state"
)

// DefaultPrefix is where a cluster's keys lie in etcd, unless it is told otherwise.
const DefaultPrefix = "/millrace/"

// keys is a cluster's prefix, ending in a slash.
type keys string

func keysUnder(prefix string) keys {
	if prefix == "" {
		prefix = DefaultPrefix
	}
	return keys(strings.TrimSuffix(prefix, "/") + "/")
}

func (k keys) checkpoints() string { return string(k) + "checkpoints/" }
func (k keys) live() string        { return string(k) + "live/" }
func (k keys) top() string         { return k.live() + "top/" }
func (k keys) cluster() string     { return k.top() + "cluster" }
func (k keys) head() string        { return k.top() + "head" }
func (k keys) manifest() string    { return k.top() + "manifest" }
func (k keys) backup() string      { return k.top() + "backup" }
func (k keys) questions() string   { return k.live() + "questions/" }
func (k keys) identity() string    { return string(k) + "identity" }
func (k keys) tenant() string      { return string(k) + "tenant" }
func (k keys) counters() string    { return string(k) + "counters/" }
func (k keys) journal() string     { return k.live() + "journal/" }
func (k keys) roster() string      { return k.live() + "roster/" }
func (k keys) agents() string      { return k.roster() + "agents/" }
func (k keys) slots() string       { return k.roster() + "slots/" }
func (k keys) deal() string        { return k.slots() + "deal" }

func (k keys) reports() string { return string(k) + "reports/" }
func (k keys) reserve() string { return string(k) + "reserve/" }
func (k keys) probe() string   { return string(k) + "probe" }

func (k keys) census() string { return k.live() + "census/" }
func (k keys) censusAnswers(about CensusTopic) string {
	return string(k) + "census/" + string(about) + "/"
}
func (k keys) censusAnswer(about CensusTopic, writer uint64) string {
	return fmt.Sprintf("%s%016x", k.censusAnswers(about), writer)
}

func (k keys) report(writer uint64) string   { return fmt.Sprintf("%s%016x", k.reports(), writer) }
func (k keys) agent(writer uint64) string    { return fmt.Sprintf("%s%016x", k.agents(), writer) }
func (k keys) slot(slot int) string          { return fmt.Sprintf("%s%03d", k.slots(), slot) }
func (k keys) counter(writer uint64) string  { return fmt.Sprintf("%s%016x", k.counters(), writer) }
func (k keys) question(writer uint64) string { return fmt.Sprintf("%s%016x", k.questions(), writer) }

func (k keys) entry(writer, counter uint64) string {
	return fmt.Sprintf("%s%016x/%016x", k.journal(), writer, counter)
}

func (k keys) luggage(of state.LuggageKey) string {
	return fmt.Sprintf("%sluggage/%016x/%016x", k, of.Writer, of.Counter)
}

func (k keys) pages(attempt string) string { return k.checkpoints() + attempt + "/" }

func (k keys) page(attempt string, index int) string {
	return fmt.Sprintf("%s%06d", k.pages(attempt), index)
}
