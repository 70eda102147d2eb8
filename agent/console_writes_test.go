package agent_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/test/rig"
)

func withWrites(c *agent.Config) { c.ConsoleWrites = true }

func TestTheConsoleChangesNothingUnlessToldToAndAskedByItsOwnPage(t *testing.T) {
	f := newFleet(t)
	f.start().browser().expect(`/api/create {"name":"t"}`, 403, "--console-writes")
	b := f.start(withWrites).browser()
	for _, header := range []http.Header{
		{"Content-Type": {"text/plain"}},
		{"Content-Type": {"application/json"}, "Sec-Fetch-Site": {"same-site"}},
		{"Content-Type": {"application/json"}, "Origin": {"http://elsewhere.example"}},
	} {
		request, err := http.NewRequest("POST", "http://"+b.HTTPAddr()+"/api/create", strings.NewReader(`{"name":"t"}`))
		rig.Must(t, err)
		request.Header = header
		response, err := b.web.Do(request)
		rig.Must(t, err)
		rig.Must(t, response.Body.Close())
		b.expect("/api/topics", 200, `"total":0`)
	}
	b.expect(`/api/create {"name":"no good"}`, 400, "ASCII letters")
	b.expect(`/api/create {"name":"t","settings":[{"name":"retention.ms","value":"soon"}]}`, 400, "retention.ms")
	b.expect(`/api/create {"name":"t"}`, 200)
}

func TestChangesAndRestoresObeyACLs(t *testing.T) {
	f := newFleet(t)
	n, root := f.start(withSASL, withWrites), as("root", rootPassword)
	f.start(withSASL) // so that some groups and partitions are another agent's
	n.addUser("ada")
	for _, name := range []string{"payroll", "gone"} {
		n.createTopic(name, 1, root)
		rig.Must(t, n.client(root).ProduceSync(t.Context(), &kgo.Record{Topic: name, Value: []byte("secret")}).FirstErr())
	}
	n.commit("billing", "payroll", 0, root)
	_, err := n.root().DeleteTopic(t.Context(), "gone")
	rig.Must(t, err)
	allow := func(op kadm.ACLOperation, names ...string) {
		n.addACLs(kadm.NewACLs().Allow("User:ada").ResourcePatternType(kadm.ACLPatternLiteral).Topics(names...).Groups(names...).Operations(op))
	}
	b := n.browser()
	b.user, b.password = "ada", userPassword
	b.expect("/api/deleted", 200, "!gone")
	allow(kadm.OpDescribe, "payroll", "gone", "billing")
	_, listed := b.ask("/api/deleted")
	restoreAs := func(name string) string {
		return fmt.Sprintf(`/api/create {"name":%q,%s}`, name, regexp.MustCompile(`"id":"\w+"`).FindString(listed))
	}
	reset := `/api/reset {"name":"billing","moves":[{"topic":"payroll","to":1}]}`
	for _, change := range []string{`/api/create {"name":"mine"}`, `/api/alter {"name":"payroll"}`, `/api/send {"name":"payroll","value":"v"}`, reset, restoreAs("gone")} {
		b.expect(change, 403)
	}
	n.awaitAudit("user=ada", "client_id=millrace-console", "name=billing", "outcome=denied")
	allow(kadm.OpAll, "mine")
	allow(kadm.OpDelete, "gone")
	b.expect(restoreAs("mine"), 403, "READ on the old one")
	allow(kadm.OpRead, "gone", "billing", "payroll")
	b.expect(restoreAs("mine"), 200)
	b.expect("/api/records?name=mine", 200, "secret")
	n.awaitAudit("user=ada", `name=mine detail="restore the deleted topic gone" outcome=done`)
	b.expect(reset, 200)
	b.expect(reset, 409, "moved since the preview")

	// To read what was deleted takes more than READ.
	w, fetch := n.dial(), kmsg.NewPtrFetchRequest()
	w.logIn("ada", userPassword)
	fetch.Version, fetch.UnknownTags = 12, tagged.Undo.Mark(nil)
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "payroll", Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	rig.Same(t, kerr.TopicAuthorizationFailed.Code, w.call(fetch).(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode)
}

func TestALoginHoldsAndEndsOnEveryAgent(t *testing.T) {
	f := newFleet(t)
	here, there := f.start(withSASL).browser(), f.start(withSASL).browser()
	here.addUser("ada")
	logIn := func() {
		here.expect(fmt.Sprintf(`/api/login {"user":"ada","password":%q}`, userPassword), 200)
		site := &url.URL{Scheme: "http", Host: here.HTTPAddr()}
		there.web.Jar.SetCookies(site, here.web.Jar.Cookies(site)) // a copy, which no log-out clears
		there.expect("/api/whoami", 200, "ada")
	}
	logIn()
	here.expect("/api/logout ", 200)
	there.expect("/api/whoami", 401)
	there.node, here.node = here.node, there.node
	there.expect("/api/whoami", 401)

	logIn()
	_, err := here.root().AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "ada", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "another"}})
	rig.Must(t, err)
	here.expect("/api/whoami", 401)
	there.expect("/api/whoami", 401)
}
