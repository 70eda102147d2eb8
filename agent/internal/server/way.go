package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/kafka"
)

// Hook goes around the handler of every request that has been decoded. It may wait, answer by itself,
// or wrap the Answer of next to see and change the response.
type Hook func(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer

// Use puts a hook around the handlers and the hooks so far, for all requests from now on.
func (s *Server) Use(hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.handler.Load()
	s.handler.Store(new(kafka.Handler(func(ctx context.Context, call *kafka.Call) kafka.Answer { return hook(ctx, call, next) })))
}

func dispatch(ctx context.Context, call *kafka.Call) kafka.Answer {
	api, _ := call.API(kmsg.Key(call.Request.Key()))
	defer call.RecordDenials()
	return api.Serve(ctx, call)
}

// measure is the Hook that counts and times requests.
func (s *Server) measure(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer {
	name := kmsg.NameForKey(call.Request.Key())
	s.Metrics.Requests.WithLabelValues(name).Inc()
	answer := next(ctx, call)
	return func() kmsg.Response {
		response := answer()
		if response != nil {
			s.Metrics.RequestSeconds.WithLabelValues(name).Observe(time.Since(call.Arrived).Seconds())
			fields := reflect.ValueOf(response).Elem()
			eachErrorCode(fields, fieldsWithCodes(fields.Type()), func(code int16) {
				s.Metrics.RequestErrors.WithLabelValues(name, kerr.TypedErrorForCode(code).Message).Inc()
			})
		}
		return response
	}
}

// header is what a request is judged by, before the rest of it is read.
type header struct {
	kafka.API
	key     kmsg.Key
	version int16
	size    int
}

// serveRequest is the one way of every request: header, authenticate, budget, decode, serve under quotas, measure.
func (c *conn) serveRequest() error {
	h, err := c.readHeader()
	if err != nil {
		return err
	}
	if !h.BeforeLogin && !c.client.Admitted() {
		return fmt.Errorf("%w: %s before authenticating: set the client's security.protocol and sasl settings", errBadClient, h.key.Name())
	}
	if !h.BeforeLogin && c.client.Expired() {
		return fmt.Errorf("%w: %s after its login has expired: the client must log in again in time, or connect again", errBadClient, h.key.Name())
	}
	defer c.timeRequest(h)()
	tab := c.allowance.NewTab()
	var call *kafka.Call
	var answer kafka.Answer
	var correlation int32
	err = c.guarded(h.key, func() error {
		body, memory, err := c.readBody(h, tab)
		if err != nil {
			return err
		}
		defer memory.Release()
		call = c.Broker.NewCall(c.client, h.key.Request(), tab)
		call.Body = memory
		if correlation, err = c.decode(h, body, call); err == nil {
			if !h.Writes {
				c.unanswered.Wait()
			}
			err = h.ChargeAnswer(c.ctx, call)
		}
		if err != nil {
			return cmp.Or(c.ctx.Err(), fmt.Errorf("%w: %s version %d is refused: %w", errBadClient, h.key.Name(), h.version, err))
		}
		call.OpenAccount()
		answer = c.throttled(h, call, func() kafka.Answer { return (*c.handler.Load())(c.ctx, call) })
		return nil
	})
	if err != nil {
		tab.Settle()
		return err
	}
	reply := func() {
		defer tab.Settle()
		if c.guarded(h.key, func() error { return c.respond(call, correlation, answer()) }) != nil {
			c.cancel() // no later answer may be taken for this one
		}
	}
	if h.Writes {
		c.replyInTurn(reply)
	} else {
		reply()
	}
	return nil
}

var errBug = errors.New("the request hit a bug")

// guarded keeps a request that trips over a bug from taking every other client's connection with it.
func (c *conn) guarded(key kmsg.Key, step func() error) (err error) {
	defer func() {
		if bug := recover(); bug != nil {
			c.Logger.Error("a request hit a bug in Millrace: please report it", "api", key.Name(), "panic", bug, "stack", string(debug.Stack()))
			err = errBug
		}
	}()
	return step()
}

func (c *conn) readHeader() (h header, err error) {
	if h.size, err = c.awaitSize(minHeaderBytes); err != nil {
		return h, err
	}
	head, err := c.awaitBytes(sizeBytes + 4)
	if err != nil {
		return h, err
	}
	r := kbin.Reader{Src: head[sizeBytes:]}
	h.key, h.version = kmsg.Key(r.Int16()), r.Int16()
	var served bool
	switch h.API, served = c.Broker.API(h.key); {
	case !served || h.version < h.MinVersion || h.version > h.MaxVersion && h.key != kmsg.ApiVersions:
		return h, fmt.Errorf("%w: request %d (%s) version %d is not supported", errBadClient, h.key, h.key.Name(), h.version)
	case !h.Writes && h.size > maxRequestBytes:
		return h, fmt.Errorf("%w: a %s request of %d bytes, where %d is the most", errBadClient, h.key.Name(), h.size, maxRequestBytes)
	}
	_, _ = c.in.Discard(sizeBytes)
	return h, nil
}

// readBody waits for room before it reads, which pushes back on the client. Records lie in buffer.memory
// until they are stored, and any other request is on its tab.
func (c *conn) readBody(h header, tab *budget.Tab) (body []byte, memory *budget.Shared, err error) {
	if !h.Writes {
		if err := tab.Charge(c.reading, c.bodies, int64(h.size)); err != nil {
			return nil, nil, err
		}
		body = make([]byte, h.size)
		return body, budget.Share(func() {}), c.readFull(body, tab.Budgets())
	}
	free, err := c.Buffer.Take(c.reading, int64(h.size))
	if err != nil {
		return nil, nil, err
	}
	records := budget.Buffer(h.size)[:h.size]
	memory = budget.Share(func() {
		budget.Recycle(records)
		records = nil
		free()
	})
	if err := c.readFull(records, c.Buffer); err != nil {
		memory.Release()
		return nil, nil, err
	}
	return records, memory, nil
}

func (c *conn) decode(h header, body []byte, call *kafka.Call) (correlation int32, err error) {
	call.Request.SetVersion(h.version)
	r := kbin.Reader{Src: body[4:]}
	correlation = r.Int32()
	if h.version > h.MaxVersion {
		return correlation, nil // an ApiVersions that is too new to read, and is told so
	}
	if id := r.UnsafeNullableString(); id != nil && *id != c.client.ID {
		c.client.Rename(strings.Clone(*id))
	}
	if call.Request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if err := r.Complete(); err != nil {
		return 0, err
	}
	if err := c.chargeDecoding(h, r.Src, call); err != nil {
		return 0, err
	}
	return correlation, call.Request.ReadFrom(r.Src)
}

// chargeDecoding waits for the memory of what a body decodes to, and of an answer to each of its entries.
func (c *conn) chargeDecoding(h header, body []byte, call *kafka.Call) error {
	size, err := measureRequest(call.Request, body, h.Entries.Max)
	if err != nil {
		return err
	}
	cost, most, from := size.entries*h.Entries.Bytes+size.textBytes*kafka.TextCopies, int64(kafka.MaxRequestCost), c.decoded
	if !c.client.Admitted() {
		most = budget.AllowanceBytes
	} else if h.Writes {
		from = c.decodedWrites
	}
	if cost > most {
		return fmt.Errorf("it would take %d KiB once decoded, where %d is the most: split it", cost>>10, most>>10)
	}
	return call.Tab.Charge(c.ctx, from, cost)
}

// replyInTurn has reply called after those of the requests before it, while the next are read.
func (c *conn) replyInTurn(reply func()) {
	if c.replies == nil {
		c.replies = make(chan func(), maxOverlappingRequests)
		c.tasks.Go(func() {
			for reply := range c.replies {
				reply()
				c.unanswered.Done()
			}
		})
	}
	c.unanswered.Add(1)
	c.replies <- reply
}
