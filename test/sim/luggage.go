package sim

import (
	"context"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

func (a *Agent) AppendQuick(_ context.Context, command *state.ProduceQuick, luggage []byte) metadata.Outcome {
	return a.appendWith(command, luggage)
}

func (c *Cluster) ReadLuggage(_ context.Context, flushes []state.RestingFlush) (luggage [][]byte, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flushes {
		luggage = append(luggage, c.luggage[f.Key])
	}
	return luggage, nil
}

func (a *Agent) DropLuggage(_ context.Context, flushes []state.RestingFlush) error {
	fault := a.OnWrite()
	a.mu.Lock()
	defer a.mu.Unlock()
	if !fault.Fail {
		for _, f := range flushes {
			delete(a.luggage, f.Key)
		}
	}
	if fault.Fail || fault.LandAndFail {
		return metadata.ErrUnavailable
	}
	return nil
}

func (c *Cluster) Luggage(ctx context.Context, flushes []state.RestingFlush) ([][]byte, error) {
	return c.ReadLuggage(ctx, flushes)
}
