package agent

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// leaveTimeout bounds the entry by which a stopping agent says so.
const leaveTimeout = time.Second

// admit opens the agent's session, once it is sure that neither store is a copy of the cluster's. From then on
// the agent answers those that come after it, and watches for a recovery's fence.
func (a *Agent) admit(ctx context.Context) error {
	dev := a.config.DataDir != ""
	a.hurrier = backup.NewHurrier(a.journal, a.nameplate.Bucket)
	a.lookout = &backup.Lookout{Nameplate: a.nameplate, Own: a.journal.Nameplate(), Halt: a.journal.Halt, Eager: a.hasQuickTopics}
	admission := &backup.Admission{
		Journal: a.member(), Door: metadata.Door{Journal: a.journal}, Nameplate: a.nameplate, Hurrier: a.hurrier,
		OwnEtcd: dev, OwnBucket: dev && a.config.Store == "",
	}
	if err := admission.Enter(ctx); err != nil {
		return err
	}
	a.onClose(inBackground(admission.Attend, a.lookout.Watch))
	return nil
}

// inBackground runs tasks until stop is called, which waits for them.
func inBackground(tasks ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() { task(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// leave spares the next agent that starts alone from asking whether this one still runs.
func (a *Agent) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	a.journal.MarkTime(ctx)
	metadata.Door{Journal: a.journal}.Leave(ctx)
}

// awaitBucket returns once the bucket holds every entry that this agent has applied, so that they outlast etcd.
func (a *Agent) awaitBucket(ctx context.Context) error {
	place := a.journal.Count()
	if a.journal.Format() < format.V2 {
		return a.hurrier.Await(ctx, place)
	}
	err := a.intake.Carry(ctx, place)
	if err == nil {
		a.journal.ShowCommits(ctx, place)
	}
	return err
}

// beforeEnd is called before whatever may end a transactional id's transaction.
func (a *Agent) beforeEnd(ctx context.Context, id string) error {
	if err := a.journal.Barrier(ctx); err != nil {
		return err
	}
	var traceless bool
	if a.journal.View(func(s *state.State) { traceless = s.LeavesNoTrace(id) }); traceless {
		return a.awaitBucket(ctx)
	}
	return nil
}
