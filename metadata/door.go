package metadata

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// The values of a question's key.
const (
	asked   = "asked"
	seen    = "seen"
	notSeen = "not seen"
)

// Door is how an agent that is joining, and has a session but no slots, deals with those that are in.
type Door struct{ Journal *Journal }

// Company says who else is there.
type Company struct {
	// Answering counts agents in the roster that answer questions, and Silent those of a build that does not.
	Answering, Silent int
	// Earlier counts sessions that opened before this agent's, in the roster or on their way to it.
	Earlier int
}

// Alone reports whether there is nobody to wait for.
func (c Company) Alone() bool { return c == Company{} }

// Writer names this agent's session, and is zero while it has none.
func (d Door) Writer() uint64 { return d.Journal.writer() }

// Company looks who else is there.
func (d Door) Company(ctx context.Context) (c Company, err error) {
	j, own := d.Journal, d.Writer()
	r, err := j.etcd.Roster(ctx)
	if err != nil {
		return c, err
	}
	for _, m := range r.sessions {
		if m.Reads >= format.V2 {
			c.Answering++
		} else {
			c.Silent++
		}
	}
	open, err := j.etcd.get(ctx, requestTimeout, j.etcd.keys.counters(), clientv3.WithPrefix(), clientv3.WithKeysOnly(),
		clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	if err != nil {
		return c, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	for _, kv := range open.Kvs {
		if string(kv.Key) == j.etcd.keys.counter(own) {
			break
		}
		c.Earlier++
	}
	return c, nil
}

// Ask asks the agents in the roster whether they see what this one has put in its bucket, unless it has
// asked already. It returns their answer, if there is one yet.
func (d Door) Ask(ctx context.Context, writer uint64) (answered, sees bool, err error) {
	e := d.Journal.etcd
	key := e.keys.question(writer)
	response, err := e.do(ctx, requestTimeout, clientv3.OpTxn([]clientv3.Cmp{absent(key)},
		[]clientv3.Op{clientv3.OpPut(key, asked, clientv3.WithLease(clientv3.LeaseID(writer)))}, []clientv3.Op{clientv3.OpGet(key)}))
	if err != nil || response.Txn().Succeeded {
		return false, false, err
	}
	answer := string(response.Txn().Responses[0].GetResponseRange().Kvs[0].Value)
	return answer != asked, answer == seen, nil
}

// Withdraw takes a question away. If that fails, it goes with the session.
func (d Door) Withdraw(ctx context.Context, writer uint64) {
	_, _ = d.Journal.etcd.do(ctx, requestTimeout, clientv3.OpDelete(d.Journal.etcd.keys.question(writer)))
}

// Asked returns a channel that receives when there may be a question.
func (d Door) Asked() <-chan struct{} { return d.Journal.asked }

// Answer answers each open question by look, unless that fails.
func (d Door) Answer(ctx context.Context, look func(writer uint64) (sees bool, err error)) error {
	e := d.Journal.etcd
	questions, err := e.get(ctx, requestTimeout, e.keys.questions(), clientv3.WithPrefix())
	if err != nil {
		return err
	}
	for _, kv := range questions.Kvs {
		writer, err := strconv.ParseUint(strings.TrimPrefix(string(kv.Key), e.keys.questions()), 16, 64)
		if err != nil || string(kv.Value) != asked {
			continue
		}
		sees, err := look(writer)
		if err == nil {
			answer := clientv3.OpPut(string(kv.Key), map[bool]string{true: seen, false: notSeen}[sees], clientv3.WithIgnoreLease())
			_, err = e.when(ctx, requestTimeout, []clientv3.Cmp{unchanged(string(kv.Key), kv.ModRevision)}, answer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Tenant returns the session of the last agent that started alone while others may only have been away, or zero.
func (d Door) Tenant(ctx context.Context) (uint64, error) {
	response, err := d.Journal.etcd.get(ctx, requestTimeout, d.Journal.etcd.keys.tenant())
	if err != nil || len(response.Kvs) == 0 {
		return 0, err
	}
	return strconv.ParseUint(string(response.Kvs[0].Value), 16, 64)
}

// BecomeTenant reports false if there is an agent in the roster.
func (d Door) BecomeTenant(ctx context.Context, writer uint64) (bool, error) {
	e := d.Journal.etcd
	response, err := e.when(ctx, requestTimeout, []clientv3.Cmp{absent(e.keys.agents()).WithPrefix()}, clientv3.OpPut(e.keys.tenant(), strconv.FormatUint(writer, 16)))
	return err == nil && response.Succeeded, err
}

// OnReturn sets a check that every later session must pass before it is used. It is repeated until it does.
func (d Door) OnReturn(check func(context.Context) error) { d.Journal.onReturn.Store(&check) }

// Leave says in the journal that this agent is stopping, with a command that changes nothing.
func (d Door) Leave(ctx context.Context) {
	if writer := d.Writer(); writer != 0 {
		d.Journal.AppendAll(ctx, &state.EndSessions{Writers: []uint64{writer}})
	}
}

// AllLeft reports whether every other session that the state holds is known to have called Leave. If not,
// its agent has died, or runs on against the etcd that this one is a copy of.
func (d Door) AllLeft() bool {
	j, staying := d.Journal, map[uint64]bool{}
	j.mu.RLock()
	for writer := range j.state.Sessions {
		staying[writer] = true
	}
	entries := slices.Clone(j.tail.Entries)
	j.mu.RUnlock()
	delete(staying, d.Writer())
	for i := len(entries) - 1; i >= 0 && len(staying) > 0; i-- {
		entry, _ := state.DecodeEntry(entries[i]) // it has been applied, so it decodes
		for _, command := range entry.Commands {
			if end, ok := command.(*state.EndSessions); ok && slices.Contains(end.Writers, entry.Writer) {
				delete(staying, entry.Writer)
			}
		}
	}
	return len(staying) == 0
}
