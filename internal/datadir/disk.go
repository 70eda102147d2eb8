package datadir

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/objectstore"
)

const (
	// keptBytes of the disk are not given to records. etcd cannot go on without room, and deleting needs it and the backup.
	keptBytes = 32 << 20
	// fullBytes is where the disk counts as full: an ordinary flush would no longer fit.
	fullBytes = keptBytes + 12<<20
	// smallBytes is the size of object that may use what is kept.
	smallBytes = 64 << 10
)

// ErrFull means that the disk has no room for records.
var ErrFull = errors.New("the data directory's disk is full: delete topics, or free space on it")

// FreeBytes returns the room on a directory's disk, which is boundless if the system does not tell.
func FreeBytes(dir string) int64 {
	var stats syscall.Statfs_t
	if syscall.Statfs(dir, &stats) != nil || stats.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(stats.Bavail) * int64(stats.Bsize) //nolint:unconvert // its type differs between systems
}

// Disk keeps records from filling the disk that etcd lies on.
type Disk struct {
	Free func() int64
	// writing is the bytes that are on their way to it.
	writing atomic.Int64
}

// Full returns ErrFull, or nil.
func (d *Disk) Full() error {
	if d.Free() < fullBytes {
		return ErrFull
	}
	return nil
}

// Guard makes a bucket on the disk refuse records that would take what is kept. PutIfAbsent, by which the
// backup and its spools are written, is never refused, so Free must leave out the room that spools will need.
func (d *Disk) Guard(bucket objectstore.Bucket) objectstore.Bucket { return guarded{bucket, d} }

func (d *Disk) write(bytes int, write func() error) error {
	defer d.writing.Add(-int64(bytes))
	if all := d.writing.Add(int64(bytes)); bytes > smallBytes && d.Free()-all < keptBytes {
		return ErrFull
	}
	return write()
}

type guarded struct {
	objectstore.Bucket
	disk *Disk
}

func (g guarded) Put(ctx context.Context, name string, data []byte) error {
	if strings.HasPrefix(name, backup.Prefix) {
		return g.Bucket.Put(ctx, name, data)
	}
	return g.disk.write(len(data), func() error { return g.Bucket.Put(ctx, name, data) })
}

// PutPart also needs room for the parts so far, since completing the upload copies them.
func (g guarded) PutPart(ctx context.Context, upload objectstore.Upload, number int, data []byte) (tag string, err error) {
	err = g.disk.write((number+1)*len(data), func() error {
		tag, err = g.Bucket.PutPart(ctx, upload, number, data)
		return err
	})
	return tag, err
}
