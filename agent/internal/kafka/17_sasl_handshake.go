package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
)

// After version 0, the tokens come as bare frames, with no Kafka header. After version 1 they come in
// SaslAuthenticate. A connection logs in once: sessions do not expire, so there is no re-authentication.

// saslState is a login in progress.
type saslState struct {
	exchange auth.Exchange
	bare     bool
}

func serveSASLHandshake(_ context.Context, c *Call, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	resp.SupportedMechanisms = c.Guard.Mechanisms
	switch {
	case len(c.Guard.Mechanisms) == 0 || c.Client.sasl.exchange != nil || c.Client.login.Load() != nil:
		resp.ErrorCode = kerr.IllegalSaslState.Code
	case !slices.Contains(c.Guard.Mechanisms, req.Mechanism):
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		c.Client.StopReading()
	default:
		c.Client.sasl = saslState{exchange: c.Guard.NewExchange(req.Mechanism), bare: req.Version == 0}
	}
	return resp
}
