package server

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request of many tiny parts takes far more memory than bytes, once it is decoded and answered.
// Past these bounds its connection is closed.
const (
	// maxProduceParts caps the topics, partitions and tagged fields of one Produce request. It also bounds
	// those of a connection's unanswered requests together, past which the agent stops reading.
	maxProduceParts = 100_000
	// maxDescribedResources caps the requests that answer each item with all of its settings.
	maxDescribedResources = 20_000
)

// countProduceParts counts before decoding, since the body may have 100 MiB. It leaves other faults to the decoder.
func countProduceParts(body []byte, version int16) (parts int, err error) {
	r, flexible := kbin.Reader{Src: body}, version >= 9
	length := func(plain func() int32) int {
		if flexible {
			return max(int(r.Uvarint())-1, 0)
		}
		return max(int(plain()), 0)
	}
	skipText := func() { r.Span(length(func() int32 { return int32(r.Int16()) })) }
	skipTags := func() {
		if !flexible {
			return
		}
		for tags := r.Uvarint(); tags > 0 && parts <= maxProduceParts && r.Ok(); tags, parts = tags-1, parts+1 {
			r.Uvarint()
			r.Span(int(r.Uvarint()))
		}
	}
	if version >= 3 {
		skipText()
	}
	r.Span(2 + 4) // acks and time-out
	topics := length(r.Int32)
	parts = topics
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
	if skipTags(); parts > maxProduceParts {
		return 0, fmt.Errorf("it has more than %d topics, partitions and tagged fields", maxProduceParts)
	}
	return parts, nil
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
