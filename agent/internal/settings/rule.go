package settings

import "time"

const (
	// agreeTime is how long the agents must keep to a value for it to become the cluster's. An agent that is
	// restarted is back within it.
	agreeTime = 10 * time.Minute
	// forever stands for a value that nobody knows yet. Nothing expires by it.
	forever = time.Duration(1<<63 - 1)
)

// vote is what the running agents' flags say of one setting.
type vote struct {
	longest time.Duration
	// several is set if there is more than one agent, and partial if one is of a build that does not show its flags.
	several, partial bool
}

// wait is how long a vote must stand to replace the value that the cluster has. One agent may have been started
// by mistake, so to shorten a value it waits until the old one has run out for all that it found.
func (v vote) wait(had time.Duration) time.Duration {
	if v.several || v.longest > had {
		return min(agreeTime, had)
	}
	return had
}

// unremembered is the value in a cluster whose format cannot remember one, after the vote has stood for so long.
func (v vote) unremembered(standard, stood time.Duration) time.Duration {
	if v.partial || stood < v.wait(max(standard, v.longest)) {
		return forever
	}
	return v.longest
}
