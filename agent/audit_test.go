package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/test/rig"
)

// audited returns the trail's lines that have all the words.
func (n *node) audited(words ...string) (lines []string) {
	for line := range strings.Lines(n.log.String()) {
		if !slices.ContainsFunc(append(words, "msg=audit"), func(word string) bool { return !strings.Contains(line, word) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (n *node) awaitAudit(words ...string) {
	n.Helper()
	rig.Eventually(n, fmt.Sprintf("a record with %q", words), func() error { return rig.Differs(true, len(n.audited(words...)) > 0) })
}

// unaudited lists the requests that change nothing, or only what producing and consuming do. Their denials are recorded all the same.
var unaudited = []kmsg.Key{
	kmsg.Produce, kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetFetch, kmsg.FindCoordinator, kmsg.OffsetForLeaderEpoch, kmsg.ApiVersions,
	kmsg.SASLHandshake, kmsg.SASLAuthenticate,
	kmsg.JoinGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.SyncGroup, kmsg.ConsumerGroupHeartbeat,
	kmsg.ShareGroupHeartbeat, kmsg.ShareFetch, kmsg.ShareAcknowledge,
	kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.EndTxn, kmsg.TxnOffsetCommit,
}

func outsideCommit(group string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 2, Group: group, Generation: -1, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}}}
}

// change is a request, and the end of its one record.
type change struct {
	request kmsg.Request
	record  string
}

func changes() []change {
	const topic, literal, read, allow = kmsg.ACLResourceTypeTopic, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
	const acl = `ALLOW READ on LITERAL TOPIC \"orders\" from *"`
	return []change{
		{&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: 1, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("9")}}}}},
			`resource=topic name=orders detail="create with partitions=1, retention.ms=9"`},
		{&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("typo")}}}, `resource=topic name=typo detail="create with partitions=1"`},
		{&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "orders", Count: 2}}}, `resource=topic name=orders detail="grow to partitions=2"`},
		{&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: 1}}}}},
			`resource=topic name=orders detail="delete records of partition 1 before offset 0"`},
		{&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: 2, ResourceName: "orders"}}}, `resource=topic name=orders detail="reset all"`},
		{&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: 4, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "log.retention.ms", Value: new("5")}}}}},
			`resource=cluster name=kafka-cluster detail="set log.retention.ms=5"`},
		{&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: 32, ResourceName: "workers", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Op: 1}}}}},
			`resource=group name=workers detail="delete share.auto.offset.reset"`},
		{outsideCommit("billing", 7), `resource=group name=billing detail="set offsets orders/0=7"`},
		{&kmsg.OffsetDeleteRequest{Group: "billing", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 1}}}}},
			`resource=group name=billing detail="delete offsets of orders/1"`},
		{&kmsg.DeleteGroupsRequest{Groups: []string{"billing"}}, `resource=group name=billing detail=delete`},
		{&kmsg.AlterShareGroupOffsetsRequest{GroupID: "workers", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{Topic: "orders", Partitions: make([]kmsg.AlterShareGroupOffsetsRequestTopicPartition, 1)}}},
			`resource=group name=workers detail="set offsets orders/0=0"`},
		{&kmsg.DeleteShareGroupOffsetsRequest{GroupID: "workers", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "orders"}}}, `resource=group name=workers detail="delete offsets of orders"`},
		{&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{Name: "ada", Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: make([]byte, 32)}}},
			`resource=user name=ada detail="set SCRAM-SHA-256"`},
		{&kmsg.CreateACLsRequest{Version: 1, Creations: []kmsg.CreateACLsRequestCreation{{ResourceType: topic, ResourceName: "orders", ResourcePatternType: literal, Principal: "User:ada", Host: "*", Operation: read, PermissionType: allow}}},
			`resource=acl name=User:ada detail="create ` + acl},
		{&kmsg.DeleteACLsRequest{Version: 1, Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow}}},
			`resource=acl name=User:ada detail="delete ` + acl},
		{&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user"}}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 1e7}}}}},
			`resource=quota name="user=<default>" detail="set producer_byte_rate=10000000"`},
		{&kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: format.Feature, MaxVersionLevel: 2}}},
			`resource=cluster name=kafka-cluster detail="set millrace.format=2"`},
		{&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "copy", NumPartitions: 1}}, UnknownTags: tagged.Copy.Mark([]byte("a 16-byte id ...old"))},
			`resource=topic name=copy detail="create as a copy from old, with partitions=1"`},
		{&kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "copy", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 5}}}}, UnknownTags: tagged.Copy.Mark(nil)},
			`resource=topic name=copy detail="delete records of partition 0 before offset 5"`},
		{&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: 2, ResourceName: "copy"}}, UnknownTags: tagged.Copy.Mark(nil)},
			`resource=topic name=copy detail="finish the copy, and open it for writing"`},
		{&kmsg.DeleteTopicsRequest{TopicNames: []string{"orders"}}, `resource=topic name=orders detail=delete`},
	}
}

