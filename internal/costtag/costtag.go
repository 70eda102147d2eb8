// Package costtag names the tagged field by which DescribeLogDirs asks for the cluster's bill, and carries it as JSON.
package costtag

import "github.com/twmb/franz-go/pkg/kmsg"

const (
	// Tag is far above those that Kafka gives out.
	Tag = 0x4d4c01
	// ByTopic and ByPrefix are its values in a request.
	ByTopic, ByPrefix = "topic", "prefix"
)

// In returns the field's value, or nil.
func In(tags *kmsg.Tags) (value []byte) {
	tags.Each(func(tag uint32, v []byte) {
		if tag == Tag {
			value = v
		}
	})
	return value
}
