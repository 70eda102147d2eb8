package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/kafka"
)

// A server knows its own call by a token, in the one place that needs no login: the client id of an ApiVersions
// request, or under TLS the protocol that the first message offers.
const tokenPrefix = "millrace-self-"

// ownCalls holds, by token, whether each call that is under way has arrived.
type ownCalls struct {
	arrived sync.Map
	hooked  sync.Once
}

func (o *ownCalls) note(token string) (isToken bool) {
	if isToken = strings.HasPrefix(token, tokenPrefix); isToken {
		o.arrived.CompareAndSwap(token, false, true)
	}
	return isToken
}

// notedIn returns TLS settings that end the handshake of any agent's call, as a health check ends its own.
func (o *ownCalls) notedIn(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	noting := config.Clone()
	noting.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if len(hello.SupportedProtos) == 1 && o.note(hello.SupportedProtos[0]) {
			return nil, io.EOF
		}
		return config.GetConfigForClient(hello)
	}
	return noting
}

// Call connects to an address of a host, and reports whether anybody answered, and whether that was this server.
func (s *Server) Call(ctx context.Context, host, address string) (answered, here bool) {
	own := &s.ownCalls
	own.hooked.Do(func() {
		s.Use(func(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer {
			own.note(call.Client.ID)
			return next(ctx, call)
		})
	})
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return false, false
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	token, line := tokenPrefix+rand.Text(), &hearing{Conn: socket}
	own.arrived.Store(token, false)
	if s.TLS[0] != nil {
		_ = tls.Client(line, &tls.Config{ServerName: host, NextProtos: []string{token}}).Handshake()
	} else {
		_, _ = line.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(token)).AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 0))
		_, _ = line.Read(make([]byte, readBufferBytes))
	}
	arrived, _ := own.arrived.LoadAndDelete(token)
	return line.heard, arrived == true
}

// hearing remembers whether the other side has sent anything.
type hearing struct {
	net.Conn
	heard bool
}

func (h *hearing) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	h.heard = h.heard || n > 0
	return n, err
}

// HangUp closes every connection, once the requests that were read from it are answered. New ones are still accepted.
func (s *Server) HangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.stopReading()
	}
}
