package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/objectstore"
)

// An agent that starts alone has nobody to vouch for its bucket, and the others may only be cut off from etcd.
// So it leaves a probe in its bucket, and its name in etcd. An agent that comes back looks for that probe.

// becomeTenant reports false if another agent has come meanwhile.
func (a *Admission) becomeTenant(ctx context.Context) (bool, error) {
	bucket, writer := a.Nameplate.Bucket, a.Door.Writer()
	previous, err := a.Door.Tenant(ctx)
	if err != nil || writer == 0 || previous == writer {
		return previous == writer && writer != 0, err
	}
	if err := bucket.Put(ctx, probeName(writer), []byte{1}); err != nil {
		return false, fmt.Errorf("writing to bucket %s: %w", a.Nameplate, err)
	}
	became, err := a.Door.BecomeTenant(ctx, writer)
	if became && previous != 0 {
		_ = bucket.Delete(ctx, probeName(previous)) // it is one byte
	}
	return became, err
}

// readmit stops an agent that has been away, if the cluster has gone on in another bucket.
func (a *Admission) readmit(ctx context.Context) error {
	tenant, err := a.Door.Tenant(ctx)
	if err != nil || tenant == a.tenant {
		return err
	}
	if _, err = a.Nameplate.Bucket.Get(ctx, probeName(tenant), 0, 1); err == nil {
		a.tenant = tenant
	} else if still, _ := a.Door.Tenant(ctx); still == tenant && errors.Is(err, objectstore.ErrNotFound) {
		a.Journal.Halt(fmt.Errorf("while this agent had no session, the cluster went on in another bucket than %s: %w: give --store as the running agents have it",
			a.Nameplate, ErrOtherBucket))
	}
	return err
}
