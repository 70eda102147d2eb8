package settings

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// The flags make topics quick only by way of the state, so that all agents change over at one place in the journal.
// Any agent takes that back as soon as it sees one that asks for the bucket.

const ackAfterFlag = "--ack-after"

// ackStanding is all that decides the default of millrace.ack.after at a moment.
type ackStanding struct {
	// allQuick is set if every agent asks for etcd, and agreed once two or more have for agreeTime.
	allQuick, several, agreed bool
	altered                   string
	remembered                int64
	canRemember, unused       bool
}

func (k *Keeper) lookAtAckAfter() ackStanding {
	members := k.journal.Roster().Members
	s := ackStanding{allQuick: k.own.Quick, several: len(members) > 1}
	for _, m := range members {
		s.allQuick = s.allQuick && m.Flags[state.QuickFlag] != 0
	}
	k.journal.View(func(st *state.State) {
		s.altered, s.remembered = st.Defaults[topicconfig.AckAfter], st.Flags[state.QuickFlag]
		s.canRemember, s.unused = st.Format >= format.V2, len(st.Topics) == 0
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !s.allQuick || !s.several:
		k.allQuickSince = time.Time{}
	case k.allQuickSince.IsZero():
		k.allQuickSince = time.Now()
	default:
		s.agreed = time.Since(k.allQuickSince) >= agreeTime
	}
	return s
}

func (k *Keeper) rememberAckAfter(ctx context.Context, starting bool) error {
	switch s := k.lookAtAckAfter(); {
	case s.remembered != 0 && !s.allQuick:
		return k.append(ctx, &state.RememberFlag{Setting: state.QuickFlag, Was: s.remembered})
	case s.remembered == 0 && s.allQuick && s.canRemember && (s.agreed || k.own.Sole || starting && s.unused):
		return k.append(ctx, &state.RememberFlag{Setting: state.QuickFlag, Ms: 1})
	}
	return nil
}

// overrules is for an agent that asks for etcd.
func (s ackStanding) overrules() string {
	const set = "`millrace cluster config set " + topicconfig.AckAfter + "=" + topicconfig.AfterEtcd + "`"
	switch {
	case s.altered == topicconfig.AfterBucket:
		return fmt.Sprintf("It is etcd here, but %s is set to bucket for the cluster. Drop the flag, or run `millrace cluster config unset %[1]s`.", topicconfig.AckAfter)
	case s.altered != "" || s.remembered != 0:
		return ""
	case !s.canRemember:
		return "It is etcd here, but there are no quick topics before `millrace upgrade finalize`."
	case !s.allQuick:
		return "It is etcd here and bucket on another agent, and bucket holds. Give all agents the same."
	case s.several:
		return fmt.Sprintf("It is etcd on all agents, and holds once it has been for %v. To have it at once, run %s.", agreeTime, set)
	}
	return "It is etcd here, but one agent cannot weaken what the cluster has promised. Drop the flag, or run " + set + "."
}
