package metadata

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/wait"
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
	header := state.Header{Writer: s.writer, Counter: s.counter + 1, Floor: s.objects.floor(), TimeMs: j.Now().UnixMilli()}
	f, commands := j.queue.launch(header.Writer, header.Counter)
	if f == nil {
		return false
	}
	j.View(func(st *state.State) {
		header.Format, header.View = max(st.Format, f.format), state.View{Place: st.Count, Digest: st.Digest, InBucket: j.inBucket.load()}
	})
	entry := state.EncodeEntry(header, commands...)
	if err := j.send(s, header.Counter, entry, f.luggage); err != nil {
		if tooLarge(err) && !j.queue.recall() {
			j.log.Error("etcd refuses a journal entry as too large: give etcd a --max-request-bytes of 1572864 or more, its default", "bytes", len(entry))
		}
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

// send repeats one transaction until the entry is in etcd, is too large for it, or the session is over.
// The counter's key goes with the session and moves with each entry, so no repeat can land twice or late.
func (j *Journal) send(s *session, counter uint64, entry, luggage []byte) error {
	k, next := j.etcd.keys, strconv.FormatUint(counter, 10)
	puts := []clientv3.Op{
		clientv3.OpPut(k.entry(s.writer, counter), string(entry)),
		clientv3.OpPut(k.counter(s.writer), next, clientv3.WithLease(s.lease())),
		clientv3.OpPut(k.head(), j.cluster.stamp()),
	}
	if key := (state.LuggageKey{Writer: s.writer, Counter: counter}); luggage != nil {
		puts = append(puts, clientv3.OpPut(k.luggage(key), string(luggage)))
		j.luggage.keep(key, luggage)
	}
	op := clientv3.OpTxn([]clientv3.Cmp{holds(k.counter(s.writer), strconv.FormatUint(counter-1, 10))}, puts, []clientv3.Op{clientv3.OpGet(k.counter(s.writer))})
	for tries := 0; ; tries++ {
		response, err := j.etcd.do(s.ctx, requestTimeout, op)
		switch {
		case err == nil:
			return j.checkSent(s, counter, response.Txn())
		case tooLarge(err) && tries == 0:
			return err
		case tooLarge(err):
			j.revoke(s) // an earlier try may yet land through another member, and only the session's end rules that out
		}
		if j.noteError(err); !wait.For(s.ctx, retryPause) {
			return context.Cause(s.ctx)
		}
	}
}

func (j *Journal) checkSent(s *session, counter uint64, txn *clientv3.TxnResponse) error {
	if txn.Succeeded {
		return nil
	}
	switch found := txn.Responses[0].GetResponseRange().Kvs; {
	case len(found) == 0:
		s.end(errSessionLost)
	case string(found[0].Value) == strconv.FormatUint(counter, 10):
		return nil // an earlier try landed
	default:
		j.stop(fmt.Errorf("%w: this agent's counter is %s where it had %d: stop all agents, and rebuild it with `millrace recover`",
			ErrEtcdBehind, found[0].Value, counter-1))
	}
	return context.Cause(s.ctx)
}

// noteError calls for room if a write failed for want of it.
func (j *Journal) noteError(err error) {
	if errors.Is(err, rpctypes.ErrNoSpace) {
		j.refused.Store(true)
		signal(j.full)
	}
}
