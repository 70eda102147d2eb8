package server

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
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

// serveRequest is the one way of every request: header, authenticate, budget, decode, serve, measure.
func (c *conn) serveRequest() error {
	h, err := c.readHeader()
	if err != nil {
		return err
	}
	if !h.BeforeLogin && !c.client.Admitted() {
		return fmt.Errorf("%w: %s before authenticating: set the client's security.protocol and sasl settings", errBadClient, h.key.Name())
	}
	body, memory, err := c.readBody(h)
	if err != nil {
		return err
	}
	call := c.Broker.NewCall(c.client, h.key.Request())
	call.Body = memory
	var correlation int32
	var answer kafka.Answer
	err = c.guarded(h.key, func() (err error) {
		defer memory.Release()
		if correlation, err = c.decode(h, body, call); err != nil {
			return fmt.Errorf("%w: %s version %d cannot be read: %w", errBadClient, h.key.Name(), h.version, err)
		}
		if !h.Writes {
			c.unanswered.Wait()
		}
		answer = (*c.handler.Load())(c.ctx, call)
		return nil
	})
	if err != nil {
		call.Finish()
		return err
	}
	reply := func() {
		defer call.Finish()
		if c.guarded(h.key, func() error { return c.respond(correlation, answer()) }) != nil {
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
	case !served || h.version < 0 || h.version > h.MaxVersion && h.key != kmsg.ApiVersions:
		return h, fmt.Errorf("%w: request %d (%s) version %d is not supported", errBadClient, h.key, h.key.Name(), h.version)
	case !h.Writes && h.size > maxRequestBytes:
		return h, fmt.Errorf("%w: a %s request of %d bytes, where %d is the most", errBadClient, h.key.Name(), h.size, maxRequestBytes)
	}
	_, _ = c.in.Discard(sizeBytes)
	return h, nil
}

// readBody waits for room in buffer.memory before it reads records, which pushes back on the producer.
func (c *conn) readBody(h header) (body []byte, memory *budget.Shared, err error) {
	if !h.Writes {
		body, err = c.readGrowing(h.size)
		return body, budget.Share(func() {}), err
	}
	free, err := c.Buffer.Take(c.reading, int64(h.size))
	if err != nil {
		return nil, nil, err
	}
	body = budget.Buffer(h.size)[:h.size]
	memory = budget.Share(func() {
		budget.Recycle(body)
		free()
	})
	if err := c.readFull(body, c.Buffer); err != nil {
		memory.Release()
		return nil, nil, err
	}
	return body, memory, nil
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
	if h.Writes {
		parts, err := countProduceParts(r.Src, h.version)
		if err != nil {
			return 0, err
		}
		free, err := c.parts.Take(c.ctx, int64(parts))
		if err != nil {
			return 0, err
		}
		call.AfterAnswer(free)
	}
	if err := call.Request.ReadFrom(r.Src); err != nil {
		return 0, err
	}
	return correlation, checkResources(call.Request)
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
