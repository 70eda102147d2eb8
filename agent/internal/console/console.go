// Package console serves the web console: static pages from the binary, and the JSON that they
// ask for under /api/. That JSON is the console's own business, and is not offered to other programs.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/pprof"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/cost"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/health"
	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/agent/internal/tables"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// pageRows is how many rows of a list one answer holds.
	pageRows = 50
	// maxConcurrentCalls bounds the API's work. Past it the answer is 429.
	maxConcurrentCalls = 32
	// callTimeout bounds one call, from reading it to writing its answer.
	callTimeout = 30 * time.Second
	// maxBodyBytes bounds what a call sends.
	maxBodyBytes = 2 << 20

	// Nothing comes from elsewhere and nothing is inline, so even text that got into a page as markup could not run.
	contentPolicy = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
)

//go:embed static
var embedded embed.FS

// Config is what the console shows, and to whom.
type Config struct {
	Journal     *metadata.Journal
	Slots       *metadata.Slots
	Housekeeper *metadata.Housekeeper
	Reader      *fetch.Reader
	Meter       *cost.Meter
	Guard       *auth.Guard
	Metrics     *metrics.Metrics
	Schemas     *registry.Registry
	Health      *health.Checker
	Lag         *lag.Watcher
	Tables      *tables.Worker
	Quotas      *quota.Limiter
	Broker      Broker
	// Writes lets it change things. OnDisk is set if the bucket is a directory.
	Writes, OnDisk bool
	// Hosts are the names that it answers to without authentication. It always answers to IP addresses.
	Hosts []string
	Pprof bool
}

// Console is an http.Handler.
type Console struct {
	Config
	mux      *http.ServeMux
	history  history
	sessions sessions
	// calls and scans hold a token for each that is under way.
	calls, scans chan struct{}

	ctx    context.Context
	cancel context.CancelFunc
	// running is held for reading by each call, so that Close can wait for them.
	running sync.RWMutex
	sampler sync.WaitGroup
}

// New returns a console that has begun to sample the load.
func New(config Config) *Console {
	c := &Console{Config: config, mux: http.NewServeMux(), calls: make(chan struct{}, maxConcurrentCalls), scans: make(chan struct{}, maxConcurrentScans)}
	c.sessions.journal, c.sessions.local = config.Journal, state.Logins{}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	static, _ := fs.Sub(embedded, "static")
	c.mux.Handle("GET /", http.FileServerFS(static))
	c.mux.HandleFunc("GET /api/login", c.ways)
	c.mux.HandleFunc("POST /api/login", c.logIn)
	c.mux.HandleFunc("POST /api/logout", c.logOut)
	for path, answer := range map[string]func(*call) (any, error){
		"whoami": c.whoami, "health": c.health, "overview": c.overview, "cost": c.cost,
		"topics": c.topics, "deleted": c.deleted, "topic": c.topic, "records": c.records, "record": c.record,
		"groups": c.groups, "group": c.group, "transactions": c.transactions, "subjects": c.subjects, "subject": c.subject, "tables": c.tables, "table": c.table,
	} {
		c.mux.HandleFunc("GET /api/"+path, c.api(answer))
	}
	c.mux.HandleFunc("POST /api/records", c.api(c.records)) // a cursor can be too long for a URL
	c.mux.HandleFunc("POST /api/create", write(c, c.createTopic))
	c.mux.HandleFunc("POST /api/alter", write(c, c.alterTopic))
	c.mux.HandleFunc("POST /api/send", write(c, c.send))
	c.mux.HandleFunc("POST /api/preview", write(c, c.previewReset))
	c.mux.HandleFunc("POST /api/reset", write(c, c.reset))
	if config.Pprof {
		for path, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
			c.mux.HandleFunc("GET /debug/pprof/"+path, c.forAdministrators(handler))
		}
	}
	c.sampler.Go(c.sample)
	return c
}

