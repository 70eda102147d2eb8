// Package buildinfo tells which Millrace this is.
package buildinfo

import "runtime/debug"

const module = "github.com/millrace/millrace"

// Version is the module's version as the Go tool recorded it, also where another program embeds it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
