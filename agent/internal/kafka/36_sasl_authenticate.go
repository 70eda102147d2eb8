package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata/state"
)

// Version 1 tells the client how long its login lasts.

func serveSASLAuthenticate(ctx context.Context, c *Call, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	if c.Client.sasl.exchange == nil {
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.IllegalSaslState, "SaslAuthenticate must follow SaslHandshake").fields()
		return resp
	}
	var err error
	switch resp.SASLAuthBytes, err = c.SASLStep(ctx, req.SASLAuthBytes); {
	case errors.Is(err, auth.ErrIssuerUnreachable):
		return c.hangUp() // clients take a refusal for final
	case err != nil:
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.SaslAuthenticationFailed, "Authentication failed: %s", err).fields()
	case c.Client.sasl.exchange == nil && !c.Client.expires.IsZero():
		resp.SessionLifetimeMillis = max(time.Until(c.Client.expires).Milliseconds(), 1)
	}
	return resp
}

// SASLStep takes one token. A failure ends the connection.
func (c *Call) SASLStep(ctx context.Context, token []byte) ([]byte, error) {
	client := c.Client
	reply, login, err := client.sasl.exchange(ctx, token)
	if login != nil {
		// Stored first, so that a deletion is met either here or by whoever asks Client.Stands.
		if before := client.login.Swap(login); before != nil && before.User != login.User {
			err = fmt.Errorf("a connection of %q cannot log in again as %q", before.User, login.User)
		}
		c.Journal.View(func(s *state.State) {
			if !login.Stands(s) {
				err = auth.ErrLogin
			}
		})
	}
	if err != nil {
		c.Guard.RecordFailure(client.caller.Host, client.ID, client.sasl.mechanism, err)
		time.Sleep(auth.FailureDelay)
		client.StopReading()
		return nil, err
	}
	if login != nil {
		client.sasl, client.expires = saslState{mechanism: client.sasl.mechanism}, c.endOf(login)
		client.Admit(login.User)
	}
	return reply, nil
}

// endOf returns when a login ends by the monotonic clock, or zero if it never does.
func (c *Call) endOf(login *auth.Login) time.Time {
	left := login.Expires.Sub(c.Journal.Now())
	if most := c.Guard.MaxSession; most > 0 && (login.Expires.IsZero() || most < left) {
		left = most
	} else if login.Expires.IsZero() {
		return time.Time{}
	}
	return time.Now().Add(left)
}
