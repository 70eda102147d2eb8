package server

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/internal/wait"
)

// A client that is over a quota is answered at once, is told how long to wait, and is not read meanwhile (KIP-219).

// fetchWait is the wait that one fetch may bring on. It gets no more than that allows, but always one batch.
const fetchWait = time.Second

var errTooManyConnections = errors.New("the address is over its connection_creation_rate")

// paceConnection holds back a connection whose address opens them too fast.
func (c *conn) paceConnection() error {
	pause, admitted := c.Broker.Quotas.Connect(c.client.Address.String())
	if pause > 0 {
		wait.For(c.reading, pause)
	}
	if !admitted {
		c.warn("refusing a connection", "from", c.client.Address, "cause", errTooManyConnections)
		return errTooManyConnections
	}
	return nil
}

// awaitUnmuted returns when the next request may be read.
func (c *conn) awaitUnmuted() {
	if pause := time.Until(c.mutedUntil); pause > 0 {
		wait.For(c.reading, pause)
	}
	c.mutedUntil = time.Time{}
}

// timeRequest charges the processor time until stop. It goes by the account of the request before, since this one's
// client id has yet to be read.
func (c *conn) timeRequest(h header) (stop func()) {
	if !c.account.Has(quota.RequestTime) {
		return func() {}
	}
	read := c.stopwatches[min(h.key, kmsg.MaxKey)].Start()
	return func() { c.account.Charge(quota.RequestTime, read()) }
}

// throttled serves a request under its client's quotas.
func (c *conn) throttled(h header, call *kafka.Call, serve func() kafka.Answer) kafka.Answer {
	account := call.Account
	if !c.client.Admitted() || h.key == kmsg.SASLHandshake || h.key == kmsg.SASLAuthenticate || !account.Limited() {
		c.account = quota.Account{}
		return serve()
	}
	c.account = account
	switch request := call.Request.(type) {
	case *kmsg.FetchRequest:
		limitFetch(account, &request.MinBytes, &request.MaxBytes)
	case *kmsg.ShareFetchRequest:
		limitFetch(account, &request.MinBytes, &request.MaxBytes)
	}
	answer, pause := serve(), account.Wait(quota.RequestTime)
	switch {
	case h.Writes: // its answer comes later, and what follows it must not be read meanwhile
		account.Charge(quota.Produce, float64(h.size))
		pause = max(pause, account.Wait(quota.Produce))
	case h.key == kmsg.Fetch || h.key == kmsg.ShareFetch:
		if response := answer(); response != nil {
			account.Charge(quota.Consume, float64(recordBytes(response)))
			pause, answer = max(pause, account.Wait(quota.Consume)), func() kmsg.Response { return response }
		}
	case call.Mutates:
		pause = max(pause, account.Wait(quota.Mutations))
	}
	if pause == 0 {
		return answer
	}
	until := time.Now().Add(pause)
	c.mutedUntil = until
	return func() kmsg.Response {
		response := answer()
		if told, ok := response.(kmsg.SetThrottleResponse); ok {
			told.SetThrottle(int32(max(time.Until(until).Milliseconds(), 0) + 1))
		}
		return response
	}
}

func limitFetch(account quota.Account, minBytes, maxBytes *int32) {
	if left := max(account.Left(quota.Consume, fetchWait), 1); left < float64(*maxBytes) {
		*minBytes, *maxBytes = min(*minBytes, int32(left)), int32(left)
	}
}

func recordBytes(response kmsg.Response) (bytes int) {
	switch fetched := response.(type) {
	case *kmsg.FetchResponse:
		for _, t := range fetched.Topics {
			for i := range t.Partitions {
				bytes += len(t.Partitions[i].RecordBatches)
			}
		}
	case *kmsg.ShareFetchResponse:
		for _, t := range fetched.Topics {
			for i := range t.Partitions {
				bytes += len(t.Partitions[i].Records)
			}
		}
	}
	return bytes
}
