package client

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

var quotaNames = []string{"producer_byte_rate", "consumer_byte_rate", "request_percentage", "controller_mutation_rate", "connection_creation_rate"}

func quotaCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "quota", Short: "Limit what users, clients and addresses may use of each agent"}
	cmd.AddCommand(quotaSet(t), quotaList(t), quotaDelete(t))
	return cmd
}

// quotaFlags name an entity.
type quotaFlags struct {
	entity                                  sdk.QuotaEntity
	defaultUser, defaultClientID, defaultIP bool
}

func (f *quotaFlags) addTo(cmd *cobra.Command, required bool) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&f.entity.User, "user", "", "the user's `NAME`; ANONYMOUS where there is no login")
	flags.StringVar(&f.entity.ClientID, "client-id", "", "the client's `ID`")
	flags.StringVar(&f.entity.IP, "ip", "", "the client's `ADDRESS`, for connection_creation_rate")
	flags.BoolVar(&f.defaultUser, "default-user", false, "each user who has no quota of their own")
	flags.BoolVar(&f.defaultClientID, "default-client-id", false, "each client id that has none")
	flags.BoolVar(&f.defaultIP, "default-ip", false, "each address that has none")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return f.choose(cmd, required) }
	return cmd
}

func (f *quotaFlags) choose(cmd *cobra.Command, required bool) error {
	e := &f.entity
	if address, err := netip.ParseAddr(e.IP); err == nil {
		e.IP = address.Unmap().String()
	}
	for _, part := range []struct {
		flag      string
		name      *string
		byDefault bool
	}{{"user", &e.User, f.defaultUser}, {"client-id", &e.ClientID, f.defaultClientID}, {"ip", &e.IP, f.defaultIP}} {
		switch {
		case *part.name == "" && cmd.Flags().Changed(part.flag): // an unset variable must not widen the quota to others
			return cli.Usagef("--%s is empty", part.flag)
		case part.byDefault && *part.name != "":
			return cli.Usagef("give either --%[1]s or --default-%[1]s", part.flag)
		case part.byDefault:
			*part.name = sdk.QuotaDefault
		}
	}
	if client := e.User != "" || e.ClientID != ""; client && e.IP != "" || required && !client && e.IP == "" {
		return cli.Usagef("give --user, --client-id or both, or else --ip; --default-user and the like stand for all that have no quota of their own")
	}
	return nil
}

func checkQuotaName(name string) error {
	if !slices.Contains(quotaNames, name) {
		return fmt.Errorf("%q is no quota: choose from %s", name, strings.Join(quotaNames, ", "))
	}
	return nil
}

// parseLimit reads NAME=VALUE. A rate of bytes may end in a binary unit.
func parseLimit(arg string) (name string, value float64, err error) {
	name, text, _ := strings.Cut(arg, "=")
	if err := checkQuotaName(name); err != nil {
		return "", 0, err
	}
	scale, bytes := 1.0, strings.HasSuffix(name, "_byte_rate")
	for unit, size := range map[string]float64{"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30} {
		if digits, ok := strings.CutSuffix(text, unit); ok && bytes {
			text, scale = digits, size
			break
		}
	}
	if value, err = strconv.ParseFloat(text, 64); err != nil || !(value > 0) || math.IsInf(value, 0) {
		return "", 0, fmt.Errorf("write %s=NUMBER, above 0; a rate of bytes may end in KiB, MiB or GiB", name)
	}
	if bytes {
		value = math.Ceil(value * scale)
	}
	return name, value, nil
}

func quotaSet(t *target) *cobra.Command {
	var f quotaFlags
	limits := map[string]float64{}
	return f.addTo(&cobra.Command{
		Use: "set NAME=VALUE...", Short: "Set quotas, which each agent enforces by itself",
		Long: "Set quotas. Each agent enforces them by itself, so a client that uses three agents gets three times as much.\n" +
			"The names are " + strings.Join(quotaNames, ", ") + ".",
		Example: "  millrace quota set --default-user producer_byte_rate=10MiB consumer_byte_rate=20MiB\n" +
			"  millrace quota set --user billing --client-id backfill request_percentage=25\n" +
			"  millrace quota set --default-ip connection_creation_rate=50",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("give a quota, such as producer_byte_rate=10MiB")
			}
			for _, arg := range args {
				name, value, err := parseLimit(arg)
				if err != nil {
					return err
				}
				limits[name] = value
			}
			return nil
		},
		RunE: t.run(func(c call) error {
			if err := c.admin.SetQuota(c.ctx, sdk.Quota{QuotaEntity: f.entity, Limits: limits}); err != nil {
				return err
			}
			return c.say("Set %s. Each agent counts by itself.", count(len(limits), "quota"))
		}),
	}, true)
}

func quotaList(t *target) *cobra.Command {
	var f quotaFlags
	return withJSON(f.addTo(&cobra.Command{
		Use: "list", Short: "List the quotas", Args: cobra.NoArgs,
		Example: "  millrace quota list\n  millrace quota list --user billing --json",
		RunE: t.run(func(c call) error {
			quotas, err := c.admin.Quotas(c.ctx)
			if err != nil {
				return err
			}
			differs := func(wanted, have string) bool { return wanted != "" && wanted != have }
			quotas = slices.DeleteFunc(quotas, func(q sdk.Quota) bool {
				return differs(f.entity.User, q.User) || differs(f.entity.ClientID, q.ClientID) || differs(f.entity.IP, q.IP)
			})
			rows := table{{"USER", "CLIENT-ID", "IP", "QUOTA", "PER-AGENT"}}
			for _, q := range quotas {
				for _, name := range slices.Sorted(maps.Keys(q.Limits)) {
					rows.add(q.User, q.ClientID, q.IP, name, strconv.FormatFloat(q.Limits[name], 'f', -1, 64))
				}
			}
			return c.show(quotas, rows)
		}),
	}, false))
}

func quotaDelete(t *target) *cobra.Command {
	var f quotaFlags
	return withYes(f.addTo(&cobra.Command{
		Use: "delete [NAME...]", Short: "Delete the named quotas of one user, client id or address, or all of them",
		Example: "  millrace quota delete --user billing producer_byte_rate\n  millrace quota delete --default-ip",
		Args: func(_ *cobra.Command, args []string) error {
			for _, name := range args {
				if err := checkQuotaName(name); err != nil {
					return err
				}
			}
			return nil
		},
		RunE: t.run(func(c call) error {
			quotas, err := c.admin.Quotas(c.ctx)
			if err != nil {
				return err
			}
			var names []string
			if at := slices.IndexFunc(quotas, func(q sdk.Quota) bool { return q.QuotaEntity == f.entity }); at >= 0 {
				names = slices.DeleteFunc(slices.Sorted(maps.Keys(quotas[at].Limits)), func(name string) bool { return len(c.args) > 0 && !slices.Contains(c.args, name) })
			}
			if len(names) == 0 {
				return errors.New("no such quota is set: see `millrace quota list`")
			}
			if err := c.confirm("Delete %s?", strings.Join(names, ", ")); err != nil {
				return err
			}
			if err := c.admin.DeleteQuota(c.ctx, f.entity, names...); err != nil {
				return err
			}
			return c.say("Deleted %s.", count(len(names), "quota"))
		}),
	}, true))
}
