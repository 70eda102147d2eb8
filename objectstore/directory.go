package objectstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

const (
	// staleAfter is when a staged file can only be what a crash left behind.
	staleAfter = time.Hour
	// publishAttempts bounds the race with a Delete in another process, which removes empty folders.
	publishAttempts = 5
)

// directory is a Bucket of files. A write is synced to disk, folders and all, before it returns.
type directory struct {
	root string
	// folders keeps a write from relying on a folder that another has made but not yet synced.
	folders sync.Mutex
}

func openDirectory(_ context.Context, u *url.URL, options Options) (Bucket, error) {
	if u.Host != "" || u.Path == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("it is not an absolute path: write file:///directory, with three slashes, and ? and # as %3F and %23")
	}
	if options.Encryption != "" {
		return nil, errors.New("a directory cannot encrypt objects: encrypt its disk, or use a bucket")
	}
	path := u.Path
	if runtime.GOOS == "windows" {
		path = strings.TrimPrefix(path, "/")
	}
	d := &directory{root: filepath.Clean(filepath.FromSlash(path))}
	if options.CreateDirectory {
		if err := makeFolder(d.root); err != nil {
			return nil, fmt.Errorf("%w: choose a directory that this user may write", err)
		}
	}
	if info, err := os.Stat(d.root); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%w: create the directory, or correct its path", ErrNoBucket)
	}
	return d, nil
}

// checkName refuses a name that would lead out of the directory, or be read back as another.
func (d *directory) path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

// fileError keeps a vanished directory, such as an unmounted disk, from looking like a missing object.
func (d *directory) fileError(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(d.root); err != nil {
			return ErrNoBucket
		}
		return ErrNotFound
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w (%v)", ErrDenied, err)
	}
	return err
}

func (d *directory) Put(ctx context.Context, name string, data []byte) error {
	return d.write(ctx, name, os.Rename, writeAll(data))
}

func (d *directory) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	err := d.write(ctx, name, os.Link, writeAll(data))
	if errors.Is(err, fs.ErrExist) {
		return ErrExists
	}
	return err
}

func writeAll(data []byte) func(*os.File) error {
	return func(f *os.File) error {
		_, err := f.Write(data)
		return err
	}
}

func (d *directory) stagingPath() (string, error) {
	if err := wire.Unless(os.Mkdir(d.path(wire.StagingFolder), 0o750), fs.ErrExist); err != nil {
		return "", d.fileError(err)
	}
	return filepath.Join(d.root, wire.StagingFolder, rand.Text()), nil
}

// write fills a staged file, syncs it, and gives it its name with publish.
func (d *directory) write(ctx context.Context, name string, publish func(from, to string) error, fill func(*os.File) error) error {
	if err := errors.Join(ctx.Err(), wire.CheckName(name)); err != nil {
		return err
	}
	staged, err := d.stagingPath()
	if err != nil {
		return err
	}
	f, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return d.fileError(err)
	}
	defer func() { _ = os.Remove(staged) }()
	if err = fill(f); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return d.fileError(err)
	}
	path := d.path(name)
	for range publishAttempts {
		d.folders.Lock()
		if err = makeFolder(filepath.Dir(path)); err == nil {
			err = publish(staged, path)
		}
		d.folders.Unlock()
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return d.fileError(err)
	}
	return syncFolder(filepath.Dir(path))
}

func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := wire.Unless(os.Mkdir(path, 0o750), fs.ErrExist); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

func syncFolder(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a folder
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d *directory) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if err := errors.Join(ctx.Err(), wire.CheckName(name)); err != nil {
		return nil, err
	}
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, d.fileError(err)
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, ErrNotFound
	}
	if offset < 0 {
		offset = max(info.Size()+offset, 0)
	}
	if left := max(info.Size()-offset, 0); length == ToEnd || length > left {
		length = left
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(io.NewSectionReader(f, offset, length), data); err != nil {
		return nil, err
	}
	return data, nil
}

func (d *directory) ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	if page, err = d.list(nil, "", prefix, after); err != nil {
		return nil, false, d.fileError(err)
	}
	return page, len(page) == pageSize, nil
}

// list adds the matches under folder, which is empty or ends in a slash, in the order of their names.
func (d *directory) list(page []Object, folder, prefix, after string) ([]Object, error) {
	entries, err := os.ReadDir(d.path(folder))
	if err != nil && (folder == "" || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	names := make([]string, 0, len(entries))
	for _, entry := range entries {
		name := folder + entry.Name()
		if !entry.IsDir() {
			if strings.HasPrefix(name, prefix) && name > after {
				names = append(names, name)
			}
			continue
		}
		name += "/"
		overlaps := strings.HasPrefix(name, prefix) || strings.HasPrefix(prefix, name)
		if overlaps && (name > after || strings.HasPrefix(after, name)) && name != wire.StagingFolder+"/" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		if len(page) == pageSize {
			break
		}
		if strings.HasSuffix(name, "/") {
			if page, err = d.list(page, name, prefix, after); err != nil {
				return nil, err
			}
		} else if info, err := os.Stat(d.path(name)); err == nil {
			page = append(page, Object{name, info.Size(), info.ModTime()})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return page, nil
}

func (d *directory) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := errors.Join(ctx.Err(), wire.CheckName(name)); err != nil {
			return err
		}
		path := d.path(name)
		if err := wire.Unless(d.fileError(os.Remove(path)), ErrNotFound); err != nil {
			return err
		}
		d.folders.Lock()
		for path = filepath.Dir(path); path != d.root && os.Remove(path) == nil; { // fails unless it is empty
			path = filepath.Dir(path)
		}
		d.folders.Unlock()
	}
	return nil
}
