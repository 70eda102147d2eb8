package sim

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/objectstore"
)

// memoryBucket spares the tests that make thousands of clusters a sync to disk for each write. It
// takes no uploads in parts.
type memoryBucket struct {
	objectstore.Bucket
	now func() time.Time

	mu       sync.Mutex
	data     map[string][]byte
	modified map[string]time.Time
}

func newMemoryBucket(now func() time.Time) *memoryBucket {
	return &memoryBucket{now: now, data: map[string][]byte{}, modified: map[string]time.Time{}}
}

// MemoryBucket returns one that has the machine's time.
func MemoryBucket() objectstore.Bucket { return newMemoryBucket(time.Now) }

func (m *memoryBucket) put(name string, data []byte, ifAbsent bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, exists := m.data[name]; exists && ifAbsent {
		return objectstore.ErrExists
	}
	m.data[name], m.modified[name] = bytes.Clone(data), m.now()
	return nil
}

func (m *memoryBucket) Put(_ context.Context, name string, data []byte) error {
	return m.put(name, data, false)
}

func (m *memoryBucket) PutIfAbsent(_ context.Context, name string, data []byte) error {
	return m.put(name, data, true)
}

func (m *memoryBucket) Get(_ context.Context, name string, offset, length int64) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, exists := m.data[name]
	if !exists {
		return nil, objectstore.ErrNotFound
	}
	if offset < 0 {
		offset = max(0, int64(len(data))+offset)
	}
	if data = data[min(offset, int64(len(data))):]; length != objectstore.ToEnd {
		data = data[:min(length, int64(len(data)))]
	}
	return data, nil
}

func (m *memoryBucket) ListPage(_ context.Context, prefix, after string) (page []objectstore.Object, more bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.data)) {
		if strings.HasPrefix(name, prefix) && name > after {
			page = append(page, objectstore.Object{Name: name, Size: int64(len(m.data[name])), Modified: m.modified[name]})
		}
	}
	return page, false, nil
}

func (m *memoryBucket) Delete(_ context.Context, names ...string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		delete(m.data, name)
		delete(m.modified, name)
	}
	return nil
}

func (m *memoryBucket) Uploads(context.Context) ([]objectstore.Upload, error) { return nil, nil }

func (m *memoryBucket) clone() *memoryBucket {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &memoryBucket{now: m.now, data: maps.Clone(m.data), modified: maps.Clone(m.modified)}
}

// BucketMemory is about what the bucket's objects take of the heap.
func (c *Cluster) BucketMemory() (bytes int64) {
	const overhead = 200 // of the maps
	for name, data := range c.memory.data {
		bytes += int64(len(name) + cap(data) + overhead)
	}
	return bytes
}
