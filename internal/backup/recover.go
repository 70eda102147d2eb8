package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// DefaultQuietPeriod is how long Recover watches the bucket for signs of a running agent. It spans three backups.
const DefaultQuietPeriod = 10 * time.Second

// ErrStillRunning means that an agent of the old cluster is writing to the bucket.
var ErrStillRunning = errors.New("objects still appear in the bucket: stop every agent of the old cluster, and run `millrace recover` again")

// Target is the etcd that Recover fills, such as a *metadata.Etcd.
type Target interface {
	Nameplate(ctx context.Context) (metadata.Nameplate, error)
	Install(ctx context.Context, clusterID string, recovered *state.State) error
}

// RecoverOptions adjusts Recover.
type RecoverOptions struct {
	// QuietPeriod is DefaultQuietPeriod if it is zero.
	QuietPeriod time.Duration
	// Progress, if set, is told of each step as it begins.
	Progress func(step string)
}

// Report says what a recovery found and did.
type Report struct {
	ClusterID   string `json:"cluster_id"`
	Incarnation uint32 `json:"incarnation"`
	// BackupEntries is the length of the journal in the backup, and BackupMs when the last of it was copied.
	BackupEntries uint64 `json:"backup_entries"`
	BackupMs      int64  `json:"backup_ms"`
	Topics        int    `json:"topics"`
	Partitions    int    `json:"partitions"`

	// What came from intake objects that the backup did not know.
	ReplayedObjects  int      `json:"replayed_objects"`
	ReplayedRecords  int64    `json:"replayed_records"`
	DuplicateBatches int      `json:"duplicate_batches"`
	NewTopics        []string `json:"new_topics"`
	// Superseded holds the new names of topics that lost their own to a later topic.
	Superseded []string `json:"superseded"`

	Aborted []AbortedRange `json:"aborted"`
	// Damaged names each intake object that could not be replayed in full, and says why.
	Damaged []string `json:"damaged"`
}

// AbortedRange is the part, in one partition, of a transaction that recovery aborted.
type AbortedRange struct {
	// TransactionalID is empty if the backup did not know it.
	TransactionalID string `json:"transactional_id"`
	ProducerID      int64  `json:"producer_id"`
	Topic           string `json:"topic"`
	Partition       int32  `json:"partition"`
	FirstOffset     int64  `json:"first_offset"`
	MarkerOffset    int64  `json:"marker_offset"`
}

// Recover rebuilds a cluster in an empty etcd from its bucket alone. It deletes nothing, and may be
// run again if it is cut short.
func Recover(ctx context.Context, etcd Target, nameplate Nameplate, options RecoverOptions) (report Report, err error) {
	progress := options.Progress
	if progress == nil {
		progress = func(string) {}
	}
	plate, err := checkRecoverable(ctx, etcd, nameplate)
	if err != nil {
		return report, err
	}
	quietPeriod := cmp.Or(options.QuietPeriod, DefaultQuietPeriod)
	progress(fmt.Sprintf("watching the bucket for %s, to be sure that no agent is writing", quietPeriod))
	tip, intake, err := awaitQuiet(ctx, nameplate.Bucket, quietPeriod)
	if err != nil {
		return report, err
	}
	progress("loading the backup")
	s, backupMs, err := loadChain(ctx, nameplate.Bucket, tip)
	if err != nil {
		return report, err
	}
	plate.Incarnation = max(plate.Incarnation, tip.Incarnation) + 1
	report = Report{ClusterID: plate.ClusterID, Incarnation: plate.Incarnation, BackupEntries: s.Count, BackupMs: backupMs}

	// From the fence on, no old agent can extend the backup, and so none can delete what it refers to.
	progress("fencing the old agents")
	claim := func(h Header, payload []byte) error {
		tip.number++
		h.Incarnation, h.Count, h.WrittenMs = plate.Incarnation, s.Count, time.Now().UnixMilli()
		_, err := claimNumber(ctx, nameplate.Bucket, tip.number, h, payload)
		if errors.Is(err, errOvertaken) {
			return ErrStillRunning
		}
		return err
	}
	if err := claim(Header{Kind: Fence, Checkpoint: tip.Checkpoint}, nil); err != nil {
		return report, err
	}
	if err := nameplate.write(ctx, plate, nameplate.Bucket.Put); err != nil {
		return report, err
	}

	progress("replaying the intake objects that the backup does not know")
	if err := replay(ctx, nameplate.Bucket, s, intake, &report); err != nil {
		return report, err
	}
	if _, err := listUnchangedIntake(ctx, nameplate.Bucket, intake); err != nil {
		return report, err
	}
	progress("filling etcd")
	if err := claim(Header{Kind: Checkpoint, Checkpoint: tip.number + 1}, s.Checkpoint()); err != nil {
		return report, err
	}
	report.Topics, report.Partitions = len(s.Topics), s.PartitionCount()
	return report, etcd.Install(ctx, plate.ClusterID, s)
}

func checkRecoverable(ctx context.Context, etcd Target, nameplate Nameplate) (metadata.Nameplate, error) {
	switch held, err := etcd.Nameplate(ctx); {
	case err == nil:
		return held, fmt.Errorf("etcd already holds cluster %s: recover into an empty etcd, or under another --etcd-prefix", held.ClusterID)
	case !errors.Is(err, metadata.ErrEtcdEmpty):
		return held, err
	}
	return nameplate.Require(ctx)
}

// awaitQuiet returns the backup's tip and the intake objects, if neither has grown for a while.
func awaitQuiet(ctx context.Context, bucket objectstore.Bucket, period time.Duration) (chainTip, map[segment.ID]int64, error) {
	before, err := readTip(ctx, bucket)
	if err != nil {
		return before, nil, err
	}
	intake, err := listUnchangedIntake(ctx, bucket, nil)
	if err != nil {
		return before, nil, err
	}
	select {
	case <-time.After(period):
	case <-ctx.Done():
		return before, nil, ctx.Err()
	}
	tip, err := readTip(ctx, bucket)
	if err != nil {
		return tip, nil, err
	}
	if tip.number != before.number {
		return tip, nil, ErrStillRunning
	}
	intake, err = listUnchangedIntake(ctx, bucket, intake)
	return tip, intake, err
}

// listUnchangedIntake returns the sizes of the intake objects. Given an earlier listing, it fails if there is a new one.
func listUnchangedIntake(ctx context.Context, bucket objectstore.Bucket, earlier map[segment.ID]int64) (map[segment.ID]int64, error) {
	sizes := map[segment.ID]int64{}
	for object, err := range objectstore.List(ctx, bucket, segment.Intake.Prefix(), "") {
		if err != nil {
			return nil, err
		}
		if l, _, ours := segment.ParseName(object.Name); ours {
			if _, known := earlier[l.ID]; earlier != nil && !known {
				return nil, ErrStillRunning
			}
			sizes[l.ID] = object.Size
		}
	}
	return sizes, nil
}
