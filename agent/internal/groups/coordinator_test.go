package groups

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// onFakeClock runs a test with a coordinator, and a topic whose number is 1.
func onFakeClock(t *testing.T, test func(*testing.T, *Coordinator, *sharedLog)) {
	synctest.Test(t, func(t *testing.T) {
		log := &sharedLog{state: state.New()}
		log.AppendAll(t.Context(), &state.CreateTopic{Name: "orders", Partitions: 1000})
		c := Start(&agentJournal{sharedLog: log}, Config{InitialDelay: time.Second, OffsetRetention: aWeek})
		defer c.Close()
		test(t, c, log)
	})
}

func commitTo(t *testing.T, c *Coordinator, group string, partitions int32, offset state.GroupOffset) {
	command := &state.CommitOffsets{Group: group, Claim: state.Claim{Generation: -1}, Offsets: map[state.PartitionID]state.GroupOffset{}}
	for index := range partitions {
		command.Offsets[state.PartitionID{Topic: 1, Index: index}] = offset
	}
	if code := c.Commit(t.Context(), command); code != 0 {
		t.Error(kerr.ErrorForCode(code))
	}
}

func TestCommitsOnATimerShareEntriesAndWaitAtMostTheInterval(t *testing.T) {
	onFakeClock(t, func(t *testing.T, c *Coordinator, log *sharedLog) {
		var clients sync.WaitGroup
		for i := range 1000 {
			clients.Go(func() {
				began := time.Now()
				commitTo(t, c, strconv.Itoa(i), 1, state.GroupOffset{Offset: int64(i)})
				if waited := time.Since(began); waited > leisurelyInterval {
					t.Errorf("a commit waited %v", waited)
				}
			})
			time.Sleep(time.Millisecond)
		}
		clients.Wait()
		if entries := log.count() - 1; entries > 51+leisurelyBurst {
			t.Errorf("1,000 commits in a second took %d entries", entries)
		}
		for i := range 1000 {
			if got := log.state.Groups[strconv.Itoa(i)].Offsets[state.PartitionID{Topic: 1}].Offset; got != int64(i) {
				t.Fatalf("group %d is at %d", i, got)
			}
		}
	})
}

func TestWorkersThatCommitAfterEachRecordNeverWait(t *testing.T) {
	for _, workers := range []int{1, 2, 6} {
		onFakeClock(t, func(t *testing.T, c *Coordinator, _ *sharedLog) {
			var clients sync.WaitGroup
			for i := range workers {
				clients.Go(func() {
					began, work := time.Now(), time.Duration(1+i)*time.Millisecond
					for range 100 {
						time.Sleep(work)
						commitTo(t, c, strconv.Itoa(i), 1, state.GroupOffset{})
					}
					if waited := time.Since(began) - 100*work; waited != 0 {
						t.Errorf("one of %d workers waited %v", workers, waited)
					}
				})
			}
			clients.Wait()
		})
	}
}

func TestPressingCommitsDoNotWaitAmongThoseOnATimer(t *testing.T) {
	onFakeClock(t, func(t *testing.T, c *Coordinator, _ *sharedLog) {
		commitTo(t, c, "worker", 1, state.GroupOffset{})
		var clients sync.WaitGroup
		for i := range 1000 {
			clients.Go(func() { commitTo(t, c, strconv.Itoa(i), 1, state.GroupOffset{}) })
			time.Sleep(time.Millisecond)
			began := time.Now()
			switch i % 90 {
			case 33:
				commitTo(t, c, "worker", 1, state.GroupOffset{})
			case 77: // refused, but only by the state
				c.Commit(t.Context(), &state.CommitOffsets{Group: "app" + strconv.Itoa(i), In: &state.CommitTransaction{ID: "app"},
					Offsets: map[state.PartitionID]state.GroupOffset{{Topic: 1}: {}}})
			}
			if waited := time.Since(began); waited != 0 {
				t.Errorf("after %d ms a commit waited %v", i, waited)
			}
		}
		clients.Wait()
	})
}

func TestCommitLargerThanAnEntry(t *testing.T) {
	onFakeClock(t, func(t *testing.T, c *Coordinator, log *sharedLog) {
		commitTo(t, c, "g", 1000, state.GroupOffset{Metadata: strings.Repeat("x", MaxOffsetMetadataBytes)})
		if stored := len(log.state.Groups["g"].Offsets); stored != 1000 {
			t.Errorf("%d offsets of 1,000 were stored", stored)
		}
	})
}

func TestGroupSizeIsBounded(t *testing.T) {
	for name, test := range map[string]struct{ metadata, fit int }{
		"by members": {0, MaxMembers},
		"by bytes":   {MaxMemberBytes - 1000, maxGroupBytes / MaxMemberBytes},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, c *Coordinator, _ *sharedLog) {
				req := &kmsg.JoinGroupRequest{Version: 3, Group: "g", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000,
					ProtocolType: "opaque", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: make([]byte, test.metadata)}}}
				codes, counts := make(chan int16), map[int16]int{}
				for range test.fit + 1 {
					go func() { codes <- c.JoinGroup(t.Context(), Client{}, req).ErrorCode }()
				}
				for range test.fit + 1 {
					counts[<-codes]++
				}
				if counts[0] != test.fit || counts[kerr.GroupMaxSizeReached.Code] != 1 {
					t.Errorf("answers by error code: %v", counts)
				}
			})
		})
	}
}

func TestInvitationsAreBounded(t *testing.T) {
	onFakeClock(t, func(t *testing.T, c *Coordinator, _ *sharedLog) {
		ask := func(group int) int16 {
			return c.JoinGroup(t.Context(), Client{}, &kmsg.JoinGroupRequest{Version: 9, Group: strconv.Itoa(group), SessionTimeoutMillis: 1_800_000,
				ProtocolType: "opaque", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}}}).ErrorCode
		}
		invited := 0
		for ask(invited) == kerr.MemberIDRequired.Code {
			if invited++; invited > invitationBurstBytes/invitationWeight {
				t.Fatal("there is no end to them")
			}
		}
		time.Sleep(maxInvitation)
		synctest.Wait()
		if c.loaded("0") != nil || ask(0) != kerr.MemberIDRequired.Code {
			t.Error("the room that they took was not given back")
		}
	})
}

func aWeek() time.Duration { return 7 * 24 * time.Hour }
