package cli

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// EnvName returns the environment variable that stands for a flag:
// MILLRACE_LINGER_MS for linger-ms.
func EnvName(flag string) string {
	return "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// BindEnv sets each flag that the command line left out from its environment
// variable, unless that is empty. [Execute] calls it for the command that runs.
func BindEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// MILLRACE_VERSION commonly pins an image's tag, and must not break the program in it.
		if flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		name := EnvName(flag.Name)
		if value := os.Getenv(name); value != "" {
			if err := flags.Set(flag.Name, value); err != nil {
				errs = append(errs, Usagef("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}
