package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// backupWait is how long running agents have to show, by a backup, that the bucket is theirs. They take 3 s.
	backupWait = 30 * time.Second
	backupPoll = time.Second
)

// Repair gives up the lost offsets, by replacing each damaged object with a new one of all that could be
// saved. It uses only what every format has, and may run beside agents; agentsRun says whether any do.
// The journal must have a session, whose first entry the backup has yet to get.
func Repair(ctx context.Context, journal compaction.Journal, bucket objectstore.Bucket, agentsRun bool, damages []*Damage) error {
	var place uint64
	patience := time.Duration(0)
	for _, d := range damages {
		place = max(place, d.place)
	}
	if agentsRun {
		journal.View(func(s *state.State) { place, patience = s.Count, backupWait })
	}
	if err := awaitBackup(ctx, bucket, place, patience); err != nil {
		return err
	}
	w := compaction.New(journal, bucket, compaction.AgentConfig())
	var errs []error
	for _, d := range damages {
		err := d.mend(ctx, w)
		if errors.Is(err, compaction.ErrOvertaken) {
			err = errors.New("its partitions changed meanwhile: run `millrace repair` again")
		}
		if d.Repaired = err == nil; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", d.Object, err))
		}
	}
	return errors.Join(errs...)
}

// awaitBackup makes sure that the bucket is no copy, which would lack objects that the real one has.
func awaitBackup(ctx context.Context, bucket objectstore.Bucket, place uint64, patience time.Duration) error {
	for deadline := time.Now().Add(patience); ; {
		s, err := backup.Load(ctx, bucket)
		switch {
		case err != nil:
			return fmt.Errorf("%w: nothing is given up while the backup cannot show that this bucket is the cluster's", err)
		case s.Count >= place:
			return nil
		case !time.Now().Before(deadline):
			return fmt.Errorf("the backup in this bucket ends at journal entry %d, short of %d, so the bucket may be a copy, and nothing is given up: "+
				"check --store, and that an agent runs and makes backups", s.Count, place)
		}
		if !wait.For(ctx, backupPoll) {
			return ctx.Err()
		}
	}
}
