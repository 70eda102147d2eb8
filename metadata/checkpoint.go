package metadata

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
)

// chunkBytes is the size of a checkpoint's pieces, well under etcd's 1.5 MiB a request.
const chunkBytes = 512 << 10

// manifest names the chunks that are the checkpoint. The zero one stands for the empty state.
type manifest struct {
	Attempt string `json:"attempt"`
	Chunks  int    `json:"chunks"`
	Bytes   int64  `json:"bytes"`
	// Count is the number of entries that the checkpoint covers.
	Count uint64 `json:"count"`
	// Counters holds the last covered entry of each writer who wrote since the checkpoint before.
	Counters map[uint64]uint64 `json:"counters"`
}

// checkpoint writes the current state to etcd, and then deletes what that makes needless.
func (s *Store) checkpoint(ctx context.Context) error {
	// Finish the last checkpoint's trim while its manifest still says what to delete.
	trimmed, err := s.trim(ctx)
	if err != nil {
		return err
	}
	snapshot, counters, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	m, err := s.writeChunks(ctx, snapshot)
	if err != nil {
		return err
	}
	m.Counters = counters
	// Another agent's trim deletes an attempt's chunks all at once, so the first vouches for the rest.
	// Losing the race to another checkpoint is no fault.
	conditions := []clientv3.Cmp{unchanged(s.keys.manifest(), trimmed.manifestRevision), exists(s.keys.chunk(m.Attempt, 0)), holds(s.keys.head(), trimmed.cluster.stamp())}
	if _, err := s.when(ctx, bulkTimeout, conditions, clientv3.OpPut(s.keys.manifest(), toJSON(m))); err != nil {
		return fmt.Errorf("writing a checkpoint's manifest: %w", err)
	}
	_, err = s.trim(ctx)
	return err
}

func (s *Store) writeChunks(ctx context.Context, snapshot *state.State) (manifest, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return manifest{}, err
	}
	packed := encoder.EncodeAll(snapshot.Checkpoint(), nil)
	m := manifest{Attempt: rand.Text(), Bytes: int64(len(packed)), Count: snapshot.Count}
	for chunk := range slices.Chunk(packed, chunkBytes) {
		if _, err := s.do(ctx, bulkTimeout, clientv3.OpPut(s.keys.chunk(m.Attempt, m.Chunks), string(chunk))); err != nil {
			return manifest{}, fmt.Errorf("writing a checkpoint to etcd: %w", err)
		}
		m.Chunks++
	}
	return m, nil
}

func (s *Store) readCheckpoint(ctx context.Context, t top) (*state.State, error) {
	if t.manifest.Chunks == 0 {
		return state.New(), nil
	}
	var chunks []io.Reader
	for i := range t.manifest.Chunks {
		// Chunks never change, so they need no revision, which a compaction could take away meanwhile.
		key := s.keys.chunk(t.manifest.Attempt, i)
		response, err := s.get(ctx, bulkTimeout, key)
		if err != nil {
			return nil, fmt.Errorf("reading the checkpoint from etcd: %w", err)
		}
		if len(response.Kvs) == 0 {
			if now, err := s.readTop(ctx); err != nil || now.manifestRevision != t.manifestRevision {
				return nil, errOvertaken
			}
			return nil, fmt.Errorf("%w: etcd lacks key %s: rebuild it with `millrace recover`", state.ErrDamaged, key)
		}
		chunks = append(chunks, bytes.NewReader(response.Kvs[0].Value))
	}
	decoder, err := zstd.NewReader(io.MultiReader(chunks...), zstd.WithDecoderConcurrency(1))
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

// trim deletes the entries that the manifest covers, and the chunks that it does not name. It needs no
// session. A full etcd takes the first part, and may refuse the second until it has been defragmented.
func (s *Store) trim(ctx context.Context) (top, error) {
	t, err := s.readTop(ctx)
	if err != nil {
		return t, err
	}
	if err := s.trimEntries(ctx, t.manifest); err != nil {
		return t, err
	}
	all, named := s.keys.checkpoints(), s.keys.chunks(t.manifest.Attempt)
	_, err = s.when(ctx, bulkTimeout, []clientv3.Cmp{unchanged(s.keys.manifest(), t.manifestRevision)},
		clientv3.OpDelete(all, clientv3.WithRange(named)),
		clientv3.OpDelete(clientv3.GetPrefixRangeEnd(named), clientv3.WithRange(clientv3.GetPrefixRangeEnd(all))))
	if err != nil {
		return t, fmt.Errorf("deleting old checkpoints: %w", err)
	}
	return t, nil
}

// trimEntries deletes each writer's entries up to the manifest's counter for it.
func (s *Store) trimEntries(ctx context.Context, m manifest) error {
	for writer, counter := range m.Counters {
		covered := clientv3.OpDelete(s.keys.entry(writer, 0), clientv3.WithRange(s.keys.entry(writer, counter+1)))
		if _, err := s.do(ctx, bulkTimeout, covered); err != nil {
			return fmt.Errorf("trimming the journal: %w", err)
		}
	}
	return nil
}
