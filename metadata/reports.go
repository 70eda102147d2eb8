package metadata

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Report shows the other agents a few figures of this one's, until it reports again or its session
// ends. Reports are for people to look at: they are not part of the state.
func (s *Slots) Report(ctx context.Context, report []byte) error {
	_, err := s.journal.putLeased(ctx, s.journal.etcd.keys.report(s.journal.writer()), report)
	return err
}

// putLeased writes a key that goes with the session, and returns its revision.
func (j *Journal) putLeased(ctx context.Context, key string, value []byte) (int64, error) {
	session := j.session.Load()
	if session == nil {
		return 0, ErrUnavailable
	}
	response, err := j.etcd.do(ctx, requestTimeout, clientv3.OpPut(key, string(value), clientv3.WithLease(session.lease())))
	if err != nil {
		return 0, err
	}
	return response.Put().Header.Revision, nil
}

// Reports returns the other agents' last reports, by node id.
func (s *Slots) Reports(ctx context.Context) (map[int32][]byte, error) {
	j := s.journal
	response, err := j.etcd.get(ctx, requestTimeout, j.etcd.keys.reports(), clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	reports := map[int32][]byte{}
	for _, m := range s.Roster().Members {
		for _, kv := range response.Kvs {
			if uint64(kv.Lease) == m.writer && m.writer != j.writer() {
				reports[m.NodeID] = kv.Value
			}
		}
	}
	return reports, nil
}
