package client

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/schema"
)

func schemaCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "schema", Short: "Manage the schemas in the registry"}
	for _, sub := range []*cobra.Command{schemaList(t), schemaGet(t), schemaRegister(t), schemaCheck(t), schemaDelete(t)} {
		t.addRegistryFlag(sub)
		cmd.AddCommand(sub)
	}
	return cmd
}

// ask is run for a command that needs only the registry.
func (t *target) ask(work func(call, registry) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		r, err := t.registry()
		if err != nil {
			return err
		}
		return explain(work(call{console: newConsole(cmd), ctx: cmd.Context(), args: args}, r))
	}
}

type schemaRow struct {
	Subject string `json:"subject"`
	Version int    `json:"version"`
	ID      int    `json:"id"`
	Type    string `json:"type"`
}

func rowOf(s sr.SubjectSchema) schemaRow {
	return schemaRow{s.Subject, s.Version, s.ID, s.Type.String()}
}

func schemaList(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "list [SUBJECT]", Short: "List the subjects with their latest versions, or one subject's versions", Args: cobra.MaximumNArgs(1),
		Example: "  millrace schema list\n  millrace schema list orders-value",
		RunE: t.ask(func(c call, r registry) (err error) {
			var found []sr.SubjectSchema
			if len(c.args) == 1 {
				found, err = r.Schemas(c.ctx, c.args[0])
			} else {
				found, err = r.latestOfAll(c.ctx)
			}
			if err != nil {
				return err
			}
			listed, rows := []schemaRow{}, table{{"SUBJECT", "VERSION", "ID", "TYPE"}}
			for _, s := range found {
				listed = append(listed, rowOf(s))
				rows.add(s.Subject, s.Version, s.ID, s.Type)
			}
			return c.show(listed, rows)
		}),
	})
}

func schemaGet(t *target) *cobra.Command {
	var version, id int
	cmd := withJSON(&cobra.Command{
		Use: "get [SUBJECT]", Short: "Print a schema, by its subject or its id", Args: cobra.MaximumNArgs(1),
		Example: "  millrace schema get orders-value\n  millrace schema get orders-value --version 2 --json\n  millrace schema get --id 7",
		RunE: t.ask(func(c call, r registry) (err error) {
			found := sr.SubjectSchema{ID: id}
			switch {
			case (id == 0) == (len(c.args) == 0):
				return cli.Usagef("name the subject, or give --id")
			case id != 0:
				found.Schema, err = r.SchemaByID(c.ctx, id)
			default:
				found, err = r.SchemaByVersion(c.ctx, c.args[0], version)
			}
			if err != nil {
				return err
			} else if c.asJSON {
				return c.show(found)
			}
			for line := range strings.Lines(schema.LaidOut(found.Schema.Schema)) {
				err = errors.Join(err, c.say("%s", strings.TrimSuffix(line, "\n")))
			}
			return err
		}),
	})
	addVersionFlag(cmd, &version, "print version `N` (default: the latest)")
	cmd.Flags().IntVar(&id, "id", 0, "print the schema with the id `N`")
	cmd.MarkFlagsMutuallyExclusive("id", "version")
	return cmd
}

func addVersionFlag(cmd *cobra.Command, version *int, usage string) {
	cmd.Flags().IntVar(version, "version", latestVersion, usage)
	cmd.Flags().Lookup("version").DefValue = "0" // or help shows "(default -1)"
}

func schemaRegister(t *target) *cobra.Command {
	var file schemaFile
	return file.addFlags(&cobra.Command{
		Use: "register SUBJECT FILE", Short: "Add a schema to a subject, if it is compatible",
		Example: "  millrace schema register orders-value order.avsc\n  millrace schema register orders-value order.proto --reference money.proto=money:1",
		RunE: t.ask(func(c call, r registry) error {
			given, err := file.read(&c)
			if err != nil {
				return err
			}
			if _, err := r.RegisterSchema(c.ctx, c.args[0], given, -1, -1); err != nil {
				return err
			}
			found, err := r.LookupSchema(c.ctx, c.args[0], given)
			if err != nil {
				return err
			} else if c.asJSON {
				return c.show(rowOf(found))
			}
			return c.say("The %s schema is version %d of %s, with id %d.", found.Type, found.Version, found.Subject, found.ID)
		}),
	})
}

func schemaCheck(t *target) *cobra.Command {
	const allThatCount = -2
	var file schemaFile
	return file.addFlags(&cobra.Command{
		Use: "check SUBJECT FILE", Short: "Say whether a schema could be added to a subject; exit with 1 if not",
		Example: "  millrace schema check orders-value order.avsc",
		RunE: t.ask(func(c call, r registry) error {
			given, err := file.read(&c)
			if err != nil {
				return err
			}
			verdict, err := r.CheckCompatibility(c.ctx, c.args[0], allThatCount, given)
			switch {
			case err != nil:
				return err
			case c.asJSON:
				err = c.show(verdict)
			case verdict.Is:
				return c.say("The schema is compatible with %s.", c.args[0])
			default:
				for _, reason := range verdict.Messages {
					err = errors.Join(err, c.say("%s", reason))
				}
			}
			if !verdict.Is {
				return fmt.Errorf("the schema is not compatible with %s", c.args[0])
			}
			return err
		}),
	})
}

func schemaDelete(t *target) *cobra.Command {
	var version int
	var permanent bool
	cmd := withYes(&cobra.Command{
		Use: "delete SUBJECT", Short: "Delete a subject or one version; records that carry its id stay readable", Args: named("subject", 1),
		Example: "  millrace schema delete orders-value --version 3\n  millrace schema delete orders-value --permanent",
	})
	cmd.RunE = t.ask(func(c call, r registry) error {
		what, remove := "subject "+c.args[0], func(how sr.DeleteHow) error {
			_, err := r.DeleteSubject(c.ctx, c.args[0], how)
			return err
		}
		if cmd.Flags().Changed("version") {
			if version < 1 {
				return cli.Usagef("--version must be at least 1")
			}
			what, remove = fmt.Sprintf("version %d of %s", version, c.args[0]), func(how sr.DeleteHow) error { return r.DeleteSchema(c.ctx, c.args[0], version, how) }
		}
		question := "Delete %s?"
		if permanent {
			question = "Delete %s for good, so that records which carry its ids may no longer decode?"
		}
		if err := c.confirm(question, what); err != nil {
			return err
		}
		err := remove(sr.SoftDelete)
		answer, _ := errors.AsType[*sr.ResponseError](err)
		if permanent && (err == nil || answer != nil && (answer.SchemaError() == sr.ErrSubjectSoftDeleted || answer.SchemaError() == sr.ErrSchemaVersionSoftDeleted)) {
			err = remove(sr.HardDelete)
		}
		if err != nil {
			return err
		}
		return c.say("Deleted %s.", what)
	})
	addVersionFlag(cmd, &version, "delete only version `N`")
	cmd.Flags().BoolVar(&permanent, "permanent", false, "also stop serving its schemas by id; the ids are never given to others")
	return cmd
}
