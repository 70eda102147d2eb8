package metadata

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Report shows the other agents a few figures of this one's, until it reports again or its session
// ends. Reports are for people to look at: they are not part of the state.
func (s *Slots) Report(ctx context.Context, report []byte) error {
	j := s.journal
	session := j.session.Load()
	if session == nil {
		return ErrUnavailable
	}
	_, err := j.etcd.do(ctx, requestTimeout, clientv3.OpPut(j.etcd.keys.report(session.writer), string(report), clientv3.WithLease(session.lease())))
	return err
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
