package fetch

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// entryOverheadBytes is about what the cache spends on an entry besides its value.
	entryOverheadBytes = 256
	// What was used within inUseFor is not pushed out by a party that holds more, up to a sparedShare of the cache.
	// A plan takes at most the rest.
	inUseFor, sparedShare = 10 * time.Second, 4
)

// key names a part of an object. What it counts depends on the cache and the kind of object.
type key struct {
	object state.ObjectID
	part   int64
}

// cache keeps the values that were used last, up to a number of bytes. Concurrent misses share one load.
type cache struct {
	limit int64
	// spawn runs a load, which outlives a caller who gives up.
	spawn func(context.Context, func(context.Context))

	mu      sync.Mutex
	bytes   int64
	entries map[key]*entry
	recent  list.List // of the loaded entries, newest first
	// held is by the party that loaded the entries, and spared is the bytes that LRU alone would have dropped.
	held   map[*budget.Party]int64
	spared int64
}

type entry struct {
	key     key
	loaded  chan struct{}
	value   any
	err     error
	bytes   int64
	element *list.Element
	party   *budget.Party
	used    time.Time
	spared  bool
}

// loader returns a value and its size. One of a negative size is handed out but not kept.
type loader func(context.Context) (value any, bytes int64, err error)

func newCache(limit int64, spawn func(context.Context, func(context.Context))) *cache {
	return &cache{limit: limit, spawn: spawn, entries: map[key]*entry{}, held: map[*budget.Party]int64{}}
}

// get returns the value for k, and whether it was there or on its way.
func (c *cache) get(ctx context.Context, k key, load loader) (value any, hit bool, err error) {
	c.mu.Lock()
	e, hit := c.entries[k]
	if !hit {
		e = &entry{key: k, loaded: make(chan struct{}), party: budget.PartyOf(ctx)}
		c.entries[k] = e
		c.spawn(ctx, func(ctx context.Context) {
			e.value, e.bytes, e.err = load(ctx)
			c.keep(e)
		})
	} else if e.element != nil {
		c.recent.MoveToFront(e.element)
		c.unspare(e)
		e.used = time.Now()
	}
	c.mu.Unlock()
	select {
	case <-e.loaded:
		return e.value, hit, e.err
	case <-ctx.Done():
		return nil, hit, context.Cause(ctx)
	}
}

// put adds a value that needs no loading.
func (c *cache) put(k key, value any, bytes int64) {
	e := &entry{key: k, loaded: make(chan struct{}), value: value, bytes: bytes}
	c.mu.Lock()
	_, known := c.entries[k]
	if !known {
		c.entries[k] = e
	}
	c.mu.Unlock()
	if !known {
		c.keep(e)
	}
}

func (c *cache) keep(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(e.loaded)
	if e.err != nil || e.bytes < 0 || e.weight() > c.limit {
		delete(c.entries, e.key)
		return
	}
	e.element, e.used = c.recent.PushFront(e), time.Now()
	c.bytes, c.held[e.party] = c.bytes+e.weight(), c.held[e.party]+e.weight()
	for c.bytes > c.limit {
		oldest := c.recent.Back().Value.(*entry)
		c.unspare(oldest)
		if held := c.held[oldest.party]; held < c.held[e.party] && held <= c.limit/sparedShare &&
			c.spared+oldest.weight() <= c.limit/sparedShare && e.used.Sub(oldest.used) < inUseFor {
			c.recent.MoveToFront(oldest.element)
			oldest.spared, c.spared = true, c.spared+oldest.weight()
		} else {
			c.evict(oldest)
		}
	}
}

func (e *entry) weight() int64 { return e.bytes + entryOverheadBytes }

func (c *cache) unspare(e *entry) {
	if e.spared {
		e.spared, c.spared = false, c.spared-e.weight()
	}
}

func (c *cache) evict(e *entry) {
	c.recent.Remove(e.element)
	c.unspare(e)
	c.bytes -= e.weight()
	if c.held[e.party] -= e.weight(); c.held[e.party] == 0 {
		delete(c.held, e.party)
	}
	delete(c.entries, e.key)
}

// peek reports whether k is there or on its way, and returns its value if it is there.
func (c *cache) peek(k key) (value any, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, known := c.entries[k]
	if known && e.element != nil {
		value = e.value
	}
	return value, known
}

// drop forgets k, unless it is still loading.
func (c *cache) drop(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[k]; e != nil && e.element != nil {
		c.evict(e)
	}
}

func (c *cache) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}
