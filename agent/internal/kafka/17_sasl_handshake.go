package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
)

// After version 0, the tokens come as bare frames, with no Kafka header. After version 1 they come in
// SaslAuthenticate, and the connection may log in again, with the same mechanism and as the same user (KIP-368).

// saslState is a connection's mechanism, and its login in progress.
type saslState struct {
	mechanism string
	exchange  auth.Exchange
	bare      bool
}

func serveSASLHandshake(_ context.Context, c *Call, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp, sasl := req.ResponseKind().(*kmsg.SASLHandshakeResponse), &c.Client.sasl
	resp.SupportedMechanisms = c.Guard.Listeners[c.Client.Listener].Mechanisms
	switch again := c.Client.login.Load() != nil; {
	case len(resp.SupportedMechanisms) == 0 || sasl.exchange != nil || again && (req.Version == 0 || req.Mechanism != sasl.mechanism):
		resp.ErrorCode = kerr.IllegalSaslState.Code
	case !slices.Contains(resp.SupportedMechanisms, req.Mechanism):
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		c.Client.StopReading()
	default:
		*sasl = saslState{mechanism: req.Mechanism, exchange: c.Guard.NewExchange(req.Mechanism), bare: req.Version == 0}
	}
	return resp
}
