package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// cacheBytes bounds the schemas in memory. One that is parsed is taken to need parsedFactor times its text.
	cacheBytes, parsedFactor, entryBytes = 64 << 20, 30, 512
	// readsAtOnce is how many objects one request reads side by side, and readTimeout bounds a read that callers share.
	readsAtOnce, readTimeout = 8, 20 * time.Second
)

// Reference names a version that a schema builds on.
type Reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// Document is a schema's object in the bucket.
type Document struct {
	Type       string      `json:"schemaType"`
	Text       string      `json:"schema"`
	References []Reference `json:"references,omitempty"`
	// ReferenceSums holds the sum of each reference, so that the meaning of a schema rests on nothing that can change.
	ReferenceSums [][]byte `json:"referenceSums,omitempty"`
}

func (d *Document) encode() (object []byte, sum state.SchemaSum) {
	object, _ = json.Marshal(d) // strings and numbers cannot fail
	return object, segment.SchemaSum(object)
}

// cache holds documents and parsed schemas by their sums, so nothing in it is ever stale. When it is full, any of them go.
type cache struct {
	mu      sync.RWMutex
	entries map[cacheKey]cacheEntry
	bytes   int
	loads   singleflight.Group
}

type cacheKey struct {
	sum    state.SchemaSum
	parsed bool
}

type cacheEntry struct {
	value any
	bytes int
}

func (c *cache) get(key cacheKey) any {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[key].value
}

func (c *cache) put(key cacheKey, entry cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[cacheKey]cacheEntry{}
	}
	entry.bytes = min(entry.bytes+entryBytes, cacheBytes/2)
	c.bytes += entry.bytes - c.entries[key].bytes
	c.entries[key] = entry
	for other, old := range c.entries {
		if c.bytes <= cacheBytes {
			break
		} else if other != key {
			c.bytes -= old.bytes
			delete(c.entries, other)
		}
	}
}

// cached returns an entry's value, and has callers who miss it share one load.
func cached[T any](ctx context.Context, c *cache, key cacheKey, load func(context.Context) (*T, int, error)) (*T, error) {
	if value, ok := c.get(key).(*T); ok {
		return value, nil
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case loaded := <-c.loads.DoChan(fmt.Sprint(key), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		value, bytes, err := load(ctx)
		if err == nil {
			c.put(key, cacheEntry{value, bytes})
		}
		return value, err
	}):
		return loaded.Val.(*T), loaded.Err
	}
}

func (r *Registry) document(ctx context.Context, sum state.SchemaSum) (*Document, error) {
	return cached(ctx, &r.cache, cacheKey{sum, false}, func(ctx context.Context) (*Document, int, error) {
		object, err := segment.ReadSchema(ctx, r.Bucket, sum)
		if err != nil {
			return nil, 0, fmt.Errorf("reading a schema from the bucket: %w", err)
		}
		var d Document
		err = json.Unmarshal(object, &d)
		return &d, len(object), err
	})
}

// parsed returns a registered schema. Its error is never the caller's fault.
func (r *Registry) parsed(ctx context.Context, sum state.SchemaSum) (*schema.Schema, error) {
	return cached(ctx, &r.cache, cacheKey{sum, true}, func(ctx context.Context) (*schema.Schema, int, error) {
		d, err := r.document(ctx, sum)
		if err != nil {
			return nil, 0, err
		}
		parsed, size, err := r.parse(ctx, d)
		if refusal, ok := errors.AsType[*Error](err); ok {
			err = fmt.Errorf("%s: %s", segment.SchemaName(sum), refusal.Message)
		}
		return parsed, size * parsedFactor, err
	})
}

// parse also returns the size of all the text that went in.
func (r *Registry) parse(ctx context.Context, d *Document) (parsed *schema.Schema, size int, err error) {
	source := schema.Source{Text: d.Text}
	if source.Type, err = schema.TypeNamed(d.Type); err != nil {
		return nil, 0, Refuse(InvalidSchema, "%s", err)
	}
	if err := r.gatherImports(ctx, d, &source, 0); err != nil {
		return nil, 0, err
	}
	err = r.compute(ctx, func() (err error) {
		parsed, err = schema.Parse(source)
		return invalid(err)
	})
	return parsed, source.Size(), err
}

func invalid(err error) error {
	if errors.Is(err, schema.ErrTooLarge) {
		return Refuse(SchemaTooLarge, "%s", err)
	} else if err != nil {
		return Refuse(InvalidSchema, "invalid schema: %.1000s", err)
	}
	return nil
}

// gatherImports stops early once the source is too large to be parsed. Where two versions go by one name, the first counts.
func (r *Registry) gatherImports(ctx context.Context, d *Document, source *schema.Source, depth int) error {
	for i, reference := range d.References {
		known := func() bool {
			return slices.ContainsFunc(source.Imports, func(i schema.Import) bool { return i.Name == reference.Name })
		}
		if known() || len(source.Imports) > schema.MaxReferences || source.Size() > schema.MaxTotalBytes {
			continue
		} else if depth >= schema.MaxReferences {
			return Refuse(SchemaTooLarge, "the references go more than %d deep", schema.MaxReferences)
		}
		imported, err := r.document(ctx, state.SchemaSum(d.ReferenceSums[i]))
		if err != nil {
			return err
		} else if imported.Type != d.Type {
			return Refuse(InvalidSchema, "the reference %s is %s, and the schema %s", reference.Name, imported.Type, d.Type)
		}
		if err := r.gatherImports(ctx, imported, source, depth+1); err != nil {
			return err
		}
		if !known() {
			source.Imports = append(source.Imports, schema.Import{Name: reference.Name, Text: imported.Text})
		}
	}
	return nil
}

// compute runs work that may take a core for long. The libraries that it calls are given anyone's text, and one
// that panics must not take the agent with it.
func (r *Registry) compute(ctx context.Context, work func() error) (err error) {
	if err := r.cores.Acquire(ctx, 1); err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = invalid(fmt.Errorf("it cannot be handled: %v", cause))
		}
		r.cores.Release(1)
	}()
	return work()
}

// each calls work for the numbers below count, a few at once.
func each(ctx context.Context, count int, work func(context.Context, int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for i := 0; i < count && inner.Err() == nil; i++ {
		group.Go(func() error { return work(inner, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
