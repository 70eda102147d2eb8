package metadata

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// failuresUntilOff is how often in a row a guard may fail for another reason than its rights. One member
// of three being down seldom makes that many.
const failuresUntilOff = 12

// guard is something that keeps etcd from filling, and that etcd may not let this agent do.
type guard struct {
	whenOff  string
	failures atomic.Int64
}

func (g *guard) off() bool { return g.failures.Load() >= failuresUntilOff }

// note takes the outcome of a try, logs when the guard goes off, and reports whether the try worked.
func (g *guard) note(j *Journal, err error) bool {
	wasOff := g.off()
	switch {
	case err == nil:
		g.failures.Store(0)
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		g.failures.Store(failuresUntilOff)
	case j.Healthy():
		g.failures.Add(1)
	}
	if g.off() && !wasOff {
		j.log.Warn(g.whenOff, "cause", err)
	}
	return err == nil
}

func (e *Etcd) status(ctx context.Context, endpoint string) (*clientv3.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return e.client.Status(ctx, endpoint)
}

// firstWithoutStaleReads holds the release of each older series that fixed etcd-io/etcd#20418.
var firstWithoutStaleReads = []semver.Version{{Major: 3, Minor: 4, Patch: 42}, {Major: 3, Minor: 5, Patch: 28}, {Major: 3, Minor: 6, Patch: 9}}

func servesStaleReads(version string) bool {
	v, err := semver.NewVersion(version)
	return err == nil && slices.ContainsFunc(firstWithoutStaleReads, func(fixed semver.Version) bool {
		return v.Major == fixed.Major && v.Minor == fixed.Minor && v.LessThan(fixed)
	})
}

func warnOfStaleReads(j *Journal) {
	for _, endpoint := range j.etcd.endpoints() {
		if status, err := j.etcd.status(j.ctx, endpoint); err == nil && servesStaleReads(status.Version) {
			j.log.Warn("this etcd can serve a stale read, which a client may see as an old offset: upgrade it to 3.4.42, 3.5.28, 3.6.9 or later", "member", endpoint, "version", status.Version)
			return
		}
	}
}
