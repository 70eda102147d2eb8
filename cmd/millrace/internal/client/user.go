package client

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/millrace/millrace/sdk"
)

// maxPasswordBytes catches a file that was given by mistake.
const maxPasswordBytes = 1024

func userCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "user", Short: "Manage the users who log in with a password"}
	cmd.AddCommand(
		userPassword(t, false, &cobra.Command{
			Use: "create NAME", Short: "Create a user, with a password from a prompt, a file or standard input",
			Example: "  millrace user create ada --client-config admin.properties\n  millrace user create billing --password-file /run/secrets/billing",
		}),
		userPassword(t, true, &cobra.Command{
			Use: "password NAME", Short: "Change a user's password",
			Example: "  pass show kafka/ada | millrace user password ada",
		}),
		userList(t), userDelete(t))
	return cmd
}

func userPassword(t *target, existing bool, cmd *cobra.Command) *cobra.Command {
	var file string
	cmd.Args = named("user", 1)
	cmd.Flags().StringVar(&file, "password-file", "", "take the password from the first line of `FILE`")
	cmd.RunE = t.run(func(c call) error {
		name := c.args[0]
		users, err := c.admin.Users(c.ctx)
		if err != nil {
			return err
		}
		if found := slices.ContainsFunc(users, func(user sdk.User) bool { return user.Name == name }); found && !existing {
			return fmt.Errorf("user %s exists: change the password with `millrace user password`", name)
		} else if !found && existing {
			return fmt.Errorf("user %s does not exist: make one with `millrace user create`", name)
		}
		password, err := readPassword(c, file)
		if err != nil {
			return err
		}
		if err := c.admin.SetPassword(c.ctx, name, password); err != nil {
			return err
		}
		if existing {
			return c.say("Changed the password of %s.", name)
		}
		return c.say("Created user %s.", name)
	})
	return cmd
}

func readPassword(c call, path string) (string, error) {
	input := c.in
	if path != "" && path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }() // only read
		input = file
	}
	if terminal, ok := input.(*os.File); ok && isTerminal(terminal) {
		return promptForPassword(c, int(terminal.Fd()))
	}
	return interruptibly(c.ctx, func() (string, error) {
		scanner := scanLines(io.LimitReader(input, 4*maxPasswordBytes))
		scanner.Scan()
		return scanner.Text(), cmp.Or(scanner.Err(), checkPassword(scanner.Text()))
	})
}

func checkPassword(password string) error {
	if password == "" || len(password) > maxPasswordBytes || strings.ContainsRune(password, 0) {
		return fmt.Errorf("the password must be one line of text, of 1 to %d bytes", maxPasswordBytes)
	}
	return nil
}

func promptForPassword(c call, terminal int) (string, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(terminal, state) }() // or Ctrl-C leaves the echo off
	var typed []string
	for _, prompt := range []string{"Password: ", "Again: "} {
		_, _ = fmt.Fprint(c.errs, prompt)
		password, err := interruptibly(c.ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
		c.note("")
		if err != nil {
			return "", err
		}
		typed = append(typed, string(password))
	}
	if typed[0] != typed[1] {
		return "", errors.New("the passwords differ; nothing was changed")
	}
	return typed[0], checkPassword(typed[0])
}

func userList(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "list", Short: "List the users", Args: cobra.NoArgs,
		Example: "  millrace user list",
		RunE: t.run(func(c call) error {
			users, err := c.admin.Users(c.ctx)
			if err != nil {
				return err
			}
			rows := table{{"NAME", "MECHANISMS"}}
			for _, user := range users {
				rows.add(user.Name, strings.Trim(fmt.Sprint(user.Mechanisms), "[]"))
			}
			return c.show(users, rows)
		}),
	})
}

func userDelete(t *target) *cobra.Command {
	return withYes(&cobra.Command{
		Use: "delete NAME", Short: "Delete a user; ACLs that name the user stay", Args: named("user", 1),
		Example: "  millrace user delete ada",
		RunE: t.run(func(c call) error {
			if err := c.confirm("Delete user %s?", c.args[0]); err != nil {
				return err
			}
			if err := c.admin.DeleteUser(c.ctx, c.args[0]); err != nil {
				return err
			}
			return c.say("Deleted user %s.", c.args[0])
		}),
	})
}
