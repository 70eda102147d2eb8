package server

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request of many tiny parts takes far more memory than bytes, once it is decoded and answered.
// Past these bounds its connection is closed.
const (
	// maxProduceParts caps the topics and partitions of one Produce request.
	maxProduceParts = 100_000
	// maxDescribedResources caps the requests that answer each item with all of its settings.
	maxDescribedResources = 20_000
)

// checkProduceParts counts before decoding, since the body may have 100 MiB. It leaves other faults to the decoder.
func checkProduceParts(body []byte, version int16) error {
	r, flexible := kbin.Reader{Src: body}, version >= 9
	length := func(plain func() int32) int {
		if flexible {
			return max(int(r.Uvarint())-1, 0)
		}
		return max(int(plain()), 0)
	}
	skipText := func() { r.Span(length(func() int32 { return int32(r.Int16()) })) }
	skipTags := func() {
		if flexible {
			kmsg.SkipTags(&r)
		}
	}
	if version >= 3 {
		skipText()
	}
	r.Span(2 + 4) // acks and time-out
	topics := length(r.Int32)
	parts := topics
	for ; topics > 0 && parts <= maxProduceParts && r.Ok(); topics-- {
		if version >= 13 {
			r.Uuid()
		} else {
			skipText()
		}
		partitions := length(r.Int32)
		for parts += partitions; partitions > 0 && parts <= maxProduceParts && r.Ok(); partitions-- {
			r.Int32()
			r.Span(length(r.Int32))
			skipTags()
		}
		skipTags()
	}
	if parts > maxProduceParts {
		return fmt.Errorf("it has more than %d topics and partitions", maxProduceParts)
	}
	return nil
}

func checkResources(request kmsg.Request) error {
	var resources int
	switch r := request.(type) {
	case *kmsg.CreateTopicsRequest:
		resources = len(r.Topics)
	case *kmsg.DescribeConfigsRequest:
		resources = len(r.Resources)
	}
	if resources > maxDescribedResources {
		return fmt.Errorf("it names more than %d resources: split it", maxDescribedResources)
	}
	return nil
}
