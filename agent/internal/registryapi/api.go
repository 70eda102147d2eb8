// Package registryapi serves the schema registry over HTTP, in the terms of Confluent's REST API.
package registryapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/internal/schema"
)

const (
	// maxBodyBytes has room for the largest schema, with its quotes and line ends escaped.
	maxBodyBytes = 2*schema.MaxTextBytes + 256<<10
	// maxCalls bounds the requests that are worked on, once for those that only read and once for the rest. Others wait.
	maxCalls = 32
	// callTimeout bounds a request. Clients wait a minute by default.
	callTimeout = 30 * time.Second

	contentType = "application/vnd.schemaregistry.v1+json"

	unauthorized registry.Code = 40101
	storeError   registry.Code = 50001
	timedOut     registry.Code = 50002
)

var contentTypes = []string{contentType, "application/vnd.schemaregistry+json", "application/json", "application/octet-stream"}

// Config is what the routes work with. No field may be left out.
type Config struct {
	Registry *registry.Registry
	// AnswersBrowserAt reports whether a browser may read under a host name.
	AnswersBrowserAt func(host string) bool
	// Count is told the status of each answer.
	Count func(status int)
}

type api struct {
	Config
	reads, others *semaphore.Weighted
}

// call is one request, by someone who has been identified.
type call struct {
	*registry.Session
	ctx     context.Context
	request *http.Request
	subject string
}

// plain is an answer that is not encoded as JSON.
type plain string

// Mount adds the routes. Whatever else lies under their names is not found, which is what clients fall back on.
func Mount(mux *http.ServeMux, config Config) {
	a := &api{config, semaphore.NewWeighted(maxCalls), semaphore.NewWeighted(maxCalls)}
	for pattern, answer := range routes {
		handler := a.serve(answer)
		mux.Handle(pattern, handler)
		mux.Handle(pattern+"/{$}", handler)
	}
	for _, root := range []string{"/subjects", "/schemas", "/compatibility", "/config", "/mode", "/contexts", "/associations", "/exporters", "/dek-registry"} {
		mux.Handle(root, a.serve(unsupported))
		mux.Handle(root+"/", a.serve(unsupported))
	}
}

func unsupported(*call) (any, error) {
	return nil, registry.Refuse(http.StatusNotFound, "this registry has no such route: see docs/schemas.md")
}

func (a *api) serve(answer func(*call) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		calls := a.others
		if r.Method == http.MethodGet {
			calls = a.reads
		}
		var body any
		caller, err := a.admit(r)
		if err == nil {
			err = calls.Acquire(ctx, 1)
		}
		if err == nil {
			defer calls.Release(1)
			body, err = answer(&call{a.Registry.As(caller, strings.TrimSuffix(r.Pattern, "/{$}")), ctx, r, strings.TrimPrefix(r.PathValue("subject"), defaultContext)})
		}
		a.write(w, r, body, err)
	}
}

// admit keeps web pages out. A browser names a page's origin in all but a plain read, even if the page has pointed
// its own host name at this agent. Other clients name none, so they may use any host name.
func (a *api) admit(r *http.Request) (auth.Caller, error) {
	if r.Method != http.MethodGet && r.Header.Get("Origin")+r.Header.Get("Sec-Fetch-Site") != "" {
		return auth.Caller{}, registry.Refuse(registry.Forbidden, "a web page may not write to the registry: use a client library, or `millrace schema`")
	}
	if strings.HasPrefix(r.UserAgent(), "Mozilla/") && !a.AnswersBrowserAt(r.Host) {
		return auth.Caller{}, registry.Refuse(http.StatusMisdirectedRequest, "the registry does not answer a browser under this host name: add it with --http-hosts")
	}
	caller, err := a.Registry.Guard.Identify(r)
	if status := auth.StatusOf(err); status == http.StatusUnauthorized {
		return caller, registry.Refuse(unauthorized, "%s: give the registry's client a user of this cluster, as basic.auth.user.info", err)
	} else if status == http.StatusForbidden {
		return caller, registry.Refuse(registry.Forbidden, "%s", err)
	}
	return caller, err
}

func (a *api) write(w http.ResponseWriter, r *http.Request, body any, err error) {
	header, status := w.Header(), http.StatusOK
	header.Set("Content-Type", answerType(r))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if err != nil {
		refusal := &registry.Error{Code: storeError, Message: err.Error()}
		if !errors.As(err, &refusal) && errors.Is(err, context.DeadlineExceeded) {
			refusal.Code = timedOut
		}
		status, body = refusal.Code.Status(), map[string]any{"error_code": refusal.Code, "message": refusal.Message}
	}
	if status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", `Basic realm="millrace"`)
	}
	a.Count(status)
	w.WriteHeader(status)
	if text, ok := body.(plain); ok {
		_, _ = io.WriteString(w, string(text))
		return
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // only a client that has gone can fail this
}

func answerType(r *http.Request) string {
	for _, offered := range contentTypes {
		if strings.Contains(r.Header.Get("Accept"), offered) {
			return offered
		}
	}
	return contentType
}

func (c *call) read(into any) error {
	if given, _, _ := mime.ParseMediaType(c.request.Header.Get("Content-Type")); given != "" && !slices.Contains(contentTypes, given) {
		return registry.Refuse(http.StatusUnsupportedMediaType, "send the body with Content-Type: %s", contentType)
	}
	body, err := io.ReadAll(io.LimitReader(c.request.Body, maxBodyBytes+1))
	if len(body) > maxBodyBytes {
		return registry.Refuse(registry.SchemaTooLarge, "the request has over %d bytes, and a schema may have %d", maxBodyBytes, schema.MaxTextBytes)
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return registry.Refuse(http.StatusBadRequest, `the body is not the JSON that this route takes, in which a schema is one string: %s`, err)
	}
	return nil
}

func (c *call) text(name string) string { return c.request.URL.Query().Get(name) }

func (c *call) flag(name string) bool { return strings.EqualFold(c.text(name), "true") }

func (c *call) shown() registry.Shown {
	if c.flag("deletedOnly") {
		return registry.Deleted
	} else if c.flag("deleted") {
		return registry.All
	}
	return registry.Live
}

// version is zero if the route has none.
func (c *call) version() (int32, error) {
	text := c.request.PathValue("version")
	number, err := strconv.ParseInt(text, 10, 32)
	switch {
	case text == "":
		return 0, nil
	case strings.EqualFold(text, "latest") || number == registry.Latest:
		return registry.Latest, nil
	case err != nil || number < 1:
		return 0, registry.Refuse(registry.InvalidVersion, `%.40q is not a version: use a number from 1, or "latest"`, text)
	}
	return int32(number), nil
}

// paged returns the part of a list that "offset" and "limit" ask for.
func paged[T any](c *call, items []T) []T {
	offset, _ := strconv.Atoi(c.text("offset"))
	items = items[min(max(offset, 0), len(items)):]
	if limit, _ := strconv.Atoi(c.text("limit")); limit > 0 {
		return items[:min(limit, len(items))]
	}
	return items
}

// listed is paged for a list of versions, of which it keeps one part each.
func listed[T any](c *call, versions []registry.Version, part func(registry.Version) T) []T {
	parts := []T{}
	for _, v := range paged(c, versions) {
		parts = append(parts, part(v))
	}
	return parts
}
