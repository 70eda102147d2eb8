package agent_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// guarded is a request, and what Kafka asks of its caller: each need is "operation resource".
type guarded struct {
	request kmsg.Request
	needs   []string
	// hides is set if a caller who lacks the need gets a list without this name, rather than an error.
	hides string
}

func guardedRequests(t *testing.T, topicID [16]byte) []guarded {
	const topic, group, id = "orders", "billing", "app"
	name, partitions := new(topic), []int32{0}
	g := func(request kmsg.Request, needs ...string) guarded { return guarded{request: request, needs: needs} }
	inTransaction := produceRequest(t, topic, 0, record.Producer{ID: 1, Transactional: true}, nil)
	inTransaction.TransactionID = new(id)
	return []guarded{
		g(produceRequest(t, topic, 0, record.Anonymous, nil), "write topic"),
		g(inTransaction, "write topic", "write transaction"),
		g(&kmsg.FetchRequest{Version: 4, Topics: []kmsg.FetchRequestTopic{{Topic: topic, Partitions: make([]kmsg.FetchRequestTopicPartition, 1)}}}, "read topic"),
		g(&kmsg.ListOffsetsRequest{Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 1)}}}, "describe topic"),
		g(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: name}}}, "describe topic"),
		{&kmsg.MetadataRequest{}, []string{"describe topic"}, topic},
		g(&kmsg.OffsetCommitRequest{Version: 2, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}}, "read group", "read topic"),
		g(&kmsg.OffsetFetchRequest{Version: 2, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}}, "describe group", "describe topic"),
		{&kmsg.OffsetFetchRequest{Version: 2, Group: group}, []string{"describe topic"}, topic},
		{&kmsg.ListGroupsRequest{}, []string{"describe group+cluster"}, group},
		g(&kmsg.FindCoordinatorRequest{CoordinatorKey: group}, "describe group"),
		g(&kmsg.FindCoordinatorRequest{Version: 1, CoordinatorKey: id, CoordinatorType: 1}, "describe transaction"),
		g(&kmsg.JoinGroupRequest{Group: group}, "read group"),
		g(&kmsg.HeartbeatRequest{Group: group}, "read group"),
		g(&kmsg.LeaveGroupRequest{Group: group}, "read group"),
		g(&kmsg.SyncGroupRequest{Group: group}, "read group"),
		g(&kmsg.DescribeGroupsRequest{Groups: []string{group}}, "describe group"),
		g(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}, "describe group"),
		g(&kmsg.ConsumerGroupHeartbeatRequest{Group: group, MemberEpoch: 5, MemberID: "m", SubscribedTopicNames: []string{topic}}, "read group", "describe topic"),
		g(&kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 1}}}}}, "delete group", "read topic"),
		g(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberEpoch: 5, MemberID: "m", SubscribedTopicNames: []string{topic}}, "read group", "describe topic"),
		g(&kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{group}}, "describe group"),
		g(&kmsg.ShareFetchRequest{Version: 1, GroupID: new(group), MemberID: new("m"), Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)}}}, "read group", "read topic"),
		g(&kmsg.ShareAcknowledgeRequest{Version: 1, GroupID: new(group), MemberID: new("m")}, "read group"),
		g(&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: topic, Partitions: partitions}}}}}, "describe group", "describe topic"),
		g(&kmsg.AlterShareGroupOffsetsRequest{GroupID: "workers", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{Topic: topic, Partitions: make([]kmsg.AlterShareGroupOffsetsRequestTopicPartition, 1)}}}, "read group", "read topic"),
		g(&kmsg.DeleteShareGroupOffsetsRequest{GroupID: "workers", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: topic}}}, "delete group", "read topic"),
		g(&kmsg.ListConfigResourcesRequest{}, "describe_configs cluster"),
		g(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 32, ResourceName: group}}}, "describe_configs group"),
		g(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: 32, ResourceName: group}}}, "alter_configs group"),
		g(&kmsg.DeleteGroupsRequest{Groups: []string{group}}, "delete group"),
		g(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic}}}, "create topic+cluster"),
		g(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic}}}, "alter topic"),
		g(&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: topic, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}}, "delete topic"),
		g(&kmsg.InitProducerIDRequest{}, "write topic+cluster"),
		g(&kmsg.InitProducerIDRequest{TransactionalID: new(id), TransactionTimeoutMillis: 60_000}, "write transaction"),
		g(&kmsg.OffsetForLeaderEpochRequest{Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic, Partitions: make([]kmsg.OffsetForLeaderEpochRequestTopicPartition, 1)}}}, "describe topic"),
		g(&kmsg.AddPartitionsToTxnRequest{TransactionalID: id, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}}}, "write transaction", "write topic"),
		g(&kmsg.AddOffsetsToTxnRequest{TransactionalID: id, Group: group}, "write transaction", "read group"),
		g(&kmsg.EndTxnRequest{TransactionalID: id}, "write transaction"),
		g(&kmsg.TxnOffsetCommitRequest{TransactionalID: id, Group: group, Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)}}}, "write transaction", "read group", "read topic"),
		g(&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: partitions}}}, "read topic"),
		g(&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}, "describe transaction"),
		{&kmsg.ListTransactionsRequest{}, []string{"describe transaction"}, id},
		g(&kmsg.DescribeACLsRequest{}, "describe cluster"),
		g(&kmsg.CreateACLsRequest{Creations: make([]kmsg.CreateACLsRequestCreation, 1)}, "alter cluster"),
		g(&kmsg.DeleteACLsRequest{Filters: make([]kmsg.DeleteACLsRequestFilter, 1)}, "alter cluster"),
		g(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 2, ResourceName: topic}}}, "describe_configs topic"),
		g(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 4}}}, "describe_configs cluster"),
		g(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: 2, ResourceName: topic}}}, "alter_configs topic"),
		g(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: 4}}}, "alter_configs cluster"),
		g(&kmsg.DescribeLogDirsRequest{Version: 3}, "describe cluster"),
		g(&kmsg.ListPartitionReassignmentsRequest{}, "describe cluster"),
		g(&kmsg.DescribeClientQuotasRequest{}, "describe_configs cluster"),
		g(&kmsg.AlterClientQuotasRequest{Entries: make([]kmsg.AlterClientQuotasRequestEntry, 1)}, "alter_configs cluster"),
		g(&kmsg.DescribeUserSCRAMCredentialsRequest{}, "describe cluster"),
		g(&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "nobody", Mechanism: 1}}}, "alter cluster"),
		g(&kmsg.UpdateFeaturesRequest{}, "alter cluster"),
		g(&kmsg.DescribeClusterRequest{}), // Kafka asks for no ACL
		g(&kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: topic}}}, "describe topic"),
		{&kmsg.DescribeTopicPartitionsRequest{}, []string{"describe topic"}, topic},
		g(&kmsg.DeleteTopicsRequest{TopicNames: []string{topic}}, "delete topic+cluster"),
	}
}

