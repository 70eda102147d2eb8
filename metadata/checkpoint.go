package metadata

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
)

// maxPageBytes is the size of a checkpoint's pages, well under etcd's 1.5 MiB a request. For an etcd that
// takes less they are halved, down to minPageBytes.
const (
	maxPageBytes = 512 << 10
	minPageBytes = 4 << 10
)

// manifest names the pages that are the checkpoint. The zero one stands for the empty state.
type manifest struct {
	Attempt string `json:"attempt"`
	Pages   int    `json:"chunks"`
	Bytes   int64  `json:"bytes"`
	// Count is the number of entries that the checkpoint covers.
	Count uint64 `json:"count"`
	// Digest is the state's after them.
	Digest state.Digest `json:"digest,omitempty"`
	// Counters holds the last covered entry of each writer who wrote since the checkpoint before.
	Counters map[uint64]uint64 `json:"counters"`
}

// checkpoint writes the current state to etcd, and then deletes what that makes needless.
func (j *Journal) checkpoint(ctx context.Context) error {
	// Finish the last checkpoint's trim while its manifest still says what to delete.
	e := j.etcd
	trimmed, err := e.trim(ctx)
	if err == nil {
		err = j.Barrier(ctx) // so that it covers all that the last one did
	}
	if err != nil {
		return err
	}
	frozen, err := j.checked(ctx, j.freeze())
	if err != nil {
		return err
	}
	m, err := e.writePages(ctx, frozen.Summary, frozen.checkpoint)
	if err != nil {
		return err
	}
	m.Counters = frozen.counters
	// Another agent's trim deletes an attempt's pages all at once, so the first vouches for the rest.
	// Losing the race to another checkpoint is no fault.
	conditions := []clientv3.Cmp{unchanged(e.keys.manifest(), trimmed.manifestRevision), exists(e.keys.page(m.Attempt, 0)), holds(e.keys.head(), trimmed.cluster.stamp())}
	if _, err := e.when(ctx, bulkTimeout, conditions, clientv3.OpPut(e.keys.manifest(), toJSON(m))); err != nil {
		return fmt.Errorf("writing a checkpoint's manifest: %w", err)
	}
	_, err = e.trim(ctx)
	return err
}

func (e *Etcd) writePages(ctx context.Context, of state.Summary, checkpoint []byte) (manifest, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return manifest{}, err
	}
	packed := encoder.EncodeAll(checkpoint, nil)
	m := manifest{Attempt: rand.Text(), Bytes: int64(len(packed)), Count: of.Count, Digest: of.Digest}
	for size := maxPageBytes; len(packed) > 0; {
		page := packed[:min(size, len(packed))]
		switch _, err := e.do(ctx, bulkTimeout, clientv3.OpPut(e.keys.page(m.Attempt, m.Pages), string(page))); {
		case tooLarge(err) && size > minPageBytes:
			size /= 2
		case err != nil:
			return manifest{}, fmt.Errorf("writing a checkpoint to etcd: %w", err)
		default:
			m.Pages, packed = m.Pages+1, packed[len(page):]
		}
	}
	return m, nil
}

func (e *Etcd) readCheckpoint(ctx context.Context, t top) (*state.State, error) {
	if t.manifest.Pages == 0 {
		return state.New(), nil
	}
	var pages []io.Reader
	for i := range t.manifest.Pages {
		// Pages never change, so they need no revision, which a compaction could take away meanwhile.
		key := e.keys.page(t.manifest.Attempt, i)
		response, err := e.get(ctx, bulkTimeout, key)
		if err != nil {
			return nil, fmt.Errorf("reading the checkpoint from etcd: %w", err)
		}
		if len(response.Kvs) == 0 {
			if now, err := e.readTop(ctx); err != nil || now.manifestRevision != t.manifestRevision {
				return nil, errOvertaken
			}
			return nil, fmt.Errorf("%w: etcd lacks key %s: rebuild it with `millrace recover`", state.ErrDamaged, key)
		}
		pages = append(pages, bytes.NewReader(response.Kvs[0].Value))
	}
	decoder, err := zstd.NewReader(io.MultiReader(pages...), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	raw, err := io.ReadAll(decoder)
	if err != nil {
		return nil, fmt.Errorf("%w: the checkpoint in etcd: %w", state.ErrDamaged, err)
	}
	return state.Restore(raw)
}

// trim deletes the entries that the manifest covers, and the pages that it does not name. It needs no
// session. A full etcd takes the first part, and may refuse the second until it has been defragmented.
func (e *Etcd) trim(ctx context.Context) (top, error) {
	t, err := e.readTop(ctx)
	if err != nil {
		return t, err
	}
	if err := e.trimEntries(ctx, t.manifest); err != nil {
		return t, err
	}
	all, named := e.keys.checkpoints(), e.keys.pages(t.manifest.Attempt)
	_, err = e.when(ctx, bulkTimeout, []clientv3.Cmp{unchanged(e.keys.manifest(), t.manifestRevision)},
		clientv3.OpDelete(all, clientv3.WithRange(named)),
		clientv3.OpDelete(clientv3.GetPrefixRangeEnd(named), clientv3.WithRange(clientv3.GetPrefixRangeEnd(all))))
	if err != nil {
		return t, fmt.Errorf("deleting old checkpoints: %w", err)
	}
	return t, nil
}

// trimEntries deletes each writer's entries up to the manifest's counter for it.
func (e *Etcd) trimEntries(ctx context.Context, m manifest) error {
	for writer, counter := range m.Counters {
		covered := clientv3.OpDelete(e.keys.entry(writer, 0), clientv3.WithRange(e.keys.entry(writer, counter+1)))
		if _, err := e.do(ctx, bulkTimeout, covered); err != nil {
			return fmt.Errorf("trimming the journal: %w", err)
		}
	}
	return nil
}
