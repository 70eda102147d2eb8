// Package migrate copies topics from another cluster into Millrace, with every offset kept. It is a client of both, only reads
// the source, and stores nothing: how far a copy has come is where its partitions end.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/sdk"
)

// atOnce is how many topics, partitions or groups are worked on side by side, where each takes requests of its own.
const atOnce = 8

// What is copied besides topics, in the words of Config.Without.
const (
	Groups = "groups"
	ACLs   = "acls"
	Quotas = "quotas"
)

// Config says what is to be moved, and between which clusters.
type Config struct {
	// Source is nil if it is lost. Only OpenAsTheyAre works then.
	Source, Here []sdk.Option
	// Topics must match a whole name. Nil stands for all that do not begin with two underscores.
	Topics *regexp.Regexp
	// SourceRegistry is a URL, or empty if no schemas are copied. Registry, if set, is that of the one here.
	SourceRegistry, Registry string
	Without                  []string
	// BytesPerSecond bounds what is read from the source, unless it is zero.
	BytesPerSecond int64
	// SkipTrimmed lets a copy go on from the source's start, although that lies past its end.
	SkipTrimmed bool
	// Note is told what an operator should know at once.
	Note func(string)
}

// Migration is a client of both clusters.
type Migration struct {
	Config
	source, here *cluster
	registries   *registries
	access       accessSeen
	// limiter is nil without a rate. moved rises whenever a copy makes headway.
	limiter *rate.Limiter
	moved   atomic.Int64

	mu    sync.Mutex
	noted map[string]bool
}

// Connect reaches both clusters, and makes sure that one can be copied into the other.
func Connect(ctx context.Context, config Config) (_ *Migration, err error) {
	m := &Migration{Config: config, noted: map[string]bool{}, access: accessSeen{quotas: map[quotaKey]quota{}}}
	if config.BytesPerSecond > 0 {
		m.limiter = rate.NewLimiter(rate.Limit(config.BytesPerSecond), int(m.fetchLimit()))
	}
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	if m.here, err = connect(ctx, "Millrace", "--brokers and --client-config", config.Here); err != nil {
		return nil, err
	}
	if err := m.here.takesCopies(ctx); err != nil || config.Source == nil {
		return m, err
	}
	if m.source, err = connect(ctx, "the source", "--from and --from-config", config.Source); err != nil {
		return nil, err
	}
	if m.source.id == m.here.id {
		return nil, fmt.Errorf("--from and --brokers lead to the same cluster, %s", m.here.id)
	}
	if config.SourceRegistry != "" {
		m.registries, err = newRegistries(config)
	}
	return m, err
}

// Close releases the clients.
func (m *Migration) Close() {
	for _, c := range []*cluster{m.source, m.here} {
		if c != nil {
			c.close()
		}
	}
}

func (c *cluster) takesCopies(ctx context.Context) error {
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.client)
	if err != nil {
		return c.fault("ask for its versions", err)
	}
	for _, feature := range versions.FinalizedFeatures {
		if feature.Name == format.Feature {
			return format.Version(feature.MaxVersionLevel).Allows("copying topics", format.V2)
		}
	}
	return errors.New("--brokers does not lead to Millrace, or to a release that takes copies: the cluster to copy from goes in --from")
}

func (m *Migration) selects(topic string) bool {
	if m.Topics == nil {
		return !strings.HasPrefix(topic, "__")
	}
	return m.Topics.MatchString(topic)
}

// report passes a subject's trouble on, unless it has had one ever since the last time.
func (m *Migration) report(subject string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.noted, subject)
	} else if !m.noted[subject] && !errors.Is(err, context.Canceled) {
		m.noted[subject] = true
		m.Note(subject + ": " + err.Error())
	}
}

// answered is the error in a broker's answer, with its explanation.
func answered(code int16, message *string) error {
	err := kerr.TypedErrorForCode(code)
	switch {
	case err == nil:
		return nil
	case message == nil || *message == "" || *message == err.Description:
		return err
	}
	return explainedError{err, *message}
}

type explainedError struct {
	code    *kerr.Error
	message string
}

func (e explainedError) Error() string { return e.code.Message + ": " + e.message }
func (e explainedError) Unwrap() error { return e.code }

// refusal is a trouble that trying again does not mend.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// lasting reports whether it takes an operator to mend an error.
func lasting(err error) bool {
	if errors.As(err, new(refusal)) {
		return true
	}
	code, ok := errors.AsType[*kerr.Error](err)
	// These say that another copier was quicker, or that the source has changed, and the next survey shows how.
	raced := code == kerr.OffsetOutOfRange || code == kerr.InvalidUpdateVersion || code == kerr.TopicAlreadyExists || code == kerr.InvalidPartitions
	return ok && !code.Retriable && !raced && code != kerr.FencedLeaderEpoch && code != kerr.UnknownServerError
}

// worse prefers an error that lasts, and then the first.
func worse(a, b error) error {
	if lasting(b) && !lasting(a) {
		return b
	}
	return cmp.Or(a, b)
}

// Failure is what went wrong with one topic, or with groups, ACLs, quotas or schemas.
type Failure struct {
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
