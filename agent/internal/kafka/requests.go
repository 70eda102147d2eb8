package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/format"
)

// Handler does what a request asks. A connection's handlers are called one at a time, in wire order.
type Handler func(context.Context, *Call) Answer

// Answer waits for a request's response. If that is nil, nothing is sent.
type Answer func() kmsg.Response

// API is what we serve of one kind of request.
type API struct {
	// MinVersion is 0 unless the versions before were never part of a Kafka release.
	MinVersion, MaxVersion int16
	Serve                  Handler
	// From, if set, is the format that it needs. Until the cluster has that, it is neither served nor advertised.
	From format.Version
	// BeforeLogin is for the few that a client needs in order to authenticate.
	BeforeLogin bool
	// Writes is for a request that carries records. It lies in buffer.memory, and the next of its kind
	// is served while its Answer waits. Any other request is served once all before it have been answered.
	Writes bool
	// Entries bounds and prices the request's lists. Left out, it is usualEntries.
	Entries Entries
	// answerCost is for an answer that grows with the state, and not just with the request.
	answerCost estimator
	// divisible is set if a client can make that cost as high as it likes, and could ask for less.
	divisible bool
}

// typed makes a Handler of a function that waits for its response by itself.
func typed[R kmsg.Request](serve func(context.Context, *Call, R) kmsg.Response) Handler {
	return func(ctx context.Context, c *Call) Answer {
		response := serve(ctx, c, c.Request.(R))
		return func() kmsg.Response { return response }
	}
}

