package client

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

// aclOperations lists what can be done to each kind of resource.
var aclOperations = map[string][]string{
	"topic":            {"read", "write", "create", "delete", "alter", "describe", "describe_configs", "alter_configs", "all"},
	"group":            {"read", "delete", "describe", "describe_configs", "alter_configs", "all"},
	"transactional_id": {"write", "describe", "all"},
	"cluster":          {"create", "alter", "describe", "describe_configs", "alter_configs", "idempotent_write", "cluster_action", "all"},
}

// What --producer and --consumer stand for, as in kafka-acls.
var (
	producerOperations = map[string][]string{"topic": {"write", "describe", "create"}, "transactional_id": {"write", "describe"}}
	consumerOperations = map[string][]string{"topic": {"read", "describe"}, "group": {"read"}}
)

// aclFlags select ACLs, alike for creating, listing and deleting.
type aclFlags struct {
	user, host                                  string
	topics, groups, transactionalIDs            []string
	operations                                  []string
	cluster, prefixed, deny, producer, consumer bool

	selected []sdk.ACL
}

func aclCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "acl", Short: "Manage who may do what"}
	cmd.AddCommand(aclCreate(t), aclList(t), aclDelete(t))
	return cmd
}

func (f *aclFlags) addTo(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&f.user, "user", "", "the user's `NAME`, a certificate's subject, or * for everyone")
	flags.StringVar(&f.host, "host", "", "the client's `IP` address (default: any)")
	flags.StringArrayVar(&f.topics, "topic", nil, "a topic's `NAME`, or *; repeat for more")
	flags.StringArrayVar(&f.groups, "group", nil, "a group's `NAME`, or *; repeat for more")
	flags.StringArrayVar(&f.transactionalIDs, "transactional-id", nil, "a transactional `ID`, or *; repeat for more")
	flags.BoolVar(&f.cluster, "cluster", false, "the cluster itself")
	flags.BoolVar(&f.prefixed, "prefixed", false, "the names are prefixes")
	flags.StringSliceVar(&f.operations, "operation", nil, "`OP`s such as read, write, describe or all")
	flags.BoolVar(&f.producer, "producer", false, "write, describe and create on the topics; write and describe on the transactional ids")
	flags.BoolVar(&f.consumer, "consumer", false, "read and describe on the topics; read on the groups")
	flags.BoolVar(&f.deny, "deny", false, "deny instead of allow; a denial wins")
	cmd.Args = cobra.NoArgs
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return f.choose(cmd.Name()) }
	return withJSON(cmd)
}

func (f *aclFlags) resources() (resources []sdk.ACL) {
	for _, kind := range []struct {
		name  string
		names []string
	}{{"topic", f.topics}, {"group", f.groups}, {"transactional_id", f.transactionalIDs}} {
		for _, name := range kind.names {
			resources = append(resources, sdk.ACL{Resource: kind.name, Name: name})
		}
	}
	if f.cluster {
		resources = append(resources, sdk.ACL{Resource: "cluster", Name: "kafka-cluster"})
	}
	return resources
}

func (f *aclFlags) check(verb string, resources []sdk.ACL, hasOperations bool) error {
	switch {
	case slices.ContainsFunc(resources, func(acl sdk.ACL) bool { return acl.Name == "" }):
		return cli.Usagef("a resource's name is empty")
	case (f.producer || f.consumer) && len(f.topics) == 0:
		return cli.Usagef("--producer and --consumer need --topic")
	case f.consumer && len(f.groups) == 0:
		return cli.Usagef("--consumer needs --group")
	case f.cluster && f.prefixed:
		return cli.Usagef("--prefixed does not apply to --cluster")
	case verb == "create" && (f.user == "" || len(resources) == 0 || !hasOperations):
		return cli.Usagef("give --user, a resource such as --topic, and --operation, --producer or --consumer")
	case verb == "delete" && f.user == "" && len(resources) == 0:
		return cli.Usagef("give --user or a resource such as --topic")
	}
	return nil
}

