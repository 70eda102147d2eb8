// Package health answers whether the cluster is healthy. Each agent knows its own problems, and the one that is asked gathers the others'.
package health

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// maxStuckGroups bounds those that are named.
const maxStuckGroups = 10

// Config is where a Checker looks.
type Config struct {
	Journal *metadata.Journal
	Slots   *metadata.Slots
	Lag     *lag.Watcher
	// StuckAfter is how long a group must have stood still.
	StuckAfter time.Duration
	// Outages returns the stores that this agent cannot reach, which anybody may know. Own returns its other problems,
	// and Shared those that every agent would find alike.
	Outages, Own, Shared func() []report.Problem
}

// Checker is one agent's.
type Checker struct {
	Config
	census *metadata.Census
}

// New returns a checker, which tells other agents nothing before Answer.
func New(config Config) *Checker {
	return &Checker{config, config.Slots.NewCensus(metadata.HealthCensus)}
}

type findings struct{ Outages, Others []report.Problem }

// Answer tells the agents that ask, until ctx ends.
func (c *Checker) Answer(ctx context.Context) {
	c.census.Answer(ctx, func() []byte {
		answer, _ := json.Marshal(findings{c.Outages(), c.Own()})
		return answer
	})
}

// Viewer is what the one who asks may see.
type Viewer struct {
	Cluster      bool
	Topic, Group func(name string) bool
}

// Check works without etcd too, for this agent alone.
func (c *Checker) Check(ctx context.Context, v Viewer) report.Health {
	h := report.Health{Problems: []report.Problem{}}
	add := func(agent string, f findings) {
		if v.Cluster {
			f.Outages = append(f.Outages, f.Others...)
		}
		for _, p := range f.Outages {
			at := slices.IndexFunc(h.Problems, func(known report.Problem) bool { return known.Title == p.Title && known.Remedy == p.Remedy })
			if at < 0 {
				at, h.Problems = len(h.Problems), append(h.Problems, p)
			}
			h.Problems[at].Agents = append(h.Problems[at].Agents, agent)
		}
	}
	add(c.Slots.Self().Addresses[0], findings{c.Outages(), c.Own()})
	if c.Journal.Healthy() {
		c.askOthers(ctx, add)
		h.Problems = append(h.Problems, c.stuckGroups(ctx, v)...)
	}
	if v.Cluster {
		h.Problems = append(h.Problems, c.Shared()...)
		c.Journal.View(func(s *state.State) { h.Empty = len(s.Topics) == 0 })
	}
	order := []report.Severity{report.Critical, report.Warning, report.Advice}
	slices.SortStableFunc(h.Problems, func(a, b report.Problem) int {
		return cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity))
	})
	h.Healthy, h.Summary = summarize(h.Problems, v.Cluster)
	return h
}

func (c *Checker) askOthers(ctx context.Context, add func(agent string, f findings)) {
	answers, err := c.census.Take(ctx)
	for _, m := range c.Slots.Roster().Members {
		var f findings
		switch answer, asked := answers[m.NodeID]; {
		case m.NodeID == c.Slots.Self().NodeID || m.Draining || err == nil && (!asked || json.Unmarshal(answer, &f) == nil):
		case c.Journal.Format() < format.V2 && m.Version != c.Slots.Self().Version:
			f.Others = []report.Problem{{Severity: report.Warning, Title: "An upgrade is under way", Remedy: "Agents of the older build do not say how they are. Replace them."}}
		default:
			f.Outages = []report.Problem{{Severity: report.Warning, Title: "An agent does not say how it is", Remedy: "It is frozen or overloaded, or etcd is. See its log."}}
		}
		add(m.Addresses[0], f)
	}
}

func (c *Checker) stuckGroups(ctx context.Context, v Viewer) (problems []report.Problem) {
	stuck := slices.DeleteFunc(c.Lag.Stuck(ctx, c.StuckAfter, v.Topic), func(s lag.Stuck) bool { return !v.Group(s.Group) })
	for _, s := range stuck[:min(len(stuck), maxStuckGroups)] {
		others := ""
		if s.Partitions > 1 {
			others = fmt.Sprintf(", and in %d more", s.Partitions-1)
		}
		problems = append(problems, report.Problem{Severity: report.Warning, Group: s.Group, Title: "Group “" + s.Group + "” is stuck", Remedy: fmt.Sprintf(
			"It has members, but has stood for over %v at offset %d of %s in partition %d%s. See its consumers' logs. To skip a record, stop them and run `millrace group reset` with `--to +1`.",
			c.StuckAfter, s.Offset, s.Topic, s.Partition, others)})
	}
	if more := len(stuck) - len(problems); more > 0 {
		problems = append(problems, report.Problem{Severity: report.Warning, Title: fmt.Sprintf("%d more groups are stuck", more), Remedy: "See `millrace group list --sort behind`."})
	}
	return problems
}

func summarize(problems []report.Problem, seesAll bool) (healthy bool, sentence string) {
	wrong := slices.DeleteFunc(slices.Clone(problems), func(p report.Problem) bool { return p.Severity == report.Advice })
	switch {
	case len(wrong) == 0 && seesAll:
		return true, "The cluster is healthy."
	case len(wrong) == 0:
		return true, "Nothing that you may see is wrong; the rest needs DESCRIBE on the cluster."
	}
	state, first, rest := "needs attention", wrong[0].Title, ""
	if wrong[0].Severity == report.Critical {
		state = "is in trouble"
	}
	if len(wrong) > 1 {
		rest = fmt.Sprintf(", and %d more", len(wrong)-1)
	}
	if len(first) > 1 && !unicode.IsUpper(rune(first[1])) {
		first = strings.ToLower(first[:1]) + first[1:]
	}
	return false, fmt.Sprintf("The cluster %s: %s%s.", state, first, rest)
}
