package console

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// sessionTimeout is how long a login or a log-out waits for etcd.
const sessionTimeout = 3 * time.Second

// sessions keeps logins in the state, so that one holds on every agent and ends on all. The console is most needed when
// etcd is away, so what cannot be stored then holds on this agent alone.
type sessions struct {
	journal *metadata.Journal

	mu sync.Mutex
	// local has those that could not be stored, and without a proof those whose end could not.
	local state.Logins
}

func (s *sessions) store(ctx context.Context, command state.Command) error {
	if !s.journal.Healthy() {
		return metadata.ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	result, err := s.journal.Append(ctx, command)
	if err == nil && result.Refusal != "" {
		err = errors.New(string(result.Refusal))
	}
	return err
}

func (s *sessions) keepLocally(key state.LoginKey, l state.Login) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.local.Add(key, l, s.journal.Now().UnixMilli())
}

// begin returns the cookie's value.
func (s *sessions) begin(ctx context.Context, login auth.Login) string {
	cookie := rand.Text()
	proof, _ := json.Marshal(login)
	command := &state.BeginLogin{Key: sha256.Sum256([]byte(cookie)), Login: state.Login{User: login.User, ExpiresMs: login.Expires.UnixMilli(), Proof: string(proof)}}
	if s.store(ctx, command) != nil {
		s.keepLocally(command.Key, command.Login)
	}
	return cookie
}

// find waits until this agent knows of a login, a log-out or a change of password on any other, if etcd can tell.
func (s *sessions) find(ctx context.Context, cookie string) (login auth.Login, stands bool) {
	if s.journal.Healthy() {
		ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
		defer cancel()
		_ = s.journal.Barrier(ctx)
	}
	key := state.LoginKey(sha256.Sum256([]byte(cookie)))
	s.mu.Lock()
	found, isLocal := s.local[key]
	s.mu.Unlock()
	now := s.journal.Now()
	s.journal.View(func(current *state.State) {
		if !isLocal {
			found = current.Logins[key]
		}
		stands = json.Unmarshal([]byte(found.Proof), &login) == nil && now.Before(login.Expires) && login.Stands(current)
	})
	return login, stands
}

// end fails if other agents may still take the cookie. This one never does.
func (s *sessions) end(ctx context.Context, cookie string) (err error) {
	key := state.LoginKey(sha256.Sum256([]byte(cookie)))
	s.mu.Lock()
	if s.local[key].Proof != "" {
		delete(s.local, key)
	}
	s.mu.Unlock()
	var stored state.Login
	if s.journal.View(func(current *state.State) { stored = current.Logins[key] }); stored.Proof != "" {
		if err = s.store(ctx, &state.EndLogin{Key: key}); err != nil {
			s.keepLocally(key, state.Login{User: stored.User, ExpiresMs: stored.ExpiresMs})
		}
	}
	return err
}
