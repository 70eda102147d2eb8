package client

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/buildinfo"
)

func versionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "version", Short: "Print this program's version", Args: cobra.NoArgs,
		Example: "  millrace version",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, version, platform := newConsole(cmd), buildinfo.Version(), runtime.GOOS+"/"+runtime.GOARCH
			if c.asJSON {
				return c.show(map[string]string{"version": version, "go": runtime.Version(), "platform": platform})
			}
			return c.say("millrace %s %s %s", version, runtime.Version(), platform)
		},
	})
}
