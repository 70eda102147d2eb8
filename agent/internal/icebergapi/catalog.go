// Package icebergapi serves the reading half of Iceberg's REST catalog. It hands out metadata, and no credentials.
package icebergapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/tables"
	"github.com/millrace/millrace/metadata/state"
)

// Root is the path under which it lies.
const Root = "/iceberg"

const (
	// maxConcurrentCalls are served at once. The others wait, for up to callTimeout in all.
	maxConcurrentCalls = 8
	callTimeout        = 30 * time.Second
)

// Config is what the routes work with.
type Config struct {
	Tables *tables.Worker
	Guard  *auth.Guard
	// AnswersBrowserAt reports whether a browser may read under a host name.
	AnswersBrowserAt func(host string) bool
}

type catalog struct {
	Config
	calls *semaphore.Weighted
}

type object = map[string]any

// refusal is an error as Iceberg's clients know it.
type refusal struct {
	Code    int    `json:"code"`
	Type    string `json:"type"`
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

// Mount adds the routes.
func Mount(mux *http.ServeMux, config Config) {
	c := &catalog{config, semaphore.NewWeighted(maxConcurrentCalls)}
	routes := map[string]func(*http.Request, auth.Caller) (any, error){
		"/namespaces": c.namespaces, "/namespaces/{namespace}": c.namespace, "/namespaces/{namespace}/tables": c.list, "/namespaces/{namespace}/tables/{table}": c.load,
	}
	endpoints := []string{"HEAD /v1/{prefix}/namespaces/{namespace}", "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}"}
	for _, path := range slices.Sorted(maps.Keys(routes)) {
		mux.Handle("GET "+Root+"/v1"+path, c.serve(routes[path]))
		endpoints = append(endpoints, "GET /v1/{prefix}"+path)
	}
	mux.Handle("GET "+Root+"/v1/config", c.serve(func(*http.Request, auth.Caller) (any, error) {
		return object{"defaults": c.Tables.Store.Properties(), "overrides": object{}, "endpoints": endpoints}, nil
	}))
	mux.Handle(Root+"/", c.serve(func(r *http.Request, _ auth.Caller) (any, error) {
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			return nil, &refusal{http.StatusNotFound, "NotFoundException", "this catalog has only namespaces and tables"}
		}
		return nil, &refusal{http.StatusForbidden, "ForbiddenException", "this catalog is read-only: produce to the topic, or use `millrace table`"}
	}))
}

func (c *catalog) serve(answer func(*http.Request, auth.Caller) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		var body any
		err := c.calls.Acquire(ctx, 1)
		if err == nil {
			defer c.calls.Release(1)
			body, err = c.admitted(r.WithContext(ctx), answer)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if refused := (&refusal{http.StatusServiceUnavailable, "ServiceUnavailableException", "the bucket or etcd does not answer: try again"}); err != nil {
			errors.As(err, &refused)
			w.WriteHeader(refused.Code)
			body = object{"error": refused}
		} else if r.Method == http.MethodHead {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		_ = json.NewEncoder(w).Encode(body) // only a client that has gone can fail this
	}
}

func (c *catalog) admitted(r *http.Request, answer func(*http.Request, auth.Caller) (any, error)) (any, error) {
	if strings.HasPrefix(r.UserAgent(), "Mozilla/") && !c.AnswersBrowserAt(r.Host) {
		return nil, &refusal{http.StatusMisdirectedRequest, "BadRequestException", "the catalog does not answer a browser under this host name: add it with --http-hosts"}
	}
	caller, err := c.Guard.Identify(r)
	if err != nil {
		return nil, &refusal{auth.StatusOf(err), "NotAuthorizedException", err.Error() + ": give the catalog's client a user of this cluster, or a token"}
	}
	if namespace := r.PathValue("namespace"); namespace != "" && namespace != tables.Namespace {
		return nil, &refusal{http.StatusNotFound, "NoSuchNamespaceException", "the only namespace is " + tables.Namespace}
	}
	if journal := c.Tables.Journal; !journal.Healthy() || journal.Barrier(r.Context()) != nil {
		return nil, errors.New("no etcd")
	}
	return answer(r, caller)
}

func (c *catalog) namespaces(r *http.Request, _ auth.Caller) (any, error) {
	if r.URL.Query().Get("parent") != "" {
		return object{"namespaces": []any{}}, nil
	}
	return object{"namespaces": [][]string{{tables.Namespace}}}, nil
}

func (c *catalog) namespace(*http.Request, auth.Caller) (any, error) {
	return object{"namespace": []string{tables.Namespace}, "properties": object{}}, nil
}

// shown copies the tables that readers can open, and the caller may know of.
func (c *catalog) shown(caller auth.Caller) map[string]state.Table {
	shown, rules := map[string]state.Table{}, c.Guard.Rules()
	c.Tables.Journal.Walk(func(s *state.State, pause func()) {
		for name, t := range tables.Named(s, pause) {
			if pause(); t.Shown > 0 && rules.Allows(caller, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, t.Name) {
				shown[name] = *t
			}
		}
	})
	return shown
}

func (c *catalog) list(_ *http.Request, caller auth.Caller) (any, error) {
	identifiers := []object{}
	for _, name := range slices.Sorted(maps.Keys(c.shown(caller))) {
		identifiers = append(identifiers, object{"namespace": []string{tables.Namespace}, "name": name})
	}
	return object{"identifiers": identifiers}, nil
}

func (c *catalog) load(r *http.Request, caller auth.Caller) (any, error) {
	t, found := c.shown(caller)[r.PathValue("table")]
	if !found {
		return nil, &refusal{http.StatusNotFound, "NoSuchTableException", fmt.Sprintf("there is no table %.300q yet, or you may not see it", r.PathValue("table"))}
	}
	if !c.Guard.Permit(caller, r.Pattern, kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, t.Name) {
		return nil, &refusal{http.StatusForbidden, "ForbiddenException", "opening a table needs READ on its topic"}
	}
	files := c.Tables.Table(t.Folder)
	metadata, err := files.Metadata(r.Context(), t.Shown)
	return object{"metadata-location": files.MetadataLocation(t.Shown), "metadata": json.RawMessage(metadata), "config": object{}}, err
}
