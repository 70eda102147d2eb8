package server

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata/state"
)

func (c *conn) saslAuthenticate(ctx context.Context, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	if c.sasl.exchange == nil {
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.IllegalSaslState, "SaslAuthenticate must follow SaslHandshake").fields()
		return resp
	}
	var err error
	if resp.SASLAuthBytes, err = c.saslStep(ctx, req.SASLAuthBytes); err != nil {
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.SaslAuthenticationFailed, "Authentication failed: %s", err).fields()
	}
	return resp
}

// saslStep takes one token. A failure ends the connection.
func (c *conn) saslStep(ctx context.Context, token []byte) ([]byte, error) {
	reply, login, err := c.sasl.exchange(ctx, token)
	if login != nil {
		// Stored first, so that a deletion is met either here or by dropDeletedUsers.
		c.login.Store(login)
		c.Journal.View(func(s *state.State) {
			if !login.Stands(s) {
				err = auth.ErrLogin
			}
		})
	}
	if err != nil {
		c.warn("a login failed", "from", c.address) // no name: people type passwords into that field
		time.Sleep(auth.FailureDelay)
		c.stopReading()
		return nil, err
	}
	if login != nil {
		c.caller.User, c.loginBy, c.sasl = login.User, time.Time{}, saslState{}
	}
	return reply, nil
}

// serveBareToken takes a token that follows SaslHandshake version 0.
func (c *conn) serveBareToken() error {
	size, err := c.awaitSize(0)
	if err != nil {
		return err
	}
	_, _ = c.in.Discard(4)
	token, err := c.readGrowing(min(size, MaxLoginBytes))
	if err != nil {
		return err
	}
	reply, err := c.saslStep(c.ctx, token)
	if err != nil {
		return err
	}
	return c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...))
}
