// Package table writes records into an Apache Iceberg table of format 2, and keeps it. It knows only the bucket: whoever
// uses it decides which version counts.
//
// A Draft writes the files of the next version, and a ledger that describes it. Nothing leads a reader there until Publish.
// Every file's name begins with the number of the version that it was written for, so what a published version does not
// refer to, and is no newer than it, can be deleted by anybody at any time.
package table

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/objectstore"
)

// Prefix is where all tables lie in a bucket.
const Prefix = "tables/"

const hintName = "metadata/version-hint.text"

// Version names a ledger. Drafts that compete for one number differ in their nonces. The zero one is a table that has none yet.
type Version struct{ Number, Nonce int64 }

func (v Version) String() string { return fmt.Sprintf("%d-%016x", v.Number, v.Nonce) }

func (v Version) ledgerName() string { return "ledgers/" + v.String() + ".json" }

func metadataName(number int64) string { return fmt.Sprintf("metadata/v%d.metadata.json", number) }

// Table is one folder of a bucket.
type Table struct {
	Bucket objectstore.Bucket
	// Folder is its name under Prefix, and BucketURL what readers call the bucket.
	Folder, BucketURL string
}

// Location is the table's folder as readers name it.
func (t Table) Location() string { return t.BucketURL + "/" + Prefix + t.Folder }

// MetadataLocation is where a published version lies.
func (t Table) MetadataLocation(number int64) string {
	return t.Location() + "/" + metadataName(number)
}

func (t Table) object(name string) string { return Prefix + t.Folder + "/" + name }

func (t Table) get(ctx context.Context, name string) ([]byte, error) {
	return t.Bucket.Get(ctx, t.object(name), 0, objectstore.ToEnd)
}

// nameIn returns a file's name within the folder, wherever the bucket lay when it was written.
func (t Table) nameIn(location string) string {
	folder := "/" + Prefix + t.Folder + "/"
	return location[strings.LastIndex(location, folder)+len(folder):]
}

// Metadata returns a published version's, as Iceberg's JSON.
func (t Table) Metadata(ctx context.Context, number int64) ([]byte, error) {
	return t.get(ctx, metadataName(number))
}

func (t Table) ledger(ctx context.Context, v Version) (l *ledger, err error) {
	encoded, err := t.get(ctx, v.ledgerName())
	if err == nil {
		err = json.Unmarshal(encoded, &l)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", t.object(v.ledgerName()), err)
	}
	return l, nil
}

// Publish shows readers a version, which must be certain to last, and deletes what expired with it. It may be repeated.
func (t Table) Publish(ctx context.Context, v Version) error {
	l, err := t.ledger(ctx, v)
	if err != nil {
		return err
	}
	if err := t.Bucket.Put(ctx, t.object(metadataName(v.Number)), l.metadata()); err != nil {
		return err
	}
	if err := t.Bucket.Put(ctx, t.object(hintName), strconv.AppendInt(nil, v.Number, 10)); err != nil {
		return err
	}
	return t.delete(ctx, l.Expired)
}

func (t Table) delete(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	objects := make([]string, len(names))
	for i, name := range names {
		objects[i] = t.object(name)
	}
	return t.Bucket.Delete(ctx, objects...)
}

// Sweep deletes what drafts have left that were never committed. The version must have been published.
func (t Table) Sweep(ctx context.Context, v Version) error {
	l, err := t.ledger(ctx, v)
	if err != nil {
		return err
	}
	needed := map[string]bool{v.ledgerName(): true, metadataName(v.Number): true, l.current().List: true}
	for _, g := range l.Garbage {
		for _, name := range g.Names {
			needed[name] = true
		}
	}
	for _, m := range l.Manifests {
		files, err := t.readManifest(ctx, m)
		if err != nil {
			return err
		}
		needed[t.nameIn(m.Path)] = true
		for _, f := range files {
			needed[t.nameIn(f.File.Path)] = true
		}
	}
	return t.deleteAll(ctx, func(name string) bool {
		var number int64
		_, err := fmt.Sscanf(strings.TrimPrefix(path.Base(name), "v"), "%d", &number)
		return err == nil && number <= v.Number && !needed[name] && slices.Contains([]string{"data", "metadata", "ledgers"}, strings.Split(name, "/")[0])
	})
}

// Drop deletes the whole folder.
func (t Table) Drop(ctx context.Context) error {
	return t.deleteAll(ctx, func(string) bool { return true })
}

// deleteAll also frees the parts of files that were never finished.
func (t Table) deleteAll(ctx context.Context, doomed func(name string) bool) error {
	folder := t.object("")
	for after, more := "", true; more; {
		page, truncated, err := t.Bucket.ListPage(ctx, folder, after)
		var names []string
		for _, o := range page {
			if after = o.Name; doomed(o.Name[len(folder):]) {
				names = append(names, o.Name[len(folder):])
			}
		}
		if err == nil {
			err = t.delete(ctx, names)
		}
		if more = truncated && len(page) > 0; err != nil {
			return err
		}
	}
	uploads, err := t.Bucket.Uploads(ctx)
	for _, upload := range uploads {
		if name, ours := strings.CutPrefix(upload.Name, folder); ours && err == nil && doomed(name) {
			err = t.Bucket.AbortUpload(ctx, upload)
		}
	}
	return err
}
