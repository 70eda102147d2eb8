package client

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

func TestUsersAndACLs(t *testing.T) {
	s := newShell(t)
	cfg := agent.DevConfig(t.TempDir())
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, ""
	cfg.Security = agent.SecurityConfig{SASL: true, Superusers: []string{"root"}, SuperuserPassword: "root's"}
	secured, err := agent.Start(s.ctx, cfg)
	rig.Same(t, nil, err)
	defer func() { rig.Same(t, nil, secured.Close()) }()
	as := func(user, password string) string {
		return " --brokers " + secured.Addr() + " --client-config " + s.file(fmt.Sprintf(`security.protocol=SASL_PLAINTEXT
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
  username=%q password=%q;`, user, password))
	}
	root, ada := as("root", "root's"), as("ada", "first")

	s.fails(1, "topic list --brokers "+secured.Addr(), "--client-config")
	s.typing("first\n").prints("user create ada"+root, "Created user ada.")
	s.typing("other\n").fails(1, "user create ada"+root, "exists")
	s.typing("other\n").fails(1, "user password bob"+root, "does not exist")
	contains(t, squeeze(s.ok("user list"+root)), "ada SCRAM-SHA-256 SCRAM-SHA-512")
	s.fails(1, "user list"+ada, "AUTHORIZATION")

	s.ok("topic create orders" + root)
	s.typing("a\n").fails(1, "produce orders"+ada, "AUTHORIZATION", "0 records already sent\n")
	s.ok("acl create --user ada --producer --topic ord --prefixed" + root)
	s.typing("a\n").ok("produce orders" + ada)
	s.fails(1, "consume orders --until-end"+ada, "AUTHORIZATION")
	s.ok("acl create --user ada --consumer --topic orders --group g" + root)
	s.prints("consume orders --until-end --group g"+ada, "a")
	contains(t, s.ok("status"+ada), secured.Addr())

	s.ok("acl create --user ada --deny --operation read --topic orders" + root)
	s.fails(1, "consume orders --until-end"+ada, "AUTHORIZATION")
	s.onTerminal().typing("n\n").fails(1, "acl delete --user ada"+root, "Delete 7 ACLs?")
	s.ok("acl delete --user ada --consumer --topic orders --group g" + root)
	s.prints("acl list --topic orders"+root, "PRINCIPAL HOST PERMISSION OPERATION RESOURCE NAME PATTERN", "User:ada * deny read topic orders literal")
	s.ok("acl delete --user ada" + root)
	s.prints("acl list --json"+root, "[]")
	s.fails(1, "acl delete --user ada"+root, "no ACL matches")

	s.ok("user password ada --password-file " + s.file("second\r\n") + root)
	code, _, errs := s.run("topic list" + ada)
	rig.Same(t, true, code == 1 && strings.Contains(errs, "check the login") && !strings.Contains(errs, "first"))
	s.ok("topic list" + as("ada", "second"))
	s.prints("user delete ada"+root, "Deleted user ada.")
	s.fails(1, "topic list"+as("ada", "second"), "check the login")
	s.fails(1, "user delete ada"+root, "does not exist")
}
