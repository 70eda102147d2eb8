package agent

import "github.com/millrace/millrace/agent/internal/server"

// Server lets tests hook into the way of a request.
func (a *Agent) Server() *server.Server { return a.server }

// FreeBytes lets tests give the data directory a small disk.
var FreeBytes = &freeBytes

// LookupHost lets tests move a name.
var LookupHost = &lookupHost

// StuckAfter lets tests find a group stuck sooner.
var StuckAfter = &stuckAfter
