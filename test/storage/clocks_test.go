//go:build servers

package storage

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

const (
	eightDays       = 8 * 24 * time.Hour
	clockPartitions = 4
	// upkeepRounds is time for several looks at retention. If the machine is too slow for one, less is shown.
	upkeepRounds = 4 * time.Second
)

// skewed is an agent whose clock can be set.
type skewed struct {
	*rig.Process
	t                *testing.T
	addr, http, file string
}

func startSkewed(t *testing.T, skew time.Duration, args ...string) *skewed {
	a := &skewed{t: t, addr: rig.FreeAddr(t), http: rig.FreeAddr(t), file: filepath.Join(t.TempDir(), "skew")}
	a.set(skew)
	cmd := rig.Build{Faults: true}.Command(t, append(args, "--listen", a.addr, "--http", a.http)...)
	cmd.Env = append(cmd.Env, "FAULTS_SKEW_FILE="+a.file)
	a.Process = rig.Start(t, "agent on "+a.addr, cmd, func() error { return a.shows("/metrics", "millrace_session_healthy 1") })
	return a
}

func (a *skewed) set(skew time.Duration) {
	rig.Must(a.t, os.WriteFile(a.file, []byte(skew.String()), 0o600))
}

func (a *skewed) shows(path, text string) error {
	response, err := http.Get("http://" + a.http + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && !strings.Contains(string(body), text) {
		return fmt.Errorf("%s lacks %q", path, text)
	}
	return err
}

func (a *skewed) awaitDoubt(value int) {
	a.t.Helper()
	rig.Eventually(a.t, "the alarm", func() error { return a.shows("/metrics", fmt.Sprint("\nmillrace_clock_doubted ", value)) })
}

// write adds a record to each partition of the topics.
func (a *skewed) write(topics ...string) {
	a.t.Helper()
	client := connect(a.t, a.addr)
	for _, topic := range topics {
		for partition := range int32(clockPartitions) {
			rig.Must(a.t, client.ProduceSync(rig.Patiently(a.t), &kgo.Record{Topic: topic, Partition: partition, Value: []byte("v")}).FirstErr())
		}
	}
}

// expectFresh finds so many records in each partition, none of them stamped by a wrong clock.
func (a *skewed) expectFresh(records int, topics ...string) {
	a.t.Helper()
	time.Sleep(upkeepRounds)
	for _, topic := range topics {
		rig.Same(a.t, 0, a.expired(topic))
		for partition := range int32(clockPartitions) {
			all := readAll(a.t, a.addr, topic, partition)
			rig.Same(a.t, records, len(all))
			for _, r := range all {
				if age := time.Since(time.UnixMilli(r.Timestamp)); age.Abs() > time.Hour {
					a.t.Fatalf("%s/%d has a record that is dated %v ago", topic, partition, age)
				}
			}
		}
	}
}

// expired counts the records of a topic that are gone.
func (a *skewed) expired(topic string) (count int64) {
	rig.Eventually(a.t, "the log starts", func() error {
		starts, err := kadm.NewClient(connect(a.t, a.addr)).ListStartOffsets(rig.Patiently(a.t), topic)
		count = 0
		starts.Each(func(o kadm.ListedOffset) { count += o.Offset })
		return cmp.Or(err, starts.Error())
	})
	return count
}

func (a *skewed) createTopics() {
	createTopic(a.t, a.addr, "created", clockPartitions, "message.timestamp.before.max.ms=3600000")
	createTopic(a.t, a.addr, "stamped", clockPartitions, "message.timestamp.type=LogAppendTime")
	a.write("created", "stamped")
}

func (a *skewed) expectRetentionToWork() {
	a.t.Helper()
	a.awaitDoubt(0)
	createTopic(a.t, a.addr, "brief", clockPartitions, "retention.ms=1")
	a.write("brief")
	rig.Eventually(a.t, "retention", func() error { return rig.Differs(clockPartitions, a.expired("brief")) })
}

func TestAWrongClockAmongAgents(t *testing.T) {
	t.Parallel()
	etcd, store := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	for name, skew := range map[string]time.Duration{"ahead": eightDays, "behind": -eightDays} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start := func(url string) *skewed {
				return startSkewed(t, 0, "agent", "--etcd", etcd.URLs(), "--etcd-prefix", "/"+name, "--store", url)
			}
			right, wrong := start(store.StoreURL(name)), start(rig.S3URL(store.Addr, name))
			right.createTopics()
			wrong.set(skew)
			wrong.awaitDoubt(1)
			rig.Must(t, wrong.shows("/api/health", "The clocks disagree"))
			wrong.write("created", "stamped")
			right.expectFresh(2, "created", "stamped")
			if !strings.Contains(wrong.Log(), "the clocks disagree") {
				t.Error("the log does not say so")
			}

			// Alone, and wrong from the start.
			wrong.Terminate()
			right.Terminate()
			right.set(skew)
			right.Restart()
			right.awaitDoubt(1)
			right.write("created", "stamped")
			right.expectFresh(3, "created", "stamped")
			right.set(0)
			right.expectRetentionToWork()
		})
	}
}

func TestAWrongClockThatIsTheBucketsToo(t *testing.T) {
	t.Parallel()
	for name, skew := range map[string]time.Duration{"ahead": eightDays, "behind": -eightDays} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dev := startSkewed(t, 0, "dev", "--data", t.TempDir())
			dev.createTopics()
			dev.set(skew)
			dev.awaitDoubt(1)
			dev.write("created", "stamped")
			dev.expectFresh(2, "created", "stamped")
			// Ahead, this looks just like a start after eight days of rest, and the second like any other.
			for range 2 {
				dev.Restart()
				dev.expectFresh(2, "created", "stamped")
			}
			if skew < 0 {
				dev.set(0)
			}
			dev.expectRetentionToWork()
		})
	}
}
