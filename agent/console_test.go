package agent_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// browser keeps cookies, and may ask under another host name.
type browser struct {
	*node
	web  http.Client
	host string
	// user and password are for Basic authentication.
	user, password string
	// token is a bearer token, and method takes the place of POST.
	token, method string
}

func (n *node) browser() *browser {
	jar, _ := cookiejar.New(nil)
	return &browser{node: n, web: http.Client{Jar: jar}}
}

// ask sends a request for a path, by POST if it has a body after a space.
func (b *browser) ask(target string) (status int, text string) {
	b.Helper()
	path, body, posts := strings.Cut(target, " ")
	request, err := http.NewRequest(map[bool]string{false: "GET", true: cmp.Or(b.method, "POST")}[posts], "http://"+b.HTTPAddr()+path, strings.NewReader(body))
	rig.Must(b, err)
	if request.Host = b.host; b.user != "" {
		request.SetBasicAuth(b.user, b.password)
	} else if b.token != "" {
		request.Header.Set("Authorization", "Bearer "+b.token)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := b.web.Do(request)
	rig.Must(b, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	rig.Must(b, err)
	return response.StatusCode, string(answer)
}

// expect checks the answer to ask. Words that start with "!" must be absent.
func (b *browser) expect(target string, status int, words ...string) {
	b.Helper()
	got, text := b.ask(target)
	for _, word := range append(words, "") {
		if absent, negated := strings.CutPrefix(word, "!"); got != status || strings.Contains(text, absent) == negated {
			b.Fatalf("%s gave %d, where %d with %q was due: %.600s", target, got, status, words, text)
		}
	}
}

func TestAnOpenConsoleAnswersOnlyToItsOwnNames(t *testing.T) {
	b := newFleet(t).start(func(c *agent.Config) { c.HTTPHosts = []string{"console.example"} }).browser()
	for host, status := range map[string]int{"localhost:1": 200, "[::1]:8080": 200, "Console.Example": 200, "elsewhere.example": 421} {
		b.host = host
		b.expect("/", status)
		b.expect("/api/topics", status)
		b.expect("/healthz", 200)
	}
	b.host = ""
	b.expect("/debug/pprof/", 404)
}

func TestTheConsoleAsksForALoginAndObeysACLs(t *testing.T) {
	n := newFleet(t).start(withSASL, func(c *agent.Config) { c.Pprof = true })
	root := as("root", rootPassword)
	for _, name := range []string{"readable", "listed", "hidden"} {
		n.createTopic(name, 1, root)
		client := n.client(root, kgo.TransactionalID(name))
		rig.Must(t, n.client(root).ProduceSync(rig.Patiently(n), &kgo.Record{Topic: name, Value: []byte("first")}).FirstErr())
		rig.Must(t, errors.Join(client.BeginTransaction(), client.ProduceSync(rig.Patiently(n), &kgo.Record{Topic: name, Value: []byte("pending")}).FirstErr()))
		n.commit(name, name, 0, root)
	}
	n.commit("readable", "hidden", 0, root)
	n.addUser("ada")
	literal := func() *kadm.ACLBuilder {
		return kadm.NewACLs().Allow("User:ada").ResourcePatternType(kadm.ACLPatternLiteral)
	}
	n.addACLs(literal().Topics("readable").Groups("readable").Operations(kadm.OpRead))
	n.addACLs(literal().Topics("listed").TransactionalIDs("listed").Operations(kadm.OpDescribe))

	b := n.browser()
	for _, path := range []string{"whoami", "health", "overview", "topics", "deleted", "topic", "records", "record", "groups", "group", "transactions"} {
		b.expect("/api/"+path+"?name=readable", 401, "!readable")
	}
	b.expect(`/api/login {"user":"ada","password":"guess"}`, 401, "invalid user name or password")
	b.expect(fmt.Sprintf(`/api/login {"user":"ada","password":%q}`, userPassword), 200)
	b.expect("/api/overview", 200, `"figures":null`)
	b.expect("/api/health", 200, "Nothing that you may see is wrong")
	b.expect("/api/record?name=listed&partition=0&offset=0", 403)
	b.expect("/api/topics", 200, "readable", "listed", "!hidden")
	b.expect("/api/topic?name=listed", 200, `"settings":null`)
	b.expect("/api/topic?name=hidden", 404)
	b.expect("/api/records?name=readable", 200, "first", "!pending")
	b.expect("/api/records?name=listed", 403)
	b.expect("/api/groups", 200, "readable", "!listed")
	b.expect("/api/group?name=readable", 200, `"lag":2`, "!hidden")
	b.expect("/api/group?name=hidden", 404)
	b.expect("/api/transactions", 200, "listed", "!readable", "!hidden")
	b.expect("/debug/pprof/", 403)

	altered, err := n.root().AlterUserSCRAMs(rig.Patiently(n), []kadm.DeleteSCRAM{{User: "ada", Mechanism: kadm.ScramSha256}}, nil)
	rig.Must(t, errors.Join(err, altered.Error()))
	b.expect("/api/topics", 401)
	b.expect(fmt.Sprintf(`/api/login {"user":"root","password":%q}`, rootPassword), 200)
	b.expect("/debug/pprof/", 200)
	b.expect("/api/logout ", 200)
	b.expect("/api/topics", 401)
}

func TestTheConsolePagesThroughTenThousandTopics(t *testing.T) {
	b := newFleet(t).start().browser()
	request := &kmsg.CreateTopicsRequest{}
	for i := range 10_000 {
		request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{Topic: fmt.Sprintf("t%05d", i), NumPartitions: 1, ReplicationFactor: 1})
	}
	b.dial().call(request)
	b.expect("/api/topics", 200, `"total":10000`, "t00049", "!t00050")
	b.expect("/api/topics?from=99999", 200, `"from":9950`, "t09999")
	b.expect("/api/topics?search=T0123", 200, `"total":10,`, "t01239")
}

func TestTheConsoleShowsOtherAgentsLoad(t *testing.T) {
	f := newFleet(t)
	busy, idle := f.start(), f.start()
	busy.createTopic("orders", 1)
	rig.Eventually(t, "the other agent's load", func() error {
		_, err := busy.dial().produce("orders", record.Anonymous, "v")
		rig.Must(t, err)
		if _, text := idle.get("/api/overview"); strings.Count(text, `"in":`) == strings.Count(text, `"in":0,`) {
			return errors.New(text)
		}
		return nil
	})
}

func TestEveryRouteTimesOutABodyThatNeverComes(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.Pprof = true })
	waiting := map[string]*wire{}
	for _, route := range []string{"GET /healthz", "GET /readyz", "GET /metrics", "GET /", "GET /api/topics", "GET /debug/pprof/", "POST /api/login", "POST /api/logout", "PUT /nowhere"} {
		for _, body := range []string{"Content-Length: 100", "Transfer-Encoding: chunked"} {
			w := dial(t, n.HTTPAddr(), nil)
			_, err := fmt.Fprintf(w, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n%s\r\n\r\n", route, body)
			rig.Must(t, errors.Join(err, w.SetReadDeadline(time.Now().Add(rig.Patience/2))))
			waiting[route+" with "+body] = w
		}
	}
	for name, w := range waiting {
		if _, err := io.ReadAll(w); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s still waits", name)
		}
	}
}
