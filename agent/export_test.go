package agent

import "github.com/millrace/millrace/agent/internal/server"

// Server lets tests hook into the way of a request.
func (a *Agent) Server() *server.Server { return a.server }
