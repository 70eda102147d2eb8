package kafka

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/metadata/state"
)

// Link is all that handlers know of a connection.
type Link struct {
	Address netip.Addr
	// Listener is the index of the one that it came in on.
	Listener int
	// StopReading closes the connection once the requests that have been read are answered.
	StopReading func()
	// Reading ends when no more requests will be read.
	Reading context.Context
}

// Client is what one connection has done, on which fencing and ordering rest. Its handlers take turns
// with it. An Answer that overlaps them may use only the Link, the lane and window.answered.
type Client struct {
	Link
	// ID is the client id of the latest request.
	ID string

	caller   auth.Caller
	admitted bool
	sasl     saslState
	login    atomic.Pointer[auth.Login]
	// expires is when the login does, or zero.
	expires time.Time
	// committedFor is the last group that it has committed for without being a member.
	committedFor string

	routes       routes
	lane         intake.Lane
	window       window
	turns        fetch.Turns
	fetchSession *fetchSession
	// transactions holds the number of the transaction that this connection may end, by transactional id.
	transactions map[string]uint64
}

// NewClient returns the client of a connection that has done nothing yet.
func (b *Broker) NewClient(link Link) *Client {
	return &Client{Link: link, caller: auth.Caller{User: auth.Anonymous, Host: link.Address.String()}, admitted: b.Guard.Listeners[link.Listener].Open()}
}

// Close gives back what the connection held. No handler may be running.
func (c *Client) Close() { c.closeFetchSession() }

// Admit says who the client has proved to be.
func (c *Client) Admit(user string) { c.caller.User, c.admitted = user, true }

// Admitted reports whether the client has authenticated, or need not.
func (c *Client) Admitted() bool { return c.admitted }

// Expired reports whether the client had to log in again by now.
func (c *Client) Expired() bool { return !c.expires.IsZero() && time.Now().After(c.expires) }

// SendsBareToken reports whether the next frame is for Call.SASLStep, and has no Kafka header.
func (c *Client) SendsBareToken() bool { return c.sasl.bare }

// Stands reports whether the user that the client logged in as, if any, still exists with that password. Any goroutine may ask.
func (c *Client) Stands(s *state.State) bool {
	login := c.login.Load()
	return login == nil || login.Stands(s)
}

// Rename takes the client id of a request, which may name another zone.
func (c *Client) Rename(id string) { c.ID, c.routes.roster = id, nil }
