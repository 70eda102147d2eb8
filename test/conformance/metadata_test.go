package conformance

import (
	"math"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func metadataRequest(topics ...string) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Topics: each(topics, func(name string) kmsg.MetadataRequestTopic {
		return kmsg.MetadataRequestTopic{Topic: &name}
	})}
}

func (c conn) metadata(topics ...string) *kmsg.MetadataResponse {
	c.Helper()
	return call[*kmsg.MetadataResponse](c, metadataRequest(topics...))
}

func (c conn) node() kmsg.MetadataResponseBroker { return c.metadata().Brokers[0] }

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func TestVersionsOfMetadata(t *testing.T) {
	c := start(t)
	p, clusterID := c.topic(3), c.metadata().ClusterID
	c.check("the cluster has an id", clusterID != nil && *clusterID != "")
	c.eachVersion(kmsg.Metadata, func(c conn, version int16) {
		resp := c.metadata(p.topic)
		node, topic := resp.Brokers[0], resp.Topics[0]
		equal(c, "address", hostPort(node.Host, node.Port), broker)
		c.check("the controller is a listed broker", version < 1 || resp.ControllerID == node.NodeID)
		c.check("the cluster id is stable", version < 2 || *resp.ClusterID == *clusterID)
		c.check("the topic has its id", version < 10 || topic.TopicID == p.id)
		c.expect("topic", topic.ErrorCode, nil)
		equal(c, "operations, which were not asked for", topic.AuthorizedOperations, math.MinInt32)
		equal(c, "the cluster's operations", resp.AuthorizedOperations, math.MinInt32)
		equal(c, "partitions", len(topic.Partitions), 3)
		for _, part := range topic.Partitions {
			equal(c, "leader, replicas and ISR", [][]int32{{part.Leader}, part.Replicas, part.ISR}, slices.Repeat([][]int32{{node.NodeID}}, 3))
			c.check("there is a leader epoch", version < 7 || part.LeaderEpoch >= 0)
		}

		listed := func(resp *kmsg.MetadataResponse) bool {
			return slices.ContainsFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == p.topic })
		}
		equal(c, "an empty list means all topics", listed(c.metadata()), version == 0)
		c.check("a null list means all topics", version == 0 || listed(call[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{})))
	})
}

func TestMetadataCreatesTopicsOnlyWhenAsked(t *testing.T) {
	c := start(t)
	create := func(name string) int16 {
		req := metadataRequest(name)
		req.AllowAutoTopicCreation = true
		return call[*kmsg.MetadataResponse](c, req).Topics[0].ErrorCode
	}
	name, oldStyle := unique(), unique()
	c.expect("not asked", c.metadata(name).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	becomes(c, "asked", func() int16 { return create(name) }, 0)
	becomes(c, "before v4, which cannot say no", func() int16 { return c.at(kmsg.Metadata, 3).metadata(oldStyle).Topics[0].ErrorCode }, 0)
	c.expect("a bad name", create("no spaces"), kerr.InvalidTopicException)
}

func TestMetadataByTopicID(t *testing.T) {
	c := start(t)
	byID := func(id [16]byte) kmsg.MetadataResponseTopic {
		return call[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).Topics[0]
	}
	p := c.topic(1)
	equal(c, "name", byID(p.id).Topic, &p.topic)
	c.expect("an unknown id", byID([16]byte{1, 2, 3}).ErrorCode, kerr.UnknownTopicID)
}

const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// findCoordinator also makes Kafka create the topic in which that coordinator keeps its state.
func (c conn) findCoordinator(kind int8, key string) (found kmsg.FindCoordinatorResponseCoordinator) {
	c.Helper()
	c.expect("FindCoordinator", c.settled(func() int16 {
		resp := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: key, CoordinatorKeys: []string{key}})
		found = kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: resp.NodeID, Host: resp.Host, Port: resp.Port, ErrorCode: resp.ErrorCode}
		if resp.Version >= 4 {
			found = resp.Coordinators[0]
		}
		return found.ErrorCode
	}), nil)
	return found
}

