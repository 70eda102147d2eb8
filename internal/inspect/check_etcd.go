package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/metadata"
)

const (
	timedWrites = 25
	// slowWrite is several times what an SSD and a round trip between zones take.
	slowWrite = 25 * time.Millisecond
)

// CheckEtcd takes what --etcd-quota and --etcd-shared say.
func (f *Findings) CheckEtcd(ctx context.Context, etcd *metadata.Etcd, quota int64, shared bool) {
	var told []metadata.MemberStatus
	var denied bool
	for _, m := range etcd.Members(ctx) {
		switch {
		case m.Denied:
			denied = true
		case m.Err != nil:
			f.Add("etcd member", Warning, "%s does not answer (%v): start it, or take it out of --etcd", m.Endpoint, m.Err)
		default:
			told = append(told, m)
		}
	}
	if len(told) == 0 {
		f.Add("etcd version", Warning, "etcd does not tell this user: see that it is 3.6.9 or later")
		f.Add("etcd quota", Warning, "etcd does not tell this user its size, so producers are not slowed before it is full: give --etcd-user the role root")
	} else {
		f.checkVersions(told)
		f.checkQuota(told, quota)
	}

	took, err := etcd.TimeWrites(ctx, timedWrites)
	switch {
	case err != nil:
		f.Add("etcd rights", Failure, "%v: give --etcd-user a role that may write under --etcd-prefix, and see `etcdctl alarm list`", err)
		return
	case !shared && (denied || !etcd.MayCompact(ctx)):
		f.Add("etcd rights", Warning, "may write and watch, but not do etcd's upkeep: give --etcd-user the role root, or set etcd's --auto-compaction-retention and pass --etcd-shared")
	default:
		f.Add("etcd rights", OK, "may write, watch and take leases")
	}
	if median(took) > slowWrite {
		f.Add("etcd sync time", Warning, "a write takes %v, and every acknowledgement waits for one: give etcd SSDs of its own, near the agents", median(took))
	} else {
		f.Add("etcd sync time", OK, "%v from a write to its watch (median); slowest %v", median(took), slices.Max(took).Round(time.Millisecond))
	}
}

func (f *Findings) checkVersions(members []metadata.MemberStatus) {
	var versions []string
	for _, m := range members {
		if m.StaleReads {
			f.Add("etcd version", Warning, "%s can serve a stale read: upgrade it to 3.4.42, 3.5.28, 3.6.9 or later", m.Version)
			return
		}
		versions = append(versions, m.Version)
	}
	f.Add("etcd version", OK, "%s", strings.Join(slices.Compact(versions), ", "))
}

func (f *Findings) checkQuota(members []metadata.MemberStatus, given int64) {
	m := slices.MaxFunc(members, func(a, b metadata.MemberStatus) int { return cmp.Compare(a.Used, b.Used) })
	quota := cmp.Or(m.Quota, given)
	size := fmt.Sprintf("%d of %d MiB used", m.Used>>20, quota>>20)
	switch percent := 100 * m.Used / max(quota, 1); {
	case len(m.Alarms) > 0:
		f.Add("etcd quota", Failure, "%s, and it reports %s: free space or raise its quota, then run `etcdctl alarm disarm`", size, strings.Join(m.Alarms, ", "))
	case percent >= metadata.FullAtQuotaPercent:
		f.Add("etcd quota", Failure, "%s, so agents would take no records: raise etcd's --quota-backend-bytes, and --etcd-quota with it", size)
	case percent >= metadata.SlowAtQuotaPercent:
		f.Add("etcd quota", Warning, "%s, so producers would be slowed: raise etcd's --quota-backend-bytes, and --etcd-quota with it", size)
	case m.Quota == 0:
		f.Add("etcd quota", Warning, "%s, if --etcd-quota is right, which this etcd does not tell: make it equal etcd's --quota-backend-bytes", size)
	default:
		f.Add("etcd quota", OK, "%s", size)
	}
}

// CheckPair says whether the two stores hold the same cluster, or are both empty. It founds none.
func (f *Findings) CheckPair(ctx context.Context, etcd *metadata.Etcd, n backup.Nameplate) {
	plate, err := n.ReadNameplate(ctx)
	if err == nil && plate != nil {
		f.Judge("cluster", etcd.Pair(ctx, n), "etcd and the bucket both hold cluster "+plate.ClusterID)
		return
	}
	var hasData bool
	if err == nil {
		hasData, err = n.HoldsData(ctx)
	}
	switch _, inEtcd := etcd.Nameplate(ctx); {
	case err != nil:
	case hasData:
		err = fmt.Errorf("the bucket holds Millrace objects but no %s: restore it, or give --store an unused prefix", backup.NameplateName)
	case inEtcd == nil:
		err = errors.New("etcd holds a cluster, but the bucket is empty: check --store, or give a new cluster its own --etcd-prefix")
	case !errors.Is(inEtcd, metadata.ErrEtcdEmpty):
		err = inEtcd
	}
	f.Judge("cluster", err, "none yet; the first agent will found one")
}