// Requests is the one table for dispatch, version checks and ApiVersions, so what we advertise is what we serve.
func Requests() map[kmsg.Key]API {
	all := map[kmsg.Key]API{
		kmsg.Produce:                      {MaxVersion: 13, Serve: serveProduce, Writes: true, Entries: produceEntries},
		kmsg.Fetch:                        {MaxVersion: 17, Serve: typed(serveFetch)},
		kmsg.ListOffsets:                  {MaxVersion: 10, Serve: typed(serveListOffsets), Entries: lightEntries},
		kmsg.Metadata:                     {MaxVersion: 13, Serve: typed(serveMetadata), answerCost: estimate(metadataCost)},
		kmsg.OffsetCommit:                 {MaxVersion: 10, Serve: typed(serveOffsetCommit)},
		kmsg.OffsetFetch:                  {MaxVersion: 10, Serve: typed(serveOffsetFetch), Entries: lightEntries, answerCost: estimate(offsetFetchCost), divisible: true},
		kmsg.FindCoordinator:              {MaxVersion: 6, Serve: typed(serveFindCoordinator)},
		kmsg.JoinGroup:                    {MaxVersion: 9, Serve: typed(serveJoinGroup), answerCost: estimate(joinCost), divisible: true},
		kmsg.Heartbeat:                    {MaxVersion: 4, Serve: typed(serveHeartbeat)},
		kmsg.LeaveGroup:                   {MaxVersion: 5, Serve: typed(serveLeaveGroup)},
		kmsg.SyncGroup:                    {MaxVersion: 5, Serve: typed(serveSyncGroup)},
		kmsg.DescribeGroups:               {MaxVersion: 6, Serve: typed(serveDescribeGroups), answerCost: estimate(describeGroupsCost)},
		kmsg.ListGroups:                   {MaxVersion: 5, Serve: typed(serveListGroups), answerCost: estimate(listGroupsCost)},
		kmsg.SASLHandshake:                {MaxVersion: 1, Serve: typed(serveSASLHandshake), BeforeLogin: true},
		kmsg.ApiVersions:                  {MaxVersion: 4, Serve: typed(serveAPIVersions), BeforeLogin: true},
		kmsg.CreateTopics:                 {MaxVersion: 7, Serve: typed(serveCreateTopics), answerCost: estimate(createTopicsCost), divisible: true},
		kmsg.DeleteTopics:                 {MaxVersion: 6, Serve: typed(serveDeleteTopics)},
		kmsg.DeleteRecords:                {MaxVersion: 2, Serve: typed(serveDeleteRecords)},
		kmsg.InitProducerID:               {MaxVersion: 5, Serve: typed(serveInitProducerID)},
		kmsg.OffsetForLeaderEpoch:         {MaxVersion: 4, Serve: typed(serveOffsetForLeaderEpoch)},
		kmsg.AddPartitionsToTxn:           {MaxVersion: 3, Serve: typed(serveAddPartitionsToTxn)},
		kmsg.AddOffsetsToTxn:              {MaxVersion: 4, Serve: typed(serveAddOffsetsToTxn)},
		kmsg.EndTxn:                       {MaxVersion: 5, Serve: typed(serveEndTxn)},
		kmsg.TxnOffsetCommit:              {MaxVersion: 5, Serve: typed(serveTxnOffsetCommit)},
		kmsg.DescribeACLs:                 {MaxVersion: 3, Serve: typed(serveDescribeACLs), answerCost: aclsCost},
		kmsg.CreateACLs:                   {MaxVersion: 3, Serve: typed(serveCreateACLs)},
		kmsg.DeleteACLs:                   {MaxVersion: 3, Serve: typed(serveDeleteACLs), answerCost: aclsCost},
		kmsg.DescribeConfigs:              {MaxVersion: 4, Serve: typed(serveDescribeConfigs), answerCost: estimate(describeConfigsCost), divisible: true},
		kmsg.AlterConfigs:                 {MaxVersion: 2, Serve: typed(serveAlterConfigs)},
		kmsg.DescribeLogDirs:              {MaxVersion: 4, Serve: typed(serveDescribeLogDirs), Entries: lightEntries, answerCost: estimate(logDirsCost)},
		kmsg.SASLAuthenticate:             {MaxVersion: 2, Serve: typed(serveSASLAuthenticate), BeforeLogin: true},
		kmsg.CreatePartitions:             {MaxVersion: 3, Serve: typed(serveCreatePartitions)},
		kmsg.DeleteGroups:                 {MaxVersion: 2, Serve: typed(serveDeleteGroups)},
		kmsg.IncrementalAlterConfigs:      {MaxVersion: 1, Serve: typed(serveIncrementalAlterConfigs)},
		kmsg.ListPartitionReassignments:   {MaxVersion: 0, Serve: typed(serveListPartitionReassignments)},
		kmsg.OffsetDelete:                 {MaxVersion: 0, Serve: typed(serveOffsetDelete)},
		kmsg.DescribeClientQuotas:         {MaxVersion: 1, Serve: typed(serveDescribeClientQuotas), answerCost: quotasCost},
		kmsg.AlterClientQuotas:            {MaxVersion: 1, Serve: typed(serveAlterClientQuotas)},
		kmsg.DescribeUserSCRAMCredentials: {MaxVersion: 0, Serve: typed(serveDescribeUserSCRAMCredentials), answerCost: usersCost},
		kmsg.AlterUserSCRAMCredentials:    {MaxVersion: 0, Serve: typed(serveAlterUserSCRAMCredentials)},
		kmsg.UpdateFeatures:               {MaxVersion: 2, Serve: typed(serveUpdateFeatures)},
		kmsg.DescribeCluster:              {MaxVersion: 2, Serve: typed(serveDescribeCluster)},
		kmsg.DescribeProducers:            {MaxVersion: 0, Serve: typed(serveDescribeProducers), answerCost: estimate(producersCost)},
		kmsg.DescribeTransactions:         {MaxVersion: 0, Serve: typed(serveDescribeTransactions), answerCost: estimate(describeTransactionsCost)},
		kmsg.ListTransactions:             {MaxVersion: 2, Serve: typed(serveListTransactions), answerCost: estimate(listTransactionsCost)},
		kmsg.ConsumerGroupHeartbeat:       {MaxVersion: 1, Serve: typed(serveConsumerGroupHeartbeat), answerCost: estimate(consumerHeartbeatCost), divisible: true},
		kmsg.ConsumerGroupDescribe:        {MaxVersion: 1, Serve: typed(serveConsumerGroupDescribe), answerCost: estimate(consumerGroupDescribeCost)},
		kmsg.DescribeTopicPartitions:      {MaxVersion: 0, Serve: typed(serveDescribeTopicPartitions), answerCost: estimate(topicPartitionsCost)},
		kmsg.ListConfigResources:          {MaxVersion: 1, Serve: typed(serveListConfigResources), answerCost: configResourcesCost},
		kmsg.ShareGroupHeartbeat:          {MinVersion: 1, MaxVersion: 1, From: format.V2, Serve: typed(serveShareGroupHeartbeat)},
		kmsg.ShareGroupDescribe:           {MinVersion: 1, MaxVersion: 1, From: format.V2, Serve: typed(serveShareGroupDescribe), answerCost: estimate(shareGroupDescribeCost)},
		kmsg.ShareFetch:                   {MinVersion: 1, MaxVersion: 2, From: format.V2, Serve: typed(serveShareFetch)},
		kmsg.ShareAcknowledge:             {MinVersion: 1, MaxVersion: 2, From: format.V2, Serve: typed(serveShareAcknowledge)},
		kmsg.DescribeShareGroupOffsets:    {MaxVersion: 1, From: format.V2, Serve: typed(serveDescribeShareGroupOffsets), answerCost: estimate(shareOffsetsCost), divisible: true},
		kmsg.AlterShareGroupOffsets:       {MaxVersion: 0, From: format.V2, Serve: typed(serveAlterShareGroupOffsets)},
		kmsg.DeleteShareGroupOffsets:      {MaxVersion: 0, From: format.V2, Serve: typed(serveDeleteShareGroupOffsets)},
	}
	for key, api := range all {
		api.Entries = cmp.Or(api.Entries, usualEntries)
		all[key] = api
	}
	return all
}