// A new request fails here until it has a row, or is known to change nothing.
func TestEveryRequestThatChangesTheClusterIsAudited(t *testing.T) {
	rows := changes()
	for key := range kafka.Requests() {
		reads := regexp.MustCompile(`^List|Describe`).MatchString(key.Name())
		if !reads && !slices.Contains(unaudited, key) && !slices.ContainsFunc(rows, func(row change) bool { return row.request.Key() == int16(key) }) {
			t.Errorf("%s has no row", key.Name())
		}
	}
	n := newFleet(t).start(withSASL)
	n.awaitAudit("action=start resource=user name=root", "outcome=done")
	w := n.dial()
	w.logIn("root", rootPassword)
	for _, row := range rows {
		before := len(n.audited())
		w.call(row.request)
		want := fmt.Sprintf("user=root host=127.0.0.1 client_id=test action=%s %s outcome=done\n", kmsg.NameForKey(row.request.Key()), row.record)
		if got := n.audited()[before:]; len(got) != 1 || !strings.HasSuffix(got[0], want) {
			t.Errorf("where %sis due, the trail has %s", want, got)
		}
	}
	w.call(&kmsg.DeleteGroupsRequest{Groups: []string{"billing"}})
	n.awaitAudit("action=DeleteGroups", "outcome=failed cause=")
}

// routeChange is a request to a route that is no GET, and a part of its one record. Without that, it must change nothing.
type routeChange struct{ pattern, target, record string }

