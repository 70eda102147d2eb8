package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// DefaultQuietPeriod is how long Recover watches the bucket for signs of a running agent. It spans three backups.
const DefaultQuietPeriod = 10 * time.Second

const (
	// fenceWait outlasts every sight of the nameplate that can still vouch for an upload.
	fenceWait = sightLasts + sightLasts/4
	// fenceWaitV1 outlasts the 15 s in which a build that knows only format 1 notices the fence.
	fenceWaitV1 = 17 * time.Second
)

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
	// NoAgents is set if no agent can be running, so that the fence need not be waited out.
	NoAgents bool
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
	// JournalEntries and JournalMs are the same, with the entries that intake objects carried.
	JournalEntries uint64 `json:"journal_entries"`
	JournalMs      int64  `json:"journal_ms"`
	// Format is the cluster's now, and RaisedFormat is set if a gap made that necessary.
	Format       format.Version `json:"format"`
	RaisedFormat bool           `json:"raised_format"`
	Topics       int            `json:"topics"`
	Partitions   int            `json:"partitions"`

	// What came from intake objects whose commits were not among those entries.
	ReplayedObjects  int      `json:"replayed_objects"`
	ReplayedRecords  int64    `json:"replayed_records"`
	DuplicateBatches int      `json:"duplicate_batches"`
	NewTopics        []string `json:"new_topics"`
	// Superseded holds the new names of topics that lost their own to a later topic.
	Superseded []string `json:"superseded"`

	// ShortTopics took quick flushes, and so may lack the records of their last seconds.
	ShortTopics []string `json:"short_topics"`

	Gaps    []Gap          `json:"gaps"`
	LeftOut []LeftOut      `json:"left_out"`
	Aborted []AbortedRange `json:"aborted"`
	// Damaged names each intake object that could not be replayed in full, and says why.
	Damaged []string `json:"damaged"`
}

// Gap is offsets that may have been given out, and that no record has now.
type Gap struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// The gap is from FirstOffset up to NextOffset. The records that may have been in it follow from there.
	FirstOffset  int64 `json:"first_offset"`
	NextOffset   int64 `json:"next_offset"`
	MovedRecords int64 `json:"moved_records"`
}

// LeftOut is an intake object of which no record came back.
type LeftOut struct {
	Object string `json:"object"`
	Reason string `json:"reason"`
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
	tip, err := awaitQuiet(ctx, nameplate.Bucket, quietPeriod)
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
	claim := func(kind Kind, checkpoint uint64, payload []byte) error {
		h := headerFor(s.Summary(), kind, checkpoint, time.Now().UnixMilli())
		h.Incarnation = plate.Incarnation
		tip.number++
		_, err := claimNumber(ctx, nameplate.Bucket, tip.number, h, payload)
		if errors.Is(err, errOvertaken) {
			return ErrStillRunning
		}
		return err
	}
	if err := claim(Fence, tip.Checkpoint, nil); err != nil {
		return report, err
	}
	if err := nameplate.write(ctx, plate, nameplate.Bucket.Put); err != nil {
		return report, err
	}
	older := max(s.Format, plate.Format) < format.V2
	if patience := map[bool]time.Duration{false: fenceWait, true: fenceWaitV1}[older]; !options.NoAgents {
		progress(fmt.Sprintf("waiting %s, until no agent can acknowledge any more", patience))
		if !wait.For(ctx, patience) {
			return report, ctx.Err()
		}
	}

	progress("replaying the intake objects that the backup does not know")
	intake, err := listIntake(ctx, nameplate.Bucket)
	if err == nil {
		err = replay(ctx, nameplate.Bucket, s, intake, &report)
	}
	if err != nil {
		return report, err
	}
	late, err := listIntakeSince(ctx, nameplate.Bucket, intake)
	if err != nil {
		return report, err
	}
	if older && len(late) > 0 { // an older build may have acknowledged them
		return report, ErrStillRunning
	}
	for _, id := range late {
		report.LeftOut = append(report.LeftOut, LeftOut{id.Name(), "it came after the fence, so it was never acknowledged, and is kept"})
	}
	progress("filling etcd")
	if err := claim(Checkpoint, tip.number+1, s.Checkpoint()); err != nil {
		return report, err
	}
	report.Format = s.Format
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

// awaitQuiet returns the backup's tip, if the bucket has been still for a while. That spares a cluster which is
// at work from a recovery that was begun by mistake.
func awaitQuiet(ctx context.Context, bucket objectstore.Bucket, period time.Duration) (chainTip, error) {
	before, err := readTip(ctx, bucket)
	if err != nil {
		return before, err
	}
	intake, err := listIntake(ctx, bucket)
	if err != nil {
		return before, err
	}
	if !wait.For(ctx, period) {
		return before, ctx.Err()
	}
	tip, err := readTip(ctx, bucket)
	if err != nil {
		return tip, err
	}
	late, err := listIntakeSince(ctx, bucket, intake)
	if err == nil && (tip.number != before.number || len(late) > 0) {
		err = ErrStillRunning
	}
	return tip, err
}

// listIntake returns the sizes of the intake objects.
func listIntake(ctx context.Context, bucket objectstore.Bucket) (map[segment.ID]int64, error) {
	sizes := map[segment.ID]int64{}
	for object, err := range objectstore.List(ctx, bucket, segment.Intake.Prefix(), "") {
		if err != nil {
			return nil, err
		}
		if l, _, ours := segment.ParseName(object.Name); ours {
			sizes[l.ID] = object.Size
		}
	}
	return sizes, nil
}

// listIntakeSince returns the intake objects that an earlier listing lacks.
func listIntakeSince(ctx context.Context, bucket objectstore.Bucket, earlier map[segment.ID]int64) (late []segment.ID, err error) {
	now, err := listIntake(ctx, bucket)
	for id := range now {
		if _, known := earlier[id]; !known {
			late = append(late, id)
		}
	}
	return late, err
}
