//go:build servers

package groups

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func kcat(t *testing.T, broker, group string, flags ...string) *exec.Cmd {
	return rig.Command(t, "kcat", slices.Concat([]string{"-b", broker, "-G", group, "-u", "-X", "heartbeat.interval.ms=200",
		"-X", "session.timeout.ms=6000"}, flags, []string{topic})...)
}

// awaitShares waits for a stable group whose members have so many partitions each, by client id.
func awaitShares(ctx context.Context, t *testing.T, client *kgo.Client, group, want string) {
	t.Helper()
	rig.Eventually(t, "shares of "+want, func() error {
		described, err := kadm.NewClient(client).DescribeGroups(ctx, group)
		var shares []string
		for _, m := range described[group].Members {
			if assigned, ok := m.Assigned.AsConsumer(); ok && len(assigned.Topics) == 1 {
				shares = append(shares, fmt.Sprint(m.ClientID, "=", len(assigned.Topics[0].Partitions)))
			}
		}
		if slices.Sort(shares); strings.Join(shares, " ") != want {
			return fmt.Errorf("they are %v (%v)", shares, err)
		}
		return nil
	})
}

func TestKcatMembersTakeOver(t *testing.T) {
	broker := startBroker(t)
	client, ctx := withTopic(t, 12, broker)
	for _, strategy := range []string{"range", "cooperative-sticky"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			member := func(name string, flags ...string) *exec.Cmd {
				return kcat(t, broker, strategy, append(flags, "-X", "client.id="+name, "-X", "partition.assignment.strategy="+strategy, "-X", "auto.offset.reset=earliest")...)
			}
			unread, pipe, err := os.Pipe()
			rig.Must(t, err)
			t.Cleanup(func() { _, _ = unread.Close(), pipe.Close() })
			stuck := member("stuck", "-X", "max.poll.interval.ms=7000", "-f", strings.Repeat("%s", 100))
			stuck.Stdout = pipe
			stays := member("stays", "-f", "")
			rig.Start(t, "kcat that stays", stays, nil)
			leaves, dies := rig.Start(t, "kcat that leaves", member("leaves", "-f", ""), nil), rig.Start(t, "kcat that dies", member("dies", "-f", ""), nil)
			awaitShares(ctx, t, client, strategy, "dies=4 leaves=4 stays=4")
			leaves.Terminate()
			awaitShares(ctx, t, client, strategy, "dies=6 stays=6")
			dies.Kill()
			awaitShares(ctx, t, client, strategy, "stays=12")

			// Its first record fills the pipe, so it stops polling, though it goes on with its heartbeats.
			rig.Start(t, "kcat that gets stuck", stuck, nil)
			awaitShares(ctx, t, client, strategy, "stays=6 stuck=6")
			for partition := range int32(12) {
				rig.Must(t, client.ProduceSync(ctx, &kgo.Record{Partition: partition, Value: make([]byte, 20_000)}).FirstErr())
			}
			awaitShares(ctx, t, client, strategy, "stays=12")
		})
	}
}

func TestKcatStartsWhereItShould(t *testing.T) {
	broker := startBroker(t)
	client, ctx := withTopic(t, 1, broker)
	reads := func(group, reset, want string) {
		t.Helper()
		if got := rig.Run(t, kcat(t, broker, group, "-e", "-f", "%s", "-X", "auto.offset.reset="+reset)); got != want {
			t.Errorf("group %s with reset %s read %q, want %q", group, reset, got, want)
		}
	}
	rig.Must(t, client.ProduceSync(ctx, kgo.StringRecord("a"), kgo.StringRecord("b")).FirstErr())
	reads("first", "earliest", "ab")
	reads("second", "latest", "")
	rig.Must(t, client.ProduceSync(ctx, kgo.StringRecord("c")).FirstErr())
	reads("first", "latest", "c")
	reads("third", "earliest", "abc")
	if stdout, stderr, _ := rig.Try(kcat(t, broker, "fourth", "-e", "-X", "auto.offset.reset=error")); stdout != "" || !strings.Contains(stderr, "No offset stored") {
		t.Errorf("with no reset and no commit kcat printed %q and %q", stdout, stderr)
	}
}