var routeChanges = []routeChange{
	{"POST /api/login", `/api/login {"user":"root","password":"` + rootPassword + `"}`, "action=login detail=console outcome=done"},
	{"POST /api/logout", "/api/logout ", ""},
	{"POST /api/create", `/api/create {"name":"made"}`, `client_id=millrace-console action=CreateTopics resource=topic name=made`},
	{"POST /api/alter", `/api/alter {"name":"made","settings":[{"name":"retention.ms","value":"-1"}]}`, `name=made detail="set retention.ms=-1" outcome=done`},
	{"POST /api/send", `/api/send {"name":"orders","value":"v"}`, `name=orders detail="send a record to partition 0, at offset 0" outcome=done`},
	{"POST /api/records", `/api/records?name=orders `, ""},
	{"POST /api/preview", `/api/preview {"name":"billing","to":"+1"}`, ""},
	{"POST /api/reset", `/api/reset {"name":"billing","moves":[{"topic":"orders","to":1}]}`, `resource=group name=billing detail="set offsets orders/0=1" outcome=done`},
	{"PUT /config", `/config {"compatibility":"FULL"}`, "resource=registry detail="},
	{"DELETE /config", "/config ", "resource=registry detail="},
	{"PUT /mode", `/mode {"mode":"READONLY"}`, "resource=registry detail="},
	{"DELETE /mode", "/mode ", "resource=registry detail="},
	{"POST /subjects/{subject}/versions", `/subjects/s/versions {"schema":"\"int\""}`, `resource=subject name=s detail="version=1 id=1"`},
	{"POST /subjects/{subject}", `/subjects/s {"schema":"\"int\""}`, ""},
	{"POST /compatibility/subjects/{subject}/versions", `/compatibility/subjects/s/versions {"schema":"\"long\""}`, ""},
	{"POST /compatibility/subjects/{subject}/versions/{version}", `/compatibility/subjects/s/versions/1 {"schema":"\"long\""}`, ""},
	{"POST /subjects/{subject}/versions", `/subjects/s/versions {"schema":"\"long\""}`, `resource=subject name=s detail="version=2 id=2"`},
	{"PUT /config/{subject}", `/config/s {"compatibility":"NONE"}`, "resource=subject name=s detail="},
	{"DELETE /config/{subject}", "/config/s ", "resource=subject name=s detail="},
	{"PUT /mode/{subject}", `/mode/s {"mode":"READONLY"}`, "resource=subject name=s detail="},
	{"DELETE /mode/{subject}", "/mode/s ", "resource=subject name=s detail="},
	{"DELETE /subjects/{subject}/versions/{version}", "/subjects/s/versions/2 ", `resource=subject name=s detail="version=2 permanent=false"`},
	{"DELETE /subjects/{subject}", "/subjects/s ", `resource=subject name=s detail="permanent=false"`},
}

// The routes are found in the source, since a ServeMux does not list them.
func TestEveryRouteThatChangesTheClusterIsAudited(t *testing.T) {
	tree, found := os.DirFS("."), 0
	rig.Must(t, fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(tree, name)
		for _, route := range regexp.MustCompile(`"((?:POST|PUT|PATCH|DELETE) /[^"]*)"`).FindAllStringSubmatch(string(source), -1) {
			if found++; !slices.ContainsFunc(routeChanges, func(row routeChange) bool { return row.pattern == route[1] }) {
				t.Errorf("%s in %s has no row", route[1], name)
			}
		}
		return err
	}))
	rig.Same(t, true, found > 0)
	b := newFleet(t).start(withSASL, withWrites).browser()
	b.user, b.password = "root", rootPassword
	b.createTopic("orders", 1, as("root", rootPassword))
	b.commit("billing", "orders", 0, as("root", rootPassword))
	for _, row := range routeChanges {
		before := len(b.audited())
		b.method, _, _ = strings.Cut(row.pattern, " ")
		status, text := b.ask(row.target)
		got := b.audited()[before:]
		if status >= 300 || len(got) != min(len(row.record), 1) || len(got) == 1 && (!strings.Contains(got[0], "user=root host=127.0.0.1 ") || !strings.Contains(got[0], row.record)) {
			t.Errorf("%s gave %d %s, and where %q is due the trail has %s", row.pattern, status, text, row.record, got)
		}
	}
}

func TestFailedLoginsAndDenialsNameTheUserOnce(t *testing.T) {
	n := newFleet(t).start(withSASL)
	n.addUser("ada")
	n.createTopic("payroll", 1, as("root", rootPassword))
	w, b := n.dial(), n.browser()
	w.logIn("ada", userPassword)
	w.metadata()
	w.call(&kmsg.ListGroupsRequest{})
	rig.Same(t, nil, n.audited("user=ada ")) // what a list leaves out is no denial
	for range 50 {
		_, _ = w.produce("payroll", record.Anonymous, "v")
	}
	n.dial().logIn("ada", "hunter2")
	b.expect(`/api/login {"user":"ada","password":"hunter2"}`, 401)
	rig.Must(t, n.Close())
	var got []string
	for _, line := range n.audited("user=ada ") {
		got = append(got, strings.TrimSpace(line[strings.Index(line, "action="):]))
	}
	const denial = "action=Produce resource=topic name=payroll detail=WRITE outcome=denied"
	rig.Same(t, []string{
		denial, `action=login detail=PLAIN outcome=failed cause="the password is wrong"`,
		`action=login detail="HTTP password" outcome=failed cause="the password is wrong"`, denial + " count=49",
	}, got)
}

