// Package registry is the schema registry, which every agent is. The state holds subjects, versions and ids, and
// the bucket the schemas' text. An agent judges a change by the text, and appends a command that counts only if the subject
// is still as it was. No id is shown to anyone before the bucket holds the entry that gave it out.
package registry

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"runtime"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Config is what the registry works with. No field may be left out.
type Config struct {
	Journal *metadata.Journal
	Bucket  objectstore.Bucket
	Guard   *auth.Guard
	// AwaitBucket returns once the bucket holds all that this agent has applied.
	AwaitBucket func(context.Context) error
}

// Registry is one agent's. It starts nothing, so it needs no closing.
type Registry struct {
	Config
	cache cache
	// cores is held while schemas are parsed or compared, so that records keep half of the agent.
	cores *semaphore.Weighted
	// turns has an agent's own changes to a subject wait for each other, where all but one would have to begin again.
	turns [64]*semaphore.Weighted
	seed  maphash.Seed
}

// New returns a registry.
func New(config Config) *Registry {
	r := &Registry{Config: config, cores: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/2, 1))), seed: maphash.MakeSeed()}
	for i := range r.turns {
		r.turns[i] = semaphore.NewWeighted(1)
	}
	return r
}

// Error is a request's own fault, with the code that Confluent's API has for it. Any other error may pass.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// Code is an HTTP status, perhaps with two more digits.
type Code int

// The codes.
const (
	Forbidden             Code = 40301
	SubjectNotFound       Code = 40401
	VersionNotFound       Code = 40402
	SchemaNotFound        Code = 40403
	SubjectSoftDeleted    Code = 40404
	SubjectNotSoftDeleted Code = 40405
	VersionSoftDeleted    Code = 40406
	VersionNotSoftDeleted Code = 40407
	LevelNotSet           Code = 40408
	ModeNotSet            Code = 40409
	Incompatible          Code = 409
	InvalidSchema         Code = 42201
	InvalidVersion        Code = 42202
	InvalidLevel          Code = 42203
	InvalidMode           Code = 42204
	NotPermitted          Code = 42205
	ReferenceExists       Code = 42206
	InvalidSubject        Code = 42208
	SchemaTooLarge        Code = 42209
)

// Status is the code's HTTP status.
func (c Code) Status() int {
	if c >= 1000 {
		return int(c / 100)
	}
	return int(c)
}

// Refuse returns an *Error.
func Refuse(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// barrier makes the state and the ACLs current. An agent that knows itself cut off fails at once, so that the client tries another.
func (r *Registry) barrier(ctx context.Context) error {
	if !r.Journal.Healthy() || r.Journal.Barrier(ctx) != nil {
		return errors.New("the agent cannot reach etcd: try again")
	}
	return nil
}

// confirm returns once `millrace recover` would find all that this agent knows of schemas. Whatever tells anyone of an id calls it first.
func (r *Registry) confirm(ctx context.Context) error {
	var changed uint64
	r.Journal.View(func(s *state.State) { changed = s.SchemasChanged })
	if r.Journal.InBucket().Reached(changed) {
		return nil
	}
	if err := r.AwaitBucket(ctx); err != nil {
		return fmt.Errorf("the registry's last change is not yet in the bucket: try again: %w", err)
	}
	return nil
}
