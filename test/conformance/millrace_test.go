package conformance

import (
	"context"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

func startMillrace(t rig.T) string {
	config := agent.DevConfig(t.TempDir())
	config.Listen, config.HTTP = []string{"127.0.0.1:0"}, ""
	a, err := agent.Start(context.Background(), config)
	if err != nil {
		t.Fatalf("starting an agent: %v", err)
	}
	t.Cleanup(func() { _ = a.Close() })
	return a.Addr()
}
