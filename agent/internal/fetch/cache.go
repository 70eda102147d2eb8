package fetch

import (
	"container/list"
	"context"
	"sync"

	"github.com/millrace/millrace/metadata/state"
)

// entryOverheadBytes is about what the cache spends on an entry besides its value.
const entryOverheadBytes = 256

// key names a part of an object. What it counts depends on the cache and the kind of object.
type key struct {
	object state.ObjectID
	part   int64
}

// cache keeps the values that were used last, up to a number of bytes. Concurrent misses share one load.
type cache struct {
	limit int64
	// spawn runs a load, which outlives a caller who gives up.
	spawn func(func(context.Context))

	mu      sync.Mutex
	bytes   int64
	entries map[key]*entry
	recent  list.List // of the loaded entries, newest first
}

type entry struct {
	key     key
	loaded  chan struct{}
	value   any
	err     error
	bytes   int64
	element *list.Element
}

// loader returns a value and its size. One of a negative size is handed out but not kept.
type loader func(context.Context) (value any, bytes int64, err error)

func newCache(limit int64, spawn func(func(context.Context))) *cache {
	return &cache{limit: limit, spawn: spawn, entries: map[key]*entry{}}
}

// get returns the value for k, and whether it was there or on its way.
func (c *cache) get(ctx context.Context, k key, load loader) (value any, hit bool, err error) {
	c.mu.Lock()
	e, hit := c.entries[k]
	if !hit {
		e = &entry{key: k, loaded: make(chan struct{})}
		c.entries[k] = e
		c.spawn(func(ctx context.Context) {
			e.value, e.bytes, e.err = load(ctx)
			c.keep(e)
		})
	} else if e.element != nil {
		c.recent.MoveToFront(e.element)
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
	if e.err != nil || e.bytes < 0 || e.bytes+entryOverheadBytes > c.limit {
		delete(c.entries, e.key)
		return
	}
	e.element = c.recent.PushFront(e)
	for c.bytes += e.bytes + entryOverheadBytes; c.bytes > c.limit; {
		c.evict(c.recent.Back().Value.(*entry))
	}
}

func (c *cache) evict(e *entry) {
	c.recent.Remove(e.element)
	c.bytes -= e.bytes + entryOverheadBytes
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
