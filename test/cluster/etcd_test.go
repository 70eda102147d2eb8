//go:build servers

package cluster

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace/millrace/test/rig"
)

const (
	smallQuota     = "33554432"
	widePartitions = 200
)

func etcdClient(t *testing.T, etcd *rig.Etcd) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: etcd.Endpoints(), Logger: zap.NewNop()})
	rig.Must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func kafkaClient(t *testing.T, a *rig.Agent, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(a.Addr), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("orders"))...)
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

func writeAndRead(t *testing.T, a *rig.Agent) {
	client := kafkaClient(t, a, kgo.ConsumeTopics("orders"))
	rig.Must(t, client.ProduceSync(rig.Patiently(t), kgo.StringRecord("hello")).FirstErr())
	fetches := client.PollFetches(rig.Patiently(t))
	rig.Must(t, fetches.Err())
	rig.Same(t, "hello", string(fetches.Records()[0].Value))
}

func page(t *testing.T, address, path string) (status int, body string) {
	response, err := http.Get("http://" + address + path)
	rig.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response.StatusCode, string(text)
}

// metric adds up the series whose lines begin with a pattern.
func metric(t *testing.T, address, pattern string) (sum float64) {
	_, text := page(t, address, "/metrics")
	matches := regexp.MustCompile(`(?m)^`+pattern+`\S* (\S+)$`).FindAllStringSubmatch(text, -1)
	if len(matches) == 0 {
		t.Fatalf("no metric %s", pattern)
	}
	for _, match := range matches {
		value, err := strconv.ParseFloat(match[1], 64)
		rig.Must(t, err)
		sum += value
	}
	return sum
}

func awaitReadiness(t *testing.T, a *rig.Agent, status int, want string) {
	t.Helper()
	rig.Eventually(t, "/readyz to say "+want, func() error {
		if got, body := page(t, a.HTTP, "/readyz"); got != status || !strings.Contains(body, want) {
			return fmt.Errorf("%d %s", got, body)
		}
		return nil
	})
}

func awaitLog(t *testing.T, a *rig.Agent, want string) {
	t.Helper()
	rig.Eventually(t, "the log to say "+want, func() error { return rig.Differs(true, strings.Contains(a.Log(), want)) })
}

func awaitReserve(t *testing.T, etcd *clientv3.Client) {
	rig.Eventually(t, "the reserve", func() error {
		reserve, err := etcd.Get(rig.Patiently(t), "/millrace/reserve/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		rig.Must(t, err)
		return rig.Differs(32, reserve.Count)
	})
}

// commitMuch adds 800 KB to the state, which hardly compresses.
func commitMuch(t *testing.T, admin *kadm.Client, group string) error {
	var offsets kadm.Offsets
	for partition := range int32(widePartitions) {
		noise := make([]byte, 3000)
		_, _ = rand.Read(noise)
		offsets.Add(kadm.Offset{Topic: "wide", Partition: partition, Metadata: base64.StdEncoding.EncodeToString(noise)})
	}
	return admin.CommitAllOffsets(rig.Patiently(t), group, offsets)
}

// fill is another tenant, who writes values of a size until etcd refuses, and reports whether any fitted.
func fill(t *testing.T, etcd *clientv3.Client, bytes int) (some bool) {
	for ; ; some = true {
		_, err := etcd.Put(rig.Patiently(t), "junk/"+rand.Text(), strings.Repeat("x", bytes))
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return some
		}
		rig.Must(t, err)
	}
}

// cram leaves etcd with its alarm up, and nothing that a defragmentation would free.
func cram(t *testing.T, etcd *clientv3.Client) {
	for _, bytes := range []int{256 << 10, 16 << 10} {
		for some := true; some; some = fill(t, etcd, bytes) {
			_, err := etcd.Defragment(rig.Patiently(t), etcd.Endpoints()[0])
			rig.Must(t, err)
			_, err = etcd.AlarmDisarm(rig.Patiently(t), &clientv3.AlarmMember{})
			rig.Must(t, err)
		}
	}
}

func TestAFullEtcdSaysSoAndTakesDeletions(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(rig.T, int, ...string) *rig.Etcd{"current": rig.StartEtcd, "old": rig.StartOldEtcd} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// etcd checks its quota against what it has committed, so quick writes could otherwise go far past it.
			etcd := start(t, 1, "--quota-backend-bytes", smallQuota, "--backend-batch-limit", "1")
			a, tenant := rig.StartAgent(t, etcd.URLs(), "file://"+t.TempDir(), "--etcd-quota", smallQuota), etcdClient(t, etcd)
			writeAndRead(t, a)
			awaitReserve(t, tenant)
			if warning := "this etcd can serve a stale read"; name == "old" {
				awaitLog(t, a, warning)
			} else if strings.Contains(a.Log(), warning) {
				t.Error("a current etcd is warned of")
			}

			rig.Same(t, 0, a.Terminate())
			cram(t, tenant)
			a.Relaunch()
			awaitLog(t, a, "etcd was full")
			awaitReadiness(t, a, http.StatusServiceUnavailable, "etcd is full")
			admin := kadm.NewClient(kafkaClient(t, a))
			if _, err := admin.CreateTopic(rig.Patiently(t), 1, 1, nil, "more"); !errors.Is(err, kerr.PolicyViolation) {
				t.Errorf("creating a topic gave %v", err)
			}
			_, err := admin.DeleteTopic(rig.Patiently(t), "orders")
			rig.Must(t, err)

			_, err = tenant.Delete(rig.Patiently(t), "junk/", clientv3.WithPrefix())
			rig.Must(t, err)
			awaitReadiness(t, a, http.StatusOK, "ready")
			writeAndRead(t, a)
		})
	}
}

