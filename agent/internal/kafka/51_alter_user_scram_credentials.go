package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// A user's changes are made together or not at all. Unlike Kafka, one request may change both of a
// user's mechanisms.

// userEdit is what a request asks of one user.
type userEdit struct {
	command state.AlterUser
	why     problem
}

func serveAlterUserSCRAMCredentials(ctx context.Context, c *Call, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	forbidden := c.mayManage(ctx, opAlter)
	var edits []*userEdit
	byName := map[string]*userEdit{}
	editOf := func(name string, mechanism int8) *userEdit {
		e := byName[name]
		if e == nil {
			e = &userEdit{command: state.AlterUser{Name: name, Set: map[int8]state.Credential{}}, why: forbidden}
			byName[name], edits = e, append(edits, e)
		}
		if !e.why.failed() {
			e.why = e.check(mechanism)
		}
		return e
	}
	for _, d := range req.Deletions {
		if e := editOf(d.Name, d.Mechanism); !e.why.failed() {
			e.command.Delete = append(e.command.Delete, d.Mechanism)
		}
	}
	for _, u := range req.Upsertions {
		if e := editOf(u.Name, u.Mechanism); !e.why.failed() {
			e.why = e.set(u)
		}
	}
	var ch changes
	for _, e := range edits {
		if !e.why.failed() {
			ch.add(&e.command, func(o metadata.Outcome) { e.why = problemOf(o) })
		}
	}
	// A user who changes its own password keeps this connection, or it could not go on to the other mechanism's.
	if login := c.Client.login.Load(); login != nil && byName[login.User] != nil && !byName[login.User].why.failed() {
		c.Client.login.Store(login.WithAnyPassword())
		defer c.Journal.View(func(s *state.State) { c.Client.login.Store(login.WithPasswordIn(s)) })
	}
	c.commit(ctx, ch)
	for _, e := range edits {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: e.command.Name, ErrorCode: e.why.code, ErrorMessage: e.why.message})
	}
	return resp
}

func (e *userEdit) check(mechanism int8) problem {
	_, isSet := e.command.Set[mechanism]
	switch {
	case e.command.Name == "" || len(e.command.Name) > auth.MaxUserBytes:
		return fail(kerr.UnacceptableCredential, "a user's name has 1 to %d bytes", auth.MaxUserBytes)
	case !auth.Scram(mechanism).Valid():
		return fail(kerr.UnsupportedSaslMechanism, "use %s or %s", auth.ScramSHA256, auth.ScramSHA512)
	case isSet || slices.Contains(e.command.Delete, mechanism):
		return fail(kerr.DuplicateResource, "the request changes this credential more than once")
	}
	return problem{}
}

func (e *userEdit) set(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) problem {
	mechanism := auth.Scram(u.Mechanism)
	switch {
	case u.Iterations < auth.MinIterations || u.Iterations > auth.MaxIterations:
		return fail(kerr.UnacceptableCredential, "use %d to %d iterations", auth.MinIterations, auth.MaxIterations)
	case len(u.Salt) == 0 || len(u.Salt) > auth.MaxSaltBytes || len(u.SaltedPassword) != mechanism.KeyBytes():
		return fail(kerr.UnacceptableCredential, "the salt must have 1 to %d bytes, and the salted password %d", auth.MaxSaltBytes, mechanism.KeyBytes())
	}
	e.command.Set[u.Mechanism] = mechanism.Verifier(u.SaltedPassword, u.Salt, u.Iterations)
	return problem{}
}
