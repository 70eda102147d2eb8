package server

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestProducePartsAreCountedAtEveryVersion(t *testing.T) {
	first := kmsg.ProduceRequestTopic{Topic: "first", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("batch")}, {}}}
	first.Partitions[0].UnknownTags.Set(7, []byte("tag"))
	many := make([]kmsg.ProduceRequestTopicPartition, maxProduceParts-3)
	for version := range requests()[kmsg.Produce].max + 1 {
		for over := range 2 {
			request := kmsg.ProduceRequest{Version: version, TransactionID: new("app"), Topics: []kmsg.ProduceRequestTopic{first, {Partitions: many[1-over:]}}}
			if err := checkProduceParts(request.AppendTo(nil), version); (err != nil) != (over == 1) {
				t.Errorf("version %d, %d over the bound: %v", version, over, err)
			}
		}
	}
}

func TestDescribedResourcesAreBounded(t *testing.T) {
	for over := range 2 {
		request := &kmsg.DescribeConfigsRequest{Resources: make([]kmsg.DescribeConfigsRequestResource, maxDescribedResources+over)}
		if err := checkResources(request); (err != nil) != (over == 1) {
			t.Errorf("%d over the bound: %v", over, err)
		}
	}
}
