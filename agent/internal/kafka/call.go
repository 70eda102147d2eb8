package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/metadata/state"
)

// Call is one request on its way.
type Call struct {
	*Broker
	access
	Client  *Client
	Request kmsg.Request
	Arrived time.Time
	// Tab is settled once the response has been sent, or never will be.
	Tab *budget.Tab
	// Body is the memory that the records of a write lie in. Whatever reads them after the handler has returned holds it.
	Body *budget.Shared
	// Account is the client under its quotas. Mutates is set once it has been asked for partitions.
	Account quota.Account
	Mutates bool
	// pause is set during walk.
	pause func()
}

// NewCall begins a request of a client that has just arrived.
func (b *Broker) NewCall(client *Client, request kmsg.Request, tab *budget.Tab) *Call {
	return &Call{Broker: b, access: access{caller: client.caller, rules: b.Guard.Rules()}, Client: client, Request: request, Arrived: time.Now(), Tab: tab}
}

// OpenAccount must follow the decoding, which gives the client id.
func (c *Call) OpenAccount() { c.Account = c.Quotas.For(c.caller.User, c.Client.ID) }

// walk views the state for an answer that grows with it. read calls c.pause after each step: see Journal.Walk.
func (c *Call) walk(read func(*state.State)) {
	c.Journal.Walk(func(s *state.State, pause func()) {
		c.pause = pause
		read(s)
	})
}

// hangUp closes the connection without a response.
func (c *Call) hangUp() kmsg.Response {
	c.Client.StopReading()
	return nil
}
