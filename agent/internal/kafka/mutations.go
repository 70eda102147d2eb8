package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/quota"
)

// refusesFrom holds the versions that know THROTTLING_QUOTA_EXCEEDED (KIP-599). Older ones are served, and then wait.
var refusesFrom = map[kmsg.Key]int16{kmsg.CreateTopics: 6, kmsg.CreatePartitions: 3, kmsg.DeleteTopics: 5}

// chargeMutations is for partitions that are about to be created or deleted. A client that is in debt is refused.
func (c *Call) chargeMutations(partitions int32) problem {
	c.Mutates = true
	if from, knows := refusesFrom[kmsg.Key(c.Request.Key())]; knows && c.Request.GetVersion() >= from && c.Account.Left(quota.Mutations, 0) < 0 {
		return fail(kerr.ThrottlingQuotaExceeded, "the client is over its %s: try again after the throttle time", quota.Mutations)
	}
	c.Account.Charge(quota.Mutations, float64(partitions))
	return problem{}
}
