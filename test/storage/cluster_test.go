//go:build servers

package storage

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

const loadPartitions = 4

// load is an idempotent producer that keeps writing to topic t, and remembers what was acknowledged.
type load struct {
	stop  func()
	mu    sync.Mutex
	acked [loadPartitions][]seen
}

func startLoad(t *testing.T, addrs ...string) *load {
	ctx, cancel := context.WithCancel(t.Context())
	client := connect(t, strings.Join(addrs, ","), kgo.MaxBufferedRecords(400))
	l := &load{}
	var producing sync.WaitGroup
	producing.Go(func() {
		for serial := 0; ctx.Err() == nil; serial++ {
			r := &kgo.Record{Topic: "t", Partition: int32(serial % loadPartitions), Value: jsonValue(fmt.Sprint(serial))}
			client.Produce(ctx, r, func(r *kgo.Record, err error) {
				l.mu.Lock()
				defer l.mu.Unlock()
				if err == nil {
					l.acked[r.Partition] = append(l.acked[r.Partition], see(r))
				}
			})
		}
	})
	l.stop = sync.OnceFunc(func() { cancel(); client.Close(); producing.Wait() })
	t.Cleanup(l.stop)
	return l
}

func (l *load) records(partition int32) []seen {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acked[partition]
}

func objectsUnder(t testing.TB, store *rig.MinIO, prefix string) (last string, count int) {
	for object := range store.Client.ListObjectsIter(t.Context(), rig.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		rig.Must(t, object.Err)
		last, count = object.Key, count+1
	}
	return last, count
}

func awaitMoreSegments(t *testing.T, store *rig.MinIO) {
	t.Helper()
	_, before := objectsUnder(t, store, "c/topics/")
	rig.Eventually(t, "another segment", func() error {
		if _, now := objectsUnder(t, store, "c/topics/"); now <= before {
			return errors.New("none yet")
		}
		return nil
	})
}

func TestAgentsKilledWhileTheySeal(t *testing.T) {
	t.Parallel()
	etcd, store := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	agents := []*rig.Agent{rig.StartAgent(t, etcd.URLs(), store.StoreURL("c")), rig.StartAgent(t, etcd.URLs(), rig.S3URL(store.Addr, "c"))}
	createTopic(t, agents[0].Addr, "t", loadPartitions, "segment.bytes=1048576")
	l := startLoad(t, agents[0].Addr, agents[1].Addr)
	for round := range 3 {
		awaitMoreSegments(t, store)
		agents[round%2].Restart()
	}
	awaitMoreSegments(t, store)
	l.stop()
	for partition := range int32(loadPartitions) {
		want, got := l.records(partition), readAll(t, agents[1].Addr, "t", partition)
		rig.Same(t, want, got[:min(len(want), len(got))])
	}
	if out := rig.Run(t, rig.Millrace(t, "verify", "--etcd", etcd.URLs(), "--store", store.StoreURL("c"))); !strings.Contains(out, " 0 problems") {
		t.Error(out)
	}
}

func TestRecoveryAfterEtcdIsLostUnderLoad(t *testing.T) {
	t.Parallel()
	ctx, etcd, store := rig.Patiently(t), rig.StartEtcd(t, 1), rig.StartMinIO(t)
	url := store.StoreURL("c")
	agents := []*rig.Agent{rig.StartAgent(t, etcd.URLs(), url), rig.StartAgent(t, etcd.URLs(), url)}
	createTopic(t, agents[0].Addr, "t", loadPartitions, "segment.bytes=1048576", "retention.ms=-1")
	createTopic(t, agents[0].Addr, "quiet", 2, "cleanup.policy=compact")
	var offsets kadm.Offsets
	offsets.AddOffset("t", 1, 42, -1)
	rig.Must(t, kadm.NewClient(connect(t, agents[0].Addr)).CommitAllOffsets(ctx, "group", offsets))
	l := startLoad(t, agents[0].Addr, agents[1].Addr)
	awaitMoreSegments(t, store)
	for range 2 { // the first may have begun before the commit
		before, _ := objectsUnder(t, store, "c/backup/")
		rig.Eventually(t, "a backup", func() error {
			if last, _ := objectsUnder(t, store, "c/backup/"); last == before {
				return errors.New("none yet")
			}
			return nil
		})
	}
	empty := rig.StartEtcd(t, 1)
	recovery := []string{"recover", "--etcd", empty.URLs(), "--store", url, "--quiet-period"}
	if _, stderr, err := rig.Try(rig.Millrace(t, append(recovery, "5s")...)); err == nil || !strings.Contains(stderr, "stop every agent") {
		t.Fatalf("with the agents running: %v\n%s", err, stderr)
	}
	createTopic(t, agents[0].Addr, "late", 1, "retention.bytes=123456789")
	late := &kgo.Record{Topic: "late", Value: []byte("just-in-time")}
	rig.Must(t, connect(t, agents[0].Addr).ProduceSync(ctx, late).FirstErr())
	for _, process := range []*rig.Process{etcd.Members[0].Process, agents[0].Process, agents[1].Process} {
		process.Kill()
	}
	l.stop()

	_, stderr, err := rig.Try(rig.Millrace(t, "agent", "--etcd", empty.URLs(), "--store", url, "--listen", "127.0.0.1:0", "--http", ""))
	if err == nil || !strings.Contains(stderr, "millrace recover") {
		t.Fatalf("an agent on the empty etcd: %v\n%s", err, stderr)
	}
	t.Log(rig.Run(t, rig.Millrace(t, append(recovery, "1s")...)))

	addr := rig.StartAgent(t, empty.URLs(), url).Addr
	for partition := range int32(loadPartitions) {
		// One idempotent producer wrote them all, so they even keep their offsets.
		want, got := l.records(partition), readAll(t, addr, "t", partition)
		rig.Same(t, want, got[:min(len(want), len(got))])
	}
	rig.Same(t, []seen{see(late)}, readAll(t, addr, "late", 0))
	admin := kadm.NewClient(connect(t, addr))
	committed, err := admin.FetchOffsets(rig.Patiently(t), "group")
	rig.Must(t, err)
	rig.Same(t, int64(42), committed["t"][1].At)
	described, err := admin.DescribeTopicConfigs(rig.Patiently(t), "quiet", "late")
	rig.Must(t, err)
	configs := map[string]string{}
	for _, topic := range described {
		for _, config := range topic.Configs {
			configs[topic.Name+" "+config.Key] = config.MaybeValue()
		}
	}
	rig.Same(t, []string{"compact", "123456789"}, []string{configs["quiet cleanup.policy"], configs["late retention.bytes"]})
	rig.Must(t, connect(t, addr).ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "t"}).FirstErr())
	rig.Run(t, rig.Millrace(t, "verify", "--etcd", empty.URLs(), "--store", url))
}
