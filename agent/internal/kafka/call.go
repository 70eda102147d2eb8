package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/budget"
)

// Call is one request on its way.
type Call struct {
	*Broker
	access
	Client  *Client
	Request kmsg.Request
	Arrived time.Time
	// Body is the memory that the request's bytes lie in. Whatever reads them after the handler has returned holds it.
	Body *budget.Shared

	afterAnswer []func()
}

// NewCall begins a request of a client that has just arrived.
func (b *Broker) NewCall(client *Client, request kmsg.Request) *Call {
	return &Call{Broker: b, access: access{client.caller, b.Guard.Rules()}, Client: client, Request: request, Arrived: time.Now()}
}

// AfterAnswer has free called once the response has been sent, or never will be.
func (c *Call) AfterAnswer(free func()) { c.afterAnswer = append(c.afterAnswer, free) }

// Finish frees what the response refers to.
func (c *Call) Finish() {
	for _, free := range c.afterAnswer {
		free()
	}
}

// hangUp closes the connection without a response.
func (c *Call) hangUp() kmsg.Response {
	c.Client.StopReading()
	return nil
}
