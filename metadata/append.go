package metadata

import (
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

// appendUntilLost writes waiting commands, one entry at a time, for as long as the session lasts.
func (j *Journal) appendUntilLost(s *session) {
	for s.ctx.Err() == nil {
		if !j.appendEntry(s) {
			select {
			case <-j.queue.waiting:
			case <-s.ctx.Done():
			}
		}
	}
}

// appendEntry sends the next entry and waits until it is applied, or the session is over.
// It reports false if there was nothing to send.
func (j *Journal) appendEntry(s *session) bool {
	// The floor is read first. An object that is finished by now had its command applied or withdrawn.
	header := state.Header{Writer: s.writer, Counter: s.counter + 1, Floor: s.objects.floor(), TimeMs: wallclock.Now().UnixMilli()}
	f, commands := j.queue.launch(header.Writer, header.Counter)
	if f == nil {
		return false
	}
	entry := state.EncodeEntry(header, commands...)
	if !j.send(s, header.Counter, entry) {
		return true
	}
	s.counter++
	j.appends.Add(1)
	j.appendedBytes.Add(int64(len(entry)))
	select {
	case <-f.landed:
	case <-s.ctx.Done():
	}
	return true
}

// send repeats one transaction until the entry is in etcd, or the session is over. The counter's key
// goes with the session and moves with each entry, so no repeat can land twice or late.
func (j *Journal) send(s *session, counter uint64, entry []byte) bool {
	k, next := j.etcd.keys, strconv.FormatUint(counter, 10)
	op := clientv3.OpTxn(
		[]clientv3.Cmp{holds(k.counter(s.writer), strconv.FormatUint(counter-1, 10))},
		[]clientv3.Op{
			clientv3.OpPut(k.entry(s.writer, counter), string(entry)),
			clientv3.OpPut(k.counter(s.writer), next, clientv3.WithLease(s.lease())),
			clientv3.OpPut(k.head(), j.cluster.stamp()),
		},
		[]clientv3.Op{clientv3.OpGet(k.counter(s.writer))})
	for {
		response, err := j.etcd.do(s.ctx, requestTimeout, op)
		if err == nil {
			txn := response.Txn()
			if txn.Succeeded {
				return true
			}
			found := txn.Responses[0].GetResponseRange().Kvs
			if len(found) == 0 {
				s.end(errSessionLost)
				return false
			}
			if string(found[0].Value) == next {
				return true // an earlier try landed
			}
			j.stop(fmt.Errorf("%w: this agent's counter is %s where it had %d: stop all agents, and rebuild it with `millrace recover`",
				ErrEtcdBehind, found[0].Value, counter-1))
			return false
		}
		j.noteError(err)
		if !pause(s.ctx, retryPause) {
			return false
		}
	}
}

// noteError calls for room if a write failed for want of it.
func (j *Journal) noteError(err error) {
	if errors.Is(err, rpctypes.ErrNoSpace) {
		signal(j.space.full)
	}
}
