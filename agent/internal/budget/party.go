package budget

import "context"

// Party is one of those among whom an agent is shared: a connection. The nil Party is the agent itself.
type Party struct {
	_ byte // or all would have one address
}

type partyKey struct{}

// WithNewParty returns a context whose takings are counted together.
func WithNewParty(ctx context.Context) context.Context {
	return context.WithValue(ctx, partyKey{}, new(Party))
}

// PartyOf returns whose work a context is.
func PartyOf(ctx context.Context) *Party {
	party, _ := ctx.Value(partyKey{}).(*Party)
	return party
}
