package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

// isTerminal is a variable so that tests can stand in for a terminal.
var isTerminal = func(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// console is how a command talks to its user. Results go to out; questions and progress to errs.
type console struct {
	in          io.Reader
	out, errs   io.Writer
	asJSON, yes bool
}

func newConsole(cmd *cobra.Command) console {
	asJSON, _ := cmd.Flags().GetBool("json") // false for a command without the flag
	yes, _ := cmd.Flags().GetBool("yes")
	return console{cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr(), asJSON, yes}
}

func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON instead of tables")
	return cmd
}

func withYes(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask first on a terminal")
	return cmd
}

// say prints one line of results.
func (c console) say(format string, args ...any) error {
	_, err := fmt.Fprintln(c.out, cli.Printable(fmt.Sprintf(format, args...)))
	return err
}

// note prints one line that is not a result.
func (c console) note(format string, args ...any) {
	_, _ = fmt.Fprintln(c.errs, cli.Printable(fmt.Sprintf(format, args...)))
}

// table is rows of cells. The first is usually the heading.
type table [][]any

func (t *table) add(cells ...any) { *t = append(*t, cells) }

// show prints value if JSON was asked for, and otherwise the tables.
func (c console) show(value any, tables ...table) error {
	if c.asJSON {
		return writeJSON(c.out, value, "  ")
	}
	w := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	var text strings.Builder
	for i, t := range tables {
		if i > 0 {
			text.WriteString("\n")
		}
		for _, row := range t {
			cells := make([]string, len(row))
			for j, cell := range row {
				if cells[j] = cli.Printable(fmt.Sprint(cell)); cells[j] == "" {
					cells[j] = "-"
				}
			}
			text.WriteString(strings.Join(cells, "\t") + "\n")
		}
	}
	_, err := io.WriteString(w, text.String())
	return errors.Join(err, w.Flush())
}

// writeJSON also escapes the control characters that JSON allows and terminals act on.
func writeJSON(w io.Writer, value any, indent string) error {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	risky := func(r rune) bool { return r >= 0x7f && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) }
	text := buffer.Bytes()
	if bytes.ContainsFunc(text, risky) {
		text = nil
		for _, r := range buffer.String() {
			if risky(r) {
				text = fmt.Appendf(text, `\u%04x`, r)
			} else {
				text = append(text, string(r)...)
			}
		}
	}
	_, err := w.Write(text)
	return err
}

var errDeclined = errors.New("cancelled; nothing was changed")

// confirm asks a person at a terminal. A script is not asked.
func (c call) confirm(format string, args ...any) error {
	if c.yes || !isTerminal(c.in) {
		return nil
	}
	_, _ = fmt.Fprint(c.errs, cli.Printable(fmt.Sprintf(format, args...)), " [y/N] ")
	answer, _ := interruptibly(c.ctx, func() (string, error) { return bufio.NewReader(c.in).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errDeclined
	}
	return nil
}

// interruptibly stops waiting for a read, which cannot itself be cancelled, when ctx ends.
func interruptibly[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

func count[N int | int32 | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// offsetCell shows Kafka's -1, for no offset, as an empty cell.
func offsetCell(offset int64) any {
	if offset < 0 {
		return ""
	}
	return offset
}
