package objectstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

// uploadNameFile holds the object's name, beside the numbered parts in an upload's staging folder.
const uploadNameFile = "name"

func (d *directory) uploadPath(id, file string) string {
	return filepath.Join(d.root, wire.StagingFolder, "upload-"+filepath.Base(id), file)
}

func (d *directory) StartUpload(ctx context.Context, name string) (Upload, error) {
	if err := errors.Join(ctx.Err(), wire.CheckName(name)); err != nil {
		return Upload{}, err
	}
	staged, err := d.stagingPath()
	if err != nil {
		return Upload{}, err
	}
	u := Upload{name, filepath.Base(staged)}
	if err := os.Mkdir(d.uploadPath(u.ID, ""), 0o750); err != nil {
		return Upload{}, d.fileError(err)
	}
	return u, d.fileError(os.WriteFile(d.uploadPath(u.ID, uploadNameFile), []byte(name), 0o640))
}

func (d *directory) PutPart(ctx context.Context, u Upload, number int, data []byte) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	tag := strconv.Itoa(number)
	return tag, d.fileError(os.WriteFile(d.uploadPath(u.ID, tag), data, 0o640))
}

func (d *directory) CompleteUpload(ctx context.Context, u Upload, tags []string) error {
	err := d.write(ctx, u.Name, os.Rename, func(f *os.File) error {
		for _, tag := range tags {
			part, err := os.Open(d.uploadPath(u.ID, filepath.Base(tag)))
			if err != nil {
				return err
			}
			_, err = io.Copy(f, part)
			if err := errors.Join(err, part.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.AbortUpload(ctx, u)
}

func (d *directory) AbortUpload(_ context.Context, u Upload) error {
	return os.RemoveAll(d.uploadPath(u.ID, ""))
}

// Uploads also removes the half-written files that crashes left, as a store does with a cut PUT.
func (d *directory) Uploads(context.Context) (uploads []Upload, err error) {
	entries, err := os.ReadDir(d.path(wire.StagingFolder))
	if err != nil {
		return nil, wire.Unless(err, fs.ErrNotExist)
	}
	for _, entry := range entries {
		path := filepath.Join(d.root, wire.StagingFolder, entry.Name())
		if name, err := os.ReadFile(filepath.Join(path, uploadNameFile)); err == nil && len(name) > 0 {
			uploads = append(uploads, Upload{string(name), strings.TrimPrefix(entry.Name(), "upload-")})
		} else if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.RemoveAll(path)
		}
	}
	return uploads, nil
}
