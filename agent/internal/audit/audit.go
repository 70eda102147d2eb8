// Package audit keeps the trail of who changed what, who was denied, and whose login failed.
package audit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/metadata"
)

const (
	// TopicName is the topic that records go to, if they are to. No client may change it.
	TopicName = "__millrace_audit"

	// A record's texts are cut at these lengths.
	maxTextBytes, maxDetailBytes = 1024, 4096
)

// Outcome is how an event ended.
type Outcome string

// The outcomes.
const (
	Done   Outcome = "done"
	Failed Outcome = "failed"
	// Unknown is a change that may or may not have been made.
	Unknown Outcome = "unknown"
	Denied  Outcome = "denied"
	// WouldDeny is what was let through only because ACLs are not enforced yet.
	WouldDeny Outcome = "would_deny"
)

// OutcomeOf returns an event's Outcome and Cause for what became of a command.
func OutcomeOf(o metadata.Outcome) (Outcome, string) {
	switch {
	case errors.Is(o.Err, metadata.ErrOutcomeUnknown):
		return Unknown, o.Err.Error()
	case o.Err != nil:
		return Failed, o.Err.Error()
	case o.Refusal != "":
		return Failed, string(o.Refusal)
	}
	return Done, ""
}

// Login is the Action of an attempt to authenticate. Its Detail is the mechanism.
const Login = "login"

// Event is one thing that somebody did or tried. Its texts may be anything that a client sent, but never a secret.
type Event struct {
	User string `json:"user"`
	// Host is an IP address.
	Host     string `json:"host"`
	ClientID string `json:"client_id,omitempty"`
	// Action is the name of a Kafka request, an HTTP route's pattern, or Login.
	Action string `json:"action"`
	// Resource is a kind, such as "topic", and Name says which.
	Resource string `json:"resource,omitempty"`
	Name     string `json:"name,omitempty"`
	// Detail says what was to change, or which operation was denied.
	Detail  string  `json:"detail,omitempty"`
	Outcome Outcome `json:"outcome"`
	Cause   string  `json:"cause,omitempty"`
}

// entry is an event as it is written.
type entry struct {
	Time  time.Time `json:"time"`
	Agent int32     `json:"agent"`
	Event
	// Count is how many events it stands for, if it is a summary.
	Count int `json:"count,omitempty"`
}

// Config sets up a Trail.
type Config struct {
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	Now     func() time.Time
	// Agent is the node id.
	Agent int32
	// ToTopic keeps records for Forward too.
	ToTopic bool
}

// Trail is one agent's. Any goroutine may use it, but not while it views the state.
type Trail struct {
	Config
	denials, failedLogins *prometheus.CounterVec

	mu     sync.Mutex
	floods floods
	outbox outbox
}

// New returns a trail. It starts nothing: see Run and Forward.
func New(config Config) *Trail {
	with := promauto.With(config.Metrics)
	t := &Trail{
		Config: config, floods: newFloods(),
		denials: with.NewCounterVec(prometheus.CounterOpts{
			Name: "millrace_denials_total", Help: "Operations that were denied, or would be if ACLs were enforced.",
		}, []string{"outcome"}),
		failedLogins: with.NewCounterVec(prometheus.CounterOpts{
			Name: "millrace_failed_logins_total", Help: "Passwords, tokens and certificates that were refused.",
		}, []string{"credential"}),
	}
	t.outbox.waiting, t.outbox.dropped = make(chan struct{}, 1), with.NewCounter(prometheus.CounterOpts{
		Name: "millrace_audit_dropped_total", Help: "Audit records that are only in the log, because the audit topic could not take them in time.",
	})
	t.denials.WithLabelValues(string(Denied))
	t.denials.WithLabelValues(string(WouldDeny))
	for _, credential := range []Credential{Password, Token, Certificate} {
		t.failedLogins.WithLabelValues(string(credential))
	}
	return t
}

// Record writes an event. If it changed nothing, its repeats are only counted until the next summary.
func (t *Trail) Record(e Event) {
	if e.Outcome == Denied || e.Outcome == WouldDeny {
		t.denials.WithLabelValues(string(e.Outcome)).Inc()
	}
	if e = e.cut(); e.Outcome != Done && e.Outcome != Unknown {
		t.mu.Lock()
		first := t.floods.add(e, true)
		t.mu.Unlock()
		if !first {
			return
		}
	}
	t.write(e, 0)
}

// Count leaves an event to the next summary. It is for what some clients do all day.
func (t *Trail) Count(e Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floods.add(e.cut(), false)
}

// Credential is what a client shows to prove who it is.
type Credential string

// The credentials.
const (
	Password    Credential = "password"
	Token       Credential = "token"
	Certificate Credential = "certificate"
)

// RecordFailedLogin fills in the Action and the Outcome.
func (t *Trail) RecordFailedLogin(credential Credential, e Event) {
	t.failedLogins.WithLabelValues(string(credential)).Inc()
	e.Action, e.Outcome = Login, Failed
	t.Record(e)
}

func (e Event) cut() Event {
	for _, text := range []*string{&e.User, &e.ClientID, &e.Action, &e.Name, &e.Cause} {
		*text = cut(*text, maxTextBytes)
	}
	e.Detail = cut(e.Detail, maxDetailBytes)
	return e
}

func cut(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

func (t *Trail) write(e Event, count int) {
	attrs := []slog.Attr{slog.String("user", e.User), slog.String("host", e.Host)}
	for _, field := range [...][2]string{
		{"client_id", e.ClientID}, {"action", e.Action}, {"resource", e.Resource}, {"name", e.Name}, {"detail", e.Detail}, {"outcome", string(e.Outcome)}, {"cause", e.Cause},
	} {
		if field[1] != "" {
			attrs = append(attrs, slog.String(field[0], field[1]))
		}
	}
	if count > 0 {
		attrs = append(attrs, slog.Int("count", count))
	}
	t.Logger.LogAttrs(context.Background(), t.level(), "audit", attrs...)
	if t.ToTopic {
		t.post(entry{t.Now().UTC(), t.Agent, e, count})
	}
}

// level is the lowest that is logged, from Info up: a quieter log must not lose the trail.
func (t *Trail) level() (level slog.Level) {
	for _, level = range []slog.Level{slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if t.Logger.Enabled(context.Background(), level) {
			break
		}
	}
	return level
}

func (e Event) compare(other Event) int {
	return cmp.Or(cmp.Compare(e.User, other.User), cmp.Compare(e.Host, other.Host), cmp.Compare(e.Action, other.Action), cmp.Compare(e.Name, other.Name))
}