func TestAResetIsToldFromAConsumerThatIsInNoGroup(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	w := n.dial()
	for _, offset := range []int64{5, 6, 7, 8, 2, 3} {
		w.call(outsideCommit("billing", offset))
	}
	n.dial().call(outsideCommit("billing", 9))
	rig.Must(t, n.Close())
	details := regexp.MustCompile(`orders/0=\d|count=\d`).FindAllString(strings.Join(n.audited("action=OffsetCommit"), ""), -1)
	rig.Same(t, []string{"orders/0=5", "orders/0=2", "orders/0=9", "count=4"}, details)
}

func TestNobodyCanChangeTheAuditTopic(t *testing.T) {
	f := newFleet(t)
	keeping := func(days int) func(*agent.Config) { return func(c *agent.Config) { c.AuditTopicDays = days } }
	plain := f.start() // the topic is safe from this one's clients too
	admin, ctx := kadm.NewClient(plain.client(kgo.RequestRetries(0))), rig.Patiently(t)
	_, err := admin.CreateTopic(ctx, 1, 1, nil, audit.TopicName)
	rig.Same(t, true, errors.Is(err, kerr.InvalidRequest))
	for i, days := range []int{7, 30, 1} {
		n := f.start(keeping(days))
		n.dial().call(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(fmt.Sprint("topic-", i))}}})
		rig.Must(t, n.Close())
	}

	w := plain.dial()
	_, produceErr := w.produce(audit.TopicName, record.Anonymous, "forged")
	_, deleteErr := admin.DeleteTopic(ctx, audit.TopicName)
	trimmed, _ := admin.DeleteRecords(ctx, kadm.Offsets{audit.TopicName: {0: {Topic: audit.TopicName, At: 1}}})
	altered, _ := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, audit.TopicName)
	grown, _ := admin.CreatePartitions(ctx, 1, audit.TopicName)
	copied := produceRequest(t, audit.TopicName, 0, record.Anonymous, nil)
	copied.UnknownTags = tagged.Copy.Mark(nil)
	_, copyErr := produced(w.call(copied))
	for i, err := range []error{produceErr, copyErr, deleteErr, trimmed.Error(), altered[0].Err, grown.Error()} {
		if !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("change %d gave %v", i, err)
		}
	}
	rig.Same(t, 6, len(plain.audited("name="+audit.TopicName, "outcome=denied")))

	_, err = admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{
		{Name: "log.retention.ms", Value: new("1")}, {Name: "log.retention.bytes", Value: new("1")}, {Name: "log.cleanup.policy", Value: new("compact")},
	})
	rig.Must(t, err)
	configs, err := admin.DescribeTopicConfigs(ctx, audit.TopicName)
	rig.Must(t, err)
	inForce := map[string]string{}
	for _, config := range configs[0].Configs {
		inForce[config.Key] = config.MaybeValue()
	}
	rig.Same(t, []string{"2592000000", "-1", "delete"}, []string{inForce["retention.ms"], inForce["retention.bytes"], inForce["cleanup.policy"]})
	for i, stored := range plain.consume(audit.TopicName, 3) {
		var e audit.Event
		rig.Must(t, json.Unmarshal(stored.Value, &e))
		rig.Same(t, audit.Event{
			User: "ANONYMOUS", Host: "127.0.0.1", ClientID: "test", Action: "Metadata", Resource: "topic", Name: fmt.Sprint("topic-", i), Detail: "create with partitions=1", Outcome: audit.Done,
		}, e)
	}
}