// acls names a need for a user. "a+b" is a need that either resource meets.
func acls(t *testing.T, b *kadm.ACLBuilder, need string) *kadm.ACLBuilder {
	name, resources, _ := strings.Cut(need, " ")
	op, err := kmsg.ParseACLOperation(name)
	rig.Must(t, err)
	if b.Operations(op).ResourcePatternType(kadm.ACLPatternLiteral); need == "write topic+cluster" {
		b.Operations(op, kadm.OpIdempotentWrite)
	}
	for resource := range strings.SplitSeq(resources, "+") {
		map[string]func(){
			"topic": func() { b.Topics("*") }, "group": func() { b.Groups("*") }, "transaction": func() { b.TransactionalIDs("*") }, "cluster": func() { b.Clusters() },
		}[resource]()
	}
	return b
}

// refusesAccess looks for an authorization error at any depth of a response.
func refusesAccess(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer:
		return !v.IsNil() && refusesAccess(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			if refusesAccess(v.Index(i)) {
				return true
			}
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" && value.Int() != 0 && strings.HasSuffix(kerr.TypedErrorForCode(int16(value.Int())).Message, "AUTHORIZATION_FAILED") || refusesAccess(value) {
				return true
			}
		}
	}
	return false
}

// TestEveryRequestIsGuarded walks all that ApiVersions advertises, so a new request fails here until it
// has a row. Each is tried by a stranger, by users who may do all but one thing that it needs, and by one
// who may do only what it needs.
func TestEveryRequestIsGuarded(t *testing.T) {
	n := newFleet(t).start(withSASL)
	n.createTopic("orders", 2, as("root", rootPassword))
	topics, err := n.root().ListTopics(t.Context())
	rig.Must(t, err)
	rows := guardedRequests(t, topics["orders"].ID)
	for _, api := range n.dial().call(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		key := kmsg.Key(api.ApiKey)
		if key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
			continue
		}
		if !slices.ContainsFunc(rows, func(row guarded) bool { return row.request.Key() == api.ApiKey }) {
			t.Errorf("%s has no row", key.Name())
		}
		request, stranger := key.Request(), n.dial()
		request.SetVersion(api.MaxVersion)
		stranger.send(request)
		stranger.expectClosed()
	}

	sessions := map[string]*wire{}
	session := func(user string, grant func(principal string)) *wire {
		if sessions[user] == nil {
			n.addUser(user)
			grant("User:" + user)
			sessions[user] = n.dial()
			sessions[user].logIn(user, userPassword)
		}
		return sessions[user]
	}
	for _, row := range rows {
		served := func(w *wire) bool {
			response := w.call(row.request)
			return !refusesAccess(reflect.ValueOf(response)) && strings.Contains(string(response.AppendTo(nil)), row.hides)
		}
		for _, need := range row.needs {
			if served(session("all but "+need, func(user string) {
				n.addACLs(acls(t, kadm.NewACLs().Allow(user), "all topic+group+transaction+cluster"))
				n.addACLs(acls(t, kadm.NewACLs().Deny(user), need))
			})) {
				t.Errorf("%s is served to a caller who may not %s", kmsg.NameForKey(row.request.Key()), need)
			}
			if name := kmsg.NameForKey(row.request.Key()); row.hides == "" && len(n.audited(`user="all but `+need+`"`, "action="+name+" ", "outcome=denied")) == 0 {
				t.Errorf("%s is denied to a caller who may not %s, without a record", name, need)
			}
		}
		needs := slices.Clone(row.needs)
		if _, offsets := row.request.(*kmsg.OffsetFetchRequest); offsets {
			needs = append(needs, "describe group")
		}
		if !served(session(fmt.Sprint("only ", needs), func(user string) {
			for _, need := range needs {
				n.addACLs(acls(t, kadm.NewACLs().Allow(user), need))
			}
		})) {
			t.Errorf("%s is refused to a caller who may %v", kmsg.NameForKey(row.request.Key()), needs)
		}
	}
}
