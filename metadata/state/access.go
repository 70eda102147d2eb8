package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

const (
	// MaxUsers caps the users. Past it a new one is refused with OverCap.
	MaxUsers = 10_000
	// MaxACLs caps the ACLs. Past it a new one is refused with OverCap.
	MaxACLs = 100_000

	// NoSuchCredential refuses the deletion of a credential that the user does not have.
	NoSuchCredential Refusal = "the user has no such credential"
)

const (
	kindAlterUser commandKind = 80 + iota
	kindCreateACL
	kindDeleteACL
)

func accessCommands() commandTable {
	return commandTable{
		kindAlterUser: since[AlterUser](format.V1),
		kindCreateACL: since[CreateACL](format.V1),
		kindDeleteACL: since[DeleteACL](format.V1),
	}
}

type accessState struct {
	// Users holds every user by name. A User is replaced, never changed.
	Users map[string]*User
	// ACLs is the set of access rules.
	ACLs map[ACL]struct{}
	// AccessVersion rises whenever a user or an ACL changes.
	AccessVersion uint64

	keptUsers keeper[string]
	keptACLs  keeper[ACL]
}

func newAccessState() accessState {
	return accessState{Users: map[string]*User{}, ACLs: map[ACL]struct{}{}}
}

func (s *State) codeAccess(c *codec) {
	num(c, &s.AccessVersion)
	largeTable(c, &s.Users, &s.keptUsers, cmp.Compare[string], text, pointed(func(c *codec, u *User) {
		num(c, &u.Created)
		table(c, &u.Credentials, num, codeCredential)
	}))
	largeTable(c, &s.ACLs, &s.keptACLs, ACL.Compare, codeACL, nothing)
}

// User is someone who can log in.
type User struct {
	// Created is the AccessVersion that made the user, which tells it from an earlier one of its name.
	Created uint64
	// Credentials is keyed by Kafka's number for the SCRAM mechanism.
	Credentials map[int8]Credential
}

// Credential is a salted SCRAM verifier. The password cannot be read from it.
type Credential struct {
	Iterations                 int32
	Salt, StoredKey, ServerKey []byte
}

func codeCredential(c *codec, v *Credential) {
	num(c, &v.Iterations)
	blob(c, &v.Salt)
	blob(c, &v.StoredKey)
	blob(c, &v.ServerKey)
}

// AlterUser sets and deletes a user's credentials. A user who has none left is gone.
type AlterUser struct {
	Name string
	// OnlyIfNew refuses the command with Outdated if the user exists.
	OnlyIfNew bool
	Set       map[int8]Credential
	Delete    []int8
}

func (*AlterUser) kind() commandKind { return kindAlterUser }

func (a *AlterUser) code(c *codec) {
	text(c, &a.Name)
	flag(c, &a.OnlyIfNew)
	table(c, &a.Set, num, codeCredential)
	list(c, &a.Delete, num)
}

func (a *AlterUser) apply(s *State) Result {
	next := &User{Created: s.AccessVersion + 1, Credentials: map[int8]Credential{}}
	switch old := s.Users[a.Name]; {
	case old == nil && len(s.Users) >= MaxUsers:
		return refuse(OverCap)
	case old != nil && a.OnlyIfNew:
		return refuse(Outdated)
	case old != nil:
		next.Created = old.Created
		maps.Copy(next.Credentials, old.Credentials)
	}
	for _, mechanism := range a.Delete {
		if _, ok := next.Credentials[mechanism]; !ok {
			return refuse(NoSuchCredential)
		}
		delete(next.Credentials, mechanism)
	}
	maps.Copy(next.Credentials, a.Set)
	s.keptUsers.willChange(a.Name)
	s.AccessVersion++
	if len(next.Credentials) == 0 {
		delete(s.Users, a.Name)
	} else {
		s.Users[a.Name] = next
	}
	return Result{}
}

// ACL is one access rule. Its numbers are Kafka's.
type ACL struct {
	ResourceType, Pattern int8
	Resource              string
	Principal, Host       string
	Operation, Permission int8
}

func codeACL(c *codec, a *ACL) {
	num(c, &a.ResourceType)
	num(c, &a.Pattern)
	text(c, &a.Resource)
	text(c, &a.Principal)
	text(c, &a.Host)
	num(c, &a.Operation)
	num(c, &a.Permission)
}

// Compare orders ACLs by resource, then principal.
func (a ACL) Compare(b ACL) int {
	return cmp.Or(cmp.Compare(a.ResourceType, b.ResourceType), cmp.Compare(a.Resource, b.Resource),
		cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

// AllACLs returns a copy of them, in no order.
func (s *State) AllACLs() []ACL {
	return slices.AppendSeq(make([]ACL, 0, len(s.ACLs)), maps.Keys(s.ACLs))
}

// CreateACL adds an ACL, if it is not there yet.
type CreateACL struct{ ACL ACL }

func (*CreateACL) kind() commandKind { return kindCreateACL }

func (a *CreateACL) code(c *codec) { codeACL(c, &a.ACL) }

func (a *CreateACL) apply(s *State) Result {
	if _, ok := s.ACLs[a.ACL]; ok {
		return Result{}
	}
	if len(s.ACLs) >= MaxACLs {
		return refuse(OverCap)
	}
	s.keptACLs.willChange(a.ACL)
	s.ACLs[a.ACL] = struct{}{}
	s.AccessVersion++
	return Result{}
}

// DeleteACL removes an ACL, if it is there.
type DeleteACL struct{ ACL ACL }

func (*DeleteACL) kind() commandKind { return kindDeleteACL }

func (a *DeleteACL) code(c *codec) { codeACL(c, &a.ACL) }

func (a *DeleteACL) apply(s *State) Result {
	if _, ok := s.ACLs[a.ACL]; !ok {
		return Result{}
	}
	s.keptACLs.willChange(a.ACL)
	delete(s.ACLs, a.ACL)
	s.AccessVersion++
	return Result{}
}