func TestDeletingATopicMendsAnEtcdThatTheStateHasFilled(t *testing.T) {
	t.Parallel()
	etcd := rig.StartEtcd(t, 1, "--quota-backend-bytes", smallQuota, "--backend-batch-limit", "1")
	a := rig.StartAgent(t, etcd.URLs(), "file://"+t.TempDir())
	admin := kadm.NewClient(kafkaClient(t, a, kgo.RequestRetries(0)))
	_, err := admin.CreateTopic(rig.Patiently(t), widePartitions, 1, nil, "wide")
	rig.Must(t, err)
	awaitReserve(t, etcdClient(t, etcd))
	groups := 0
	rig.Eventually(t, "offsets to fill etcd", func() error {
		groups++
		_ = commitMuch(t, admin, fmt.Sprint(groups)) // it fails now and then, while etcd is rescued
		return rig.Differs(true, metric(t, a.HTTP, "millrace_etcd_used_bytes") > 0.9*metric(t, a.HTTP, "millrace_etcd_quota_bytes"))
	})
	rig.Eventually(t, "the deletion", func() error {
		if _, err := admin.DeleteTopic(rig.Patiently(t), "wide"); !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return err
		}
		return nil // an earlier try has landed
	})
	rig.Eventually(t, "room", func() error { return rig.Differs(0, metric(t, a.HTTP, "millrace_producers_slowed")) })
	awaitReadiness(t, a, http.StatusOK, "ready")
	writeAndRead(t, a)
}

func TestAnAgentThatCannotJoinAFullEtcdSaysWhy(t *testing.T) {
	t.Parallel()
	etcd, store := rig.StartEtcd(t, 1, "--quota-backend-bytes", smallQuota), "file://"+t.TempDir()
	running := rig.StartAgent(t, etcd.URLs(), store, "--etcd-shared")
	fill(t, etcdClient(t, etcd), 256<<10)
	awaitReadiness(t, running, http.StatusServiceUnavailable, "etcd is full")
	cmd := rig.Millrace(t, "agent", "--etcd", etcd.URLs(), "--etcd-shared", "--store", store, "--listen=127.0.0.1:0", "--http=")
	if _, stderr, _ := rig.Try(cmd); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(stderr, "cannot open a session, as etcd is full") {
		t.Errorf("exit %d with %q", cmd.ProcessState.ExitCode(), stderr)
	}
}

// grantOnlyOurPrefix turns etcd's logins on, with a user named millrace.
func grantOnlyOurPrefix(t *testing.T, etcd *rig.Etcd) {
	root, ctx := etcdClient(t, etcd), rig.Patiently(t)
	must := func(_ any, err error) { t.Helper(); rig.Must(t, err) }
	for _, name := range []string{"root", "millrace"} {
		must(root.RoleAdd(ctx, name))
		must(root.UserAdd(ctx, name, password))
		must(root.UserGrantRole(ctx, name, name))
	}
	must(root.RoleGrantPermission(ctx, "millrace", "/millrace/", clientv3.GetPrefixRangeEnd("/millrace/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(root.RoleGrantPermission(ctx, "millrace", "/seen/", clientv3.GetPrefixRangeEnd("/seen/"), clientv3.PermissionType(clientv3.PermRead)))
	must(root.AuthEnable(ctx))
}

func TestAnEtcdUserWhoHasOnlyOurPrefix(t *testing.T) {
	t.Parallel()
	etcd := rig.StartEtcd(t, 1)
	grantOnlyOurPrefix(t, etcd)
	passwordFile := filepath.Join(t.TempDir(), "password")
	rig.Must(t, os.WriteFile(passwordFile, []byte(password), 0o600))

	a := rig.StartAgent(t, etcd.URLs(), "file://"+t.TempDir(), "--etcd-user", "millrace", "--etcd-password-file", passwordFile)
	writeAndRead(t, a)

	// This etcd tells any user its size, and lets only root compact.
	admin := kadm.NewClient(kafkaClient(t, a))
	_, err := admin.CreateTopic(rig.Patiently(t), widePartitions, 1, nil, "wide")
	rig.Must(t, err)
	for i := range 6 { // history enough for a compaction to be due
		rig.Must(t, commitMuch(t, admin, fmt.Sprint(i)))
	}
	awaitLog(t, a, "etcd does not let this agent compact its history")
	rig.Same(t, 1, metric(t, a.HTTP, "millrace_etcd_guards_off"))
	if used := metric(t, a.HTTP, "millrace_etcd_used_bytes"); used == 0 {
		t.Errorf("the guard on etcd's size is said to be on, and has seen %v bytes", used)
	}

	member := etcd.Members[0].Addr
	logins := func() float64 { return metric(t, member, `grpc_server_started_total\{grpc_method="Authenticate"`) }
	renewals := func() float64 { return metric(t, member, "etcd_debugging_lease_renewed_total") }
	const watched = 10
	loginsBefore, renewalsBefore := logins(), renewals()
	rig.Eventually(t, "lease renewals", func() error { return rig.Differs(true, renewals() >= renewalsBefore+watched) })
	more := logins() - loginsBefore
	// A renewal that a busy machine holds up for a second opens another stream.
	if t.Logf("%v logins in %d renewals", more, watched); loginsBefore == 0 || more > watched/3 {
		t.Fail()
	}
}
