package server

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestProducePartsAreCountedAtEveryVersion(t *testing.T) {
	first := kmsg.ProduceRequestTopic{Topic: "first", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("batch")}, {}}}
	first.Partitions[0].UnknownTags.Set(7, []byte("tag"))
	many := make([]kmsg.ProduceRequestTopicPartition, maxProduceParts-4)
	for version := range int16(14) {
		for over := range 2 {
			request := kmsg.ProduceRequest{Version: version, TransactionID: new("app"), Topics: []kmsg.ProduceRequestTopic{first, {Partitions: many}}}
			if request.UnknownTags.Set(1, nil); request.IsFlexible() {
				request.Topics[1].Partitions = many[2:] // the two tags count too
			}
			request.Topics = append(request.Topics, make([]kmsg.ProduceRequestTopic, over)...)
			if _, err := countProduceParts(request.AppendTo(nil), version); (err != nil) != (over == 1) {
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
