package server

import "github.com/twmb/franz-go/pkg/kmsg"

// groupRequests is the part of the table that the group coordinator serves.
func groupRequests() map[kmsg.Key]request {
	return map[kmsg.Key]request{}
}
