package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata/state"
)

func serveSASLAuthenticate(ctx context.Context, c *Call, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	if c.Client.sasl.exchange == nil {
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.IllegalSaslState, "SaslAuthenticate must follow SaslHandshake").fields()
		return resp
	}
	var err error
	if resp.SASLAuthBytes, err = c.SASLStep(ctx, req.SASLAuthBytes); err != nil {
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.SaslAuthenticationFailed, "Authentication failed: %s", err).fields()
	}
	return resp
}

// SASLStep takes one token. A failure ends the connection.
func (c *Call) SASLStep(ctx context.Context, token []byte) ([]byte, error) {
	reply, login, err := c.Client.sasl.exchange(ctx, token)
	if login != nil {
		// Stored first, so that a deletion is met either here or by whoever asks Client.Stands.
		c.Client.login.Store(login)
		c.Journal.View(func(s *state.State) {
			if !login.Stands(s) {
				err = auth.ErrLogin
			}
		})
	}
	if err != nil {
		// No name: people type passwords into that field.
		c.failedLogins.Do(func() { c.Logger.Warn("a login failed", "from", c.Client.Address) })
		time.Sleep(auth.FailureDelay)
		c.Client.StopReading()
		return nil, err
	}
	if login != nil {
		c.Client.sasl = saslState{}
		c.Client.Admit(login.User)
	}
	return reply, nil
}