// choose turns the flags into ACLs, or into filters where they leave something open.
func (f *aclFlags) choose(verb string) error {
	resources, hasOperations := f.resources(), len(f.operations) > 0 || f.producer || f.consumer
	if err := f.check(verb, resources, hasOperations); err != nil {
		return err
	}
	common := sdk.ACL{Host: f.host}
	if f.user != "" {
		common.Principal = "User:" + strings.TrimPrefix(f.user, "User:")
	}
	// With the flags that created some ACLs, delete must take those and no others, such as a denial.
	if verb != "list" && hasOperations && len(resources) > 0 {
		common.Host, common.Pattern, common.Permission = cmp.Or(f.host, "*"), "literal", "allow"
	}
	if f.prefixed {
		common.Pattern = "prefixed"
	}
	if f.deny {
		common.Permission = "deny"
	}
	if len(resources) == 0 {
		resources = []sdk.ACL{{}}
	}
	for _, resource := range resources {
		operations := []string{""}
		if hasOperations {
			var err error
			if operations, err = f.operationsOn(resource.Resource); err != nil {
				return err
			}
		}
		for _, operation := range operations {
			acl := common
			acl.Resource, acl.Name, acl.Operation = resource.Resource, resource.Name, operation
			f.selected = append(f.selected, acl)
		}
	}
	return nil
}

func (f *aclFlags) operationsOn(resource string) (operations []string, err error) {
	for _, given := range f.operations {
		operation := strings.ReplaceAll(strings.ToLower(given), "-", "_")
		if valid, known := aclOperations[resource]; known && !slices.Contains(valid, operation) {
			return nil, cli.Usagef("%q is not an operation on a %s: choose from %s", given, resource, strings.Join(valid, ", "))
		}
		operations = append(operations, operation)
	}
	if f.producer {
		operations = append(operations, producerOperations[resource]...)
	}
	if f.consumer {
		operations = append(operations, consumerOperations[resource]...)
	}
	if len(operations) == 0 {
		return nil, cli.Usagef("nothing is given for the %s: add --operation", resource)
	}
	slices.Sort(operations)
	return slices.Compact(operations), nil
}

func (f *aclFlags) matching(c call) ([]sdk.ACL, error) {
	all, seen := []sdk.ACL{}, map[sdk.ACL]bool{}
	for _, filter := range f.selected {
		acls, err := c.admin.ACLs(c.ctx, filter)
		if err != nil {
			return nil, err
		}
		for _, acl := range acls {
			if !seen[acl] {
				all, seen[acl] = append(all, acl), true
			}
		}
	}
	return all, nil
}

func showACLs(c call, acls []sdk.ACL) error {
	rows := table{{"PRINCIPAL", "HOST", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN"}}
	for _, a := range acls {
		rows.add(a.Principal, a.Host, a.Permission, a.Operation, a.Resource, a.Name, a.Pattern)
	}
	return c.show(acls, rows)
}

func aclCreate(t *target) *cobra.Command {
	var flags aclFlags
	return flags.addTo(&cobra.Command{
		Use: "create", Short: "Allow or deny operations",
		Example: `  millrace acl create --user billing --producer --topic invoices
  millrace acl create --user billing --consumer --topic orders --group billing
  millrace acl create --user ada --operation all --topic test- --prefixed`,
		RunE: t.run(func(c call) error {
			if err := c.admin.CreateACLs(c.ctx, flags.selected...); err != nil {
				return err
			}
			return showACLs(c, flags.selected)
		}),
	})
}

func aclList(t *target) *cobra.Command {
	var flags aclFlags
	return flags.addTo(&cobra.Command{
		Use: "list", Short: "List the ACLs, or those that match the flags",
		Example: "  millrace acl list --user billing",
		RunE: t.run(func(c call) error {
			acls, err := flags.matching(c)
			if err != nil {
				return err
			}
			return showACLs(c, acls)
		}),
	})
}

func aclDelete(t *target) *cobra.Command {
	var flags aclFlags
	return withYes(flags.addTo(&cobra.Command{
		Use: "delete", Short: "Delete the ACLs that match the flags, after showing them",
		Example: "  millrace acl delete --user billing --producer --topic invoices\n  millrace acl delete --user ada",
		RunE: t.run(func(c call) error {
			acls, err := flags.matching(c)
			if err != nil || len(acls) == 0 {
				return cmp.Or(err, errors.New("no ACL matches: see `millrace acl list`"))
			}
			if err := showACLs(c, acls); err != nil {
				return err
			}
			if err := c.confirm("Delete %s?", count(len(acls), "ACL")); err != nil {
				return err
			}
			deleted, err := c.admin.DeleteACLs(c.ctx, acls...)
			if err == nil {
				c.note("Deleted %s.", count(len(deleted), "ACL"))
			}
			return err
		}),
	}))
}
