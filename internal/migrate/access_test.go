package migrate

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

const password = "a long enough password"

func (s *site) logIn(user string) {
	s.login, s.as = []sdk.Option{sdk.SASL(sdk.ScramSHA256, user, password)}, []kgo.Opt{kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())}
}

func secured(s *site) {
	s.config.Security.SASL, s.config.Security.Superusers, s.config.Security.SuperuserPassword = true, []string{"root"}, password
	s.logIn("root")
}

func (s *site) sdk() *sdk.Admin {
	admin, err := sdk.NewAdmin(s.options()...)
	rig.Must(s, err)
	s.Cleanup(admin.Close)
	return admin
}

func (s *site) addUser(name string) {
	_, err := s.admin.AlterUserSCRAMs(s.Context(), nil, []kadm.UpsertSCRAM{{User: name, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	rig.Must(s, err)
}

func allow(user, operation, topic string) sdk.ACL {
	return sdk.ACL{Principal: "User:" + user, Host: "*", Resource: "topic", Name: topic, Pattern: "literal", Operation: operation, Permission: "allow"}
}

func TestACLsFollowTheSourceAndUsersAreListed(t *testing.T) {
	m := newMove(t, secured)
	m.from.create("orders", 1)
	m.from.addUser("ada")
	from, to, own := m.from.sdk(), m.to.sdk(), allow("bob", "read", "orders")
	rig.Must(t, errors.Join(to.CreateACLs(t.Context(), own), from.CreateACLs(t.Context(), allow("ada", "read", "orders"), allow("ada", "read", "unchosen"))))
	m.config.Topics = regexp.MustCompile("^orders$")
	plan, err := m.connect().Plan(t.Context())
	rig.Must(t, err)
	rig.Same(t, "1 [ada]", fmt.Sprint(plan.ACLs, plan.Users))

	await := func(want ...sdk.ACL) {
		rig.Eventually(t, "the ACLs", func() error {
			got, err := to.ACLs(t.Context(), sdk.ACL{})
			return errors.Join(err, rig.Differs(want, got))
		})
	}
	m.follow()
	await(allow("ada", "read", "orders"), own)
	_, err = from.DeleteACLs(t.Context(), allow("ada", "read", "orders"))
	rig.Must(t, errors.Join(err, from.CreateACLs(t.Context(), allow("ada", "write", "orders"))))
	await(allow("ada", "write", "orders"), own)

	// A cluster that lets anyone in is not opened by mistake.
	m = &move{T: t, from: m.from, to: newSite(t)}
	outcome := m.finish()
	rig.Same(t, 0, len(outcome.Opened))
	rig.Must(t, has(fmt.Sprint(outcome.Failures), "anyone may do anything"))
	m.config.Without = []string{ACLs}
	rig.Same(t, []string{"orders"}, m.finish().Opened)
}

func TestQuotasFollowTheSource(t *testing.T) {
	m := newMove(t)
	entity := kadm.ClientQuotaEntity{{Type: "user", Name: new("ada")}, {Type: "client-id"}}
	alter := func(op kadm.AlterClientQuotaOp) {
		altered, err := kadm.FirstE(m.from.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}}}))
		rig.Must(t, errors.Join(err, altered.Err))
	}
	migration := m.connect()
	for _, op := range []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1000}, {Key: "producer_byte_rate", Value: 2000}, {Key: "producer_byte_rate", Remove: true}} {
		alter(op)
		rig.Must(t, migration.followQuotas(t.Context()))
		want, _ := m.from.admin.DescribeClientQuotas(t.Context(), false, nil)
		got, err := m.to.admin.DescribeClientQuotas(t.Context(), false, nil)
		rig.Must(t, errors.Join(err, rig.Differs(want, got), rig.Differs(op.Remove, len(got) == 0)))
	}
}

func TestOnlyOneWhoMayAlterATopicFillsItsCopy(t *testing.T) {
	t.Parallel()
	s := newSite(t, secured)
	root := s.sdk()
	s.addUser("ada")
	noAlter := allow("ada", "alter", "*")
	noAlter.Permission = "deny"
	rig.Must(t, root.CreateACLs(t.Context(), allow("ada", "all", "*"), noAlter, sdk.ACL{Principal: "User:ada", Resource: "group", Name: "*", Operation: "all"}))
	rig.Must(t, s.beginTable())
	s.logIn("ada")
	s.client = s.connect()
	m, err := Connect(t.Context(), Config{Here: s.options()})
	rig.Must(t, err)
	defer m.Close()
	sides, err := m.here.topics(t.Context(), m.selects)
	rig.Must(t, err)
	table, troubles := &topic{name: "table", id: tableID, here: sides["table"]}, map[string]error{}
	readers := group{ListedGroup: kadm.ListedGroup{Group: "readers"}, source: kadm.OffsetResponses{"table": {0: {}}}}
	tryAll := func() []error {
		errs := []error{s.put(sparse(t, 0, 0)), m.followStarts(t.Context(), table.name, map[int32]int64{0: 1}), m.followGroup(t.Context(), readers, byName([]*topic{table}), false)}
		clear(troubles)
		m.open(t.Context(), []string{"table"}, troubles)
		return append(errs, troubles["table"])
	}
	for i, err := range append(tryAll(), s.beginTable()) {
		if !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("request %d gave %v", i, err)
		}
	}
	_, err = root.DeleteACLs(t.Context(), noAlter)
	rig.Must(t, errors.Join(append(tryAll(), err)...))
}