func TestVersionsOfFindCoordinator(t *testing.T) {
	start(t).eachVersion(kmsg.FindCoordinator, func(c conn, _ int16) {
		for _, kind := range []int8{groupCoordinator, transactionCoordinator} {
			found := c.findCoordinator(kind, "key")
			equal(c, "coordinator", []any{found.Key, found.NodeID, hostPort(found.Host, found.Port)}, []any{"key", c.node().NodeID, broker})
		}
	})
}

func TestVersionsOfDescribeCluster(t *testing.T) {
	start(t).eachVersion(kmsg.DescribeCluster, func(c conn, _ int16) {
		resp, node := call[*kmsg.DescribeClusterResponse](c, kmsg.NewPtrDescribeClusterRequest()), c.node()
		c.expect("DescribeCluster", resp.ErrorCode, nil)
		equal(c, "cluster id", &resp.ClusterID, c.metadata().ClusterID)
		equal(c, "controller", resp.ControllerID, node.NodeID)
		equal(c, "brokers", resp.Brokers, []kmsg.DescribeClusterResponseBroker{{NodeID: node.NodeID, Host: node.Host, Port: node.Port, Rack: node.Rack}})
		equal(c, "operations, which were not asked for", resp.ClusterAuthorizedOperations, math.MinInt32)
	})
}

func TestDescribeTopicPartitionsPages(t *testing.T) {
	c := start(t)
	names := []string{c.topic(3).topic, c.topic(3).topic}
	slices.Sort(names)
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 4,
		Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: names[1]}, {Topic: names[0]}}}
	page := func() (listed []string, next *kmsg.DescribeTopicPartitionsResponseNextCursor) {
		resp := call[*kmsg.DescribeTopicPartitionsResponse](c, req)
		for _, topic := range resp.Topics {
			for _, part := range topic.Partitions {
				equal(c, "leader", part.LeaderID, c.node().NodeID)
				listed = append(listed, hostPort(*topic.Topic, part.Partition))
			}
		}
		return listed, resp.NextCursor
	}
	listed, next := page()
	equal(c, "first page", listed, []string{names[0] + ":0", names[0] + ":1", names[0] + ":2", names[1] + ":0"})
	equal(c, "cursor", next, &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: names[1], Partition: 1})
	req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: next.Topic, Partition: next.Partition}
	listed, next = page()
	equal(c, "last page", listed, []string{names[1] + ":1", names[1] + ":2"})
	equal(c, "cursor", next, nil)

	req.Cursor, req.Topics = nil, []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: unique()}}
	c.expect("an unknown topic", call[*kmsg.DescribeTopicPartitionsResponse](c, req).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

// Kafka's tools fail unless these are answered.
func TestVersionsOfListsThatAreEmpty(t *testing.T) {
	c := start(t)
	c.eachVersion(kmsg.ListPartitionReassignments, func(c conn, _ int16) {
		resp := call[*kmsg.ListPartitionReassignmentsResponse](c, kmsg.NewPtrListPartitionReassignmentsRequest())
		c.expect("reassignments", resp.ErrorCode, nil)
		equal(c, "reassignments", resp.Topics, nil)
	})
	c.eachVersion(kmsg.DescribeClientQuotas, func(c conn, _ int16) {
		resp := call[*kmsg.DescribeClientQuotasResponse](c, &kmsg.DescribeClientQuotasRequest{
			Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "user", Match: new("nobody")}}})
		c.expect("quotas", resp.ErrorCode, nil)
		c.check("the list is empty and not null", resp.Entries != nil && len(resp.Entries) == 0)
	})
}

func TestACLRequestsSayThatACLsAreOff(t *testing.T) {
	c := start(t)
	const topic, literal, read, allow = kmsg.ACLResourceTypeTopic, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
	describe := &kmsg.DescribeACLsRequest{ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow}
	c.expect("describe", call[*kmsg.DescribeACLsResponse](c, describe).ErrorCode, kerr.SecurityDisabled)
	create := &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: topic, ResourceName: "t", ResourcePatternType: literal, Principal: "User:a", Host: "*", Operation: read, PermissionType: allow}}}
	c.expect("create", call[*kmsg.CreateACLsResponse](c, create).Results[0].ErrorCode, kerr.SecurityDisabled)
	remove := &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow}}}
	c.expect("delete", call[*kmsg.DeleteACLsResponse](c, remove).Results[0].ErrorCode, kerr.SecurityDisabled)
}
