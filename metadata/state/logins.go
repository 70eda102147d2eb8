package state

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

const (
	// MaxLogins and MaxLoginsPerUser cap the console's. Past either, the one that would end first gives way.
	MaxLogins, MaxLoginsPerUser = 5000, 20
	// maxLoginBytes caps a user's name and the proof together.
	maxLoginBytes = 4096
)

const (
	kindBeginLogin commandKind = 230 + iota
	kindEndLogin
)

func loginCommands() commandTable {
	return commandTable{kindBeginLogin: since[BeginLogin](format.V2), kindEndLogin: since[EndLogin](format.V2)}
}

// LoginKey is the hash of a browser's cookie, so nothing that is stored lets anybody in.
type LoginKey [32]byte

func codeLoginKey(c *codec, k *LoginKey) { fixed(c, k[:]) }

func compareLoginKeys(a, b LoginKey) int { return bytes.Compare(a[:], b[:]) }

// Login is a session in the console, which holds on every agent.
type Login struct {
	User      string
	ExpiresMs int64
	// Proof says what the user logged in with, in the agents' terms.
	Proof string
}

func codeLogin(c *codec, l *Login) {
	text(c, &l.User)
	num(c, &l.ExpiresMs)
	text(c, &l.Proof)
}

// Logins holds them by their keys.
type Logins map[LoginKey]Login

func (s *State) codeLogins(c *codec) {
	tableBy(c, (*map[LoginKey]Login)(&s.Logins), compareLoginKeys, codeLoginKey, codeLogin)
}

// Add makes room for a login, and forgets those that have ended.
func (all Logins) Add(key LoginKey, l Login, nowMs int64) {
	maps.DeleteFunc(all, func(_ LoginKey, other Login) bool { return other.ExpiresMs <= nowMs })
	rivals := slices.Collect(maps.Keys(all))
	if own := slices.DeleteFunc(slices.Clone(rivals), func(k LoginKey) bool { return all[k].User != l.User }); len(own) >= MaxLoginsPerUser {
		rivals = own
	} else if len(all) < MaxLogins {
		rivals = nil
	}
	if len(rivals) > 0 {
		delete(all, slices.MinFunc(rivals, func(a, b LoginKey) int {
			return cmp.Or(cmp.Compare(all[a].ExpiresMs, all[b].ExpiresMs), compareLoginKeys(a, b))
		}))
	}
	all[key] = l
}

// BeginLogin stores one.
type BeginLogin struct {
	Key LoginKey
	Login
}

func (*BeginLogin) kind() commandKind { return kindBeginLogin }

func (b *BeginLogin) code(c *codec) {
	codeLoginKey(c, &b.Key)
	codeLogin(c, &b.Login)
}

func (b *BeginLogin) apply(s *State) Result {
	if len(b.User)+len(b.Proof) > maxLoginBytes {
		return refuse(OverCap)
	}
	s.Logins.Add(b.Key, b.Login, s.nowMs)
	return Result{}
}

// EndLogin forgets one.
type EndLogin struct {
	Key LoginKey
}

func (*EndLogin) kind() commandKind { return kindEndLogin }

func (e *EndLogin) code(c *codec) { codeLoginKey(c, &e.Key) }

func (e *EndLogin) apply(s *State) Result {
	delete(s.Logins, e.Key)
	return Result{}
}
