package server

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// handler answers a request. A nil response closes the connection.
type handler func(*conn, context.Context, kmsg.Request) kmsg.Response

// request is what we serve of one API.
type request struct {
	min, max int16
	serve    handler
	// beforeLogin is for the few that a client needs in order to authenticate.
	beforeLogin bool
}

func typed[R kmsg.Request](serve func(*conn, context.Context, R) kmsg.Response) handler {
	return func(c *conn, ctx context.Context, r kmsg.Request) kmsg.Response { return serve(c, ctx, r.(R)) }
}

// requests is the one table for dispatch, version checks and ApiVersions, so what we advertise is what
// we serve. It is a function because apiVersions reads it, and a variable would be an init cycle.
func requests() map[kmsg.Key]request {
	all := map[kmsg.Key]request{
		kmsg.Produce:                      {max: 13}, // conn.produce, since these overlap
		kmsg.Fetch:                        {max: 17, serve: typed((*conn).fetch)},
		kmsg.ListOffsets:                  {max: 10, serve: typed((*conn).listOffsets)},
		kmsg.Metadata:                     {max: 13, serve: typed((*conn).metadata)},
		kmsg.FindCoordinator:              {max: 6, serve: typed((*conn).findCoordinator)},
		kmsg.SASLHandshake:                {max: 1, serve: typed((*conn).saslHandshake), beforeLogin: true},
		kmsg.ApiVersions:                  {max: 4, serve: typed((*conn).apiVersions), beforeLogin: true},
		kmsg.CreateTopics:                 {max: 7, serve: typed((*conn).createTopics)},
		kmsg.DeleteTopics:                 {max: 6, serve: typed((*conn).deleteTopics)},
		kmsg.DeleteRecords:                {max: 2, serve: typed((*conn).deleteRecords)},
		kmsg.InitProducerID:               {max: 5, serve: typed((*conn).initProducerID)},
		kmsg.OffsetForLeaderEpoch:         {max: 4, serve: typed((*conn).offsetForLeaderEpoch)},
		kmsg.AddPartitionsToTxn:           {max: 3, serve: typed((*conn).addPartitionsToTxn)},
		kmsg.AddOffsetsToTxn:              {max: 4, serve: typed((*conn).addOffsetsToTxn)},
		kmsg.EndTxn:                       {max: 5, serve: typed((*conn).endTxn)},
		kmsg.DescribeACLs:                 {max: 3, serve: typed((*conn).describeACLs)},
		kmsg.CreateACLs:                   {max: 3, serve: typed((*conn).createACLs)},
		kmsg.DeleteACLs:                   {max: 3, serve: typed((*conn).deleteACLs)},
		kmsg.DescribeConfigs:              {max: 4, serve: typed((*conn).describeConfigs)},
		kmsg.AlterConfigs:                 {max: 2, serve: typed((*conn).alterConfigs)},
		kmsg.DescribeLogDirs:              {max: 4, serve: typed((*conn).describeLogDirs)},
		kmsg.SASLAuthenticate:             {max: 2, serve: typed((*conn).saslAuthenticate), beforeLogin: true},
		kmsg.CreatePartitions:             {max: 3, serve: typed((*conn).createPartitions)},
		kmsg.IncrementalAlterConfigs:      {max: 1, serve: typed((*conn).incrementalAlterConfigs)},
		kmsg.ListPartitionReassignments:   {max: 0, serve: typed((*conn).listPartitionReassignments)},
		kmsg.DescribeClientQuotas:         {max: 1, serve: typed((*conn).describeClientQuotas)},
		kmsg.DescribeUserSCRAMCredentials: {max: 0, serve: typed((*conn).describeUserSCRAMCredentials)},
		kmsg.AlterUserSCRAMCredentials:    {max: 0, serve: typed((*conn).alterUserSCRAMCredentials)},
		kmsg.DescribeCluster:              {max: 2, serve: typed((*conn).describeCluster)},
		kmsg.DescribeProducers:            {max: 0, serve: typed((*conn).describeProducers)},
		kmsg.DescribeTransactions:         {max: 0, serve: typed((*conn).describeTransactions)},
		kmsg.ListTransactions:             {max: 2, serve: typed((*conn).listTransactions)},
		kmsg.DescribeTopicPartitions:      {max: 0, serve: typed((*conn).describeTopicPartitions)},
	}
	maps.Copy(all, groupRequests())
	return all
}
