// Package cli holds what all of millrace's commands share: exit codes,
// one-line errors, and flags that are also environment variables.
package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// The exit codes of every command.
const (
	ExitOK      = 0
	ExitFailure = 1
	ExitUsage   = 2
)

// UsageError is a mistake in how a command was called, as opposed to a failure
// of the work that it was asked to do.
type UsageError struct{ Err error }

func (e *UsageError) Error() string { return e.Err.Error() }
func (e *UsageError) Unwrap() error { return e.Err }

// Usagef formats a [UsageError], as fmt.Errorf would.
func Usagef(format string, args ...any) error {
	return &UsageError{Err: fmt.Errorf(format, args...)}
}

// Execute runs root and returns the exit code. It reports an error in one line
// on root's standard error, and fills each flag that the command line leaves
// out from the variable that [EnvName] names. Call it once for a tree.
func Execute(ctx context.Context, root *cobra.Command) int {
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.InitDefaultCompletionCmd()
	prepare(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return ExitOK
	}
	// What cobra rejects by itself is always a mistake in the command line.
	code, hint := ExitUsage, fmt.Sprintf(" (see `%s --help`)", cmd.CommandPath())
	if errors.As(err, new(failure)) && !errors.As(err, new(*UsageError)) {
		code, hint = ExitFailure, ""
	}
	root.PrintErrf("%s: %s%s\n", root.Name(), oneLine(err.Error()), hint)
	return code
}

// failure marks an error that came from a command's own code.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func prepare(cmd *cobra.Command) {
	if cmd.HasSubCommands() && !cmd.Runnable() {
		// Left alone, cobra answers a misspelt subcommand with help and exit code 0.
		cmd.Args = knownSubcommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	// Args is the first hook that runs after flags are parsed.
	checkArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := BindEnv(cmd.Flags()); err != nil || checkArgs == nil {
			return err
		}
		return checkArgs(cmd, args)
	}
	for _, hook := range []*func(*cobra.Command, []string) error{
		&cmd.PersistentPreRunE, &cmd.PreRunE, &cmd.RunE, &cmd.PostRunE, &cmd.PersistentPostRunE,
	} {
		if run := *hook; run != nil {
			*hook = func(cmd *cobra.Command, args []string) error {
				if err := run(cmd, args); err != nil {
					return failure{err}
				}
				return nil
			}
		}
	}
	for _, child := range cmd.Commands() {
		prepare(child)
	}
}

func knownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q: did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

func oneLine(message string) string {
	lines := strings.FieldsFunc(message, func(r rune) bool { return r == '\n' || r == '\r' })
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return Printable(strings.Join(lines, "; "))
}