// Close ends the calls that are under way, and refuses more.
func (c *Console) Close() {
	c.cancel()
	c.running.Lock()
	defer c.running.Unlock()
	c.sampler.Wait()
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if !c.AnswersTo(r.Host) {
		http.Error(w, "The console does not answer to this host name: add it with --http-hosts.", http.StatusMisdirectedRequest)
		return
	}
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		http.Error(w, "The console takes no changes from other sites' pages.", http.StatusForbidden)
		return
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	c.mux.ServeHTTP(w, r)
}

// AnswersTo reports whether a browser may use a host name.
func (c *Console) AnswersTo(host string) bool { return c.Guard.Required() || c.knowsHost(host) }

// call is one request to the API, by someone who has been identified.
type call struct {
	*http.Request
	caller auth.Caller
	rules  *auth.Rules
	// denials are recorded once it has been answered, when the state is no longer being viewed.
	denials []audit.Event
}

func (c *call) may(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	return c.rules.Allows(c.caller, op, kind, name)
}

// mayHave is may for what the caller has asked for by name, so a denial is noted.
func (c *call) mayHave(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	allowed := c.may(op, kind, name)
	if !c.rules.Grants(c.caller, op, kind, name) {
		c.denials = append(c.denials, auth.Denial(c.caller, c.Pattern, op, kind, name, allowed))
	}
	return allowed
}

func (c *call) seesTopic(name string) bool {
	return c.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, name)
}

func (c *call) text(name string) string { return c.Form.Get(name) }

// number returns a parameter, and whether it is a number of at least zero.
func (c *call) number(name string) (int64, bool) {
	n, err := strconv.ParseInt(c.text(name), 10, 64)
	return max(n, 0), err == nil && n >= 0
}

// page is one page of a list.
type page[T any] struct {
	Rows  []T `json:"rows"`
	From  int `json:"from"`
	Total int `json:"total"`
	Size  int `json:"size"`
}

// pageOf makes rows of just those items that the call's "from" asks for.
func pageOf[Item, Row any](c *call, items []Item, row func(Item) Row) page[Row] {
	from, _ := c.number("from")
	p := page[Row]{Rows: []Row{}, From: int(min(from, int64(max(len(items)-1, 0)/pageRows*pageRows))), Total: len(items), Size: pageRows}
	for _, item := range items[p.From:min(p.From+pageRows, len(items))] {
		p.Rows = append(p.Rows, row(item))
	}
	return p
}

// refusal is an error with its HTTP status.
type refusal struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Errorf(format, args...)}
}

var errBusy = refuse(http.StatusTooManyRequests, "the console is busy: try again")

func statusOf(err error) int {
	refused := refusal{status: auth.StatusOf(err)}
	errors.As(err, &refused)
	return refused.status
}

func (c *Console) api(answer func(*call) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c.bounded(w, r, func(r *http.Request) (any, error) {
			caller, err := c.identify(r)
			if err != nil {
				return nil, err
			}
			if err := r.ParseForm(); err != nil {
				return nil, refuse(http.StatusBadRequest, "the request cannot be read: %w", err)
			}
			asked := &call{Request: r, caller: caller, rules: c.Guard.Rules()}
			body, err := answer(asked)
			for _, denial := range asked.denials {
				c.Guard.Audit.Record(denial)
			}
			return body, err
		})
	}
}

// bounded runs one call within the API's bounds, and writes its answer.
func (c *Console) bounded(w http.ResponseWriter, r *http.Request, answer func(*http.Request) (any, error)) {
	deadline := time.Now().Add(callTimeout)
	_ = http.NewResponseController(w).SetWriteDeadline(deadline)
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()

	var body any
	err := errBusy
	select {
	case c.calls <- struct{}{}:
		defer func() { <-c.calls }()
		body, err = c.unlessClosed(func() (any, error) { return answer(r.WithContext(ctx)) })
	default:
	}
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		w.WriteHeader(statusOf(err))
		body = map[string]string{"error": err.Error()}
	}
	_ = json.NewEncoder(w).Encode(body) // only a client that has gone can fail this
}

func (c *Console) unlessClosed(answer func() (any, error)) (any, error) {
	c.running.RLock()
	defer c.running.RUnlock()
	if c.ctx.Err() != nil {
		return nil, errors.New("the agent is stopping")
	}
	return answer()
}
