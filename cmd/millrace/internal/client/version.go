package client

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "version", Short: "Print this program's version", Args: cobra.NoArgs,
		Example: "  millrace version",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, version, platform := newConsole(cmd), "(devel)", runtime.GOOS+"/"+runtime.GOARCH
			if info, ok := debug.ReadBuildInfo(); ok {
				version = cmp.Or(info.Main.Version, version) // Go derives it from the tag or the commit
			}
			if c.asJSON {
				return c.show(map[string]string{"version": version, "go": runtime.Version(), "platform": platform})
			}
			return c.say("millrace %s %s %s", version, runtime.Version(), platform)
		},
	})
}
