//go:build clients

package clients

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/test/rig"
)

// Java 3 never returns to its bootstrap address, so it depends on an address that it has been told.
func TestIdleJava3OutlivesEveryAgent(t *testing.T) {
	c := startCluster(t)
	u, s := user{T: t, open: java(rig.Kafka3)(t)}, c.topic(t, partitions)
	p := u.producer(s)
	p.send(round("before"))
	for _, agent := range c.agents {
		must(t, differs(agent.Terminate(), 0))
		agent.Restart()
	}
	p.send(round("after"))
	u.consumer(s).awaitRounds("before", "after")
}

func TestJavaFloodsANewTopic(t *testing.T) {
	const sends = 200_000
	c := startCluster(t)
	p := user{T: t, open: java(rig.Kafka4)(t)}.producer(settings{Brokers: c.brokers, Topic: "flooded"})
	p.call("flood", sends)
	ends, err := c.admin.ListEndOffsets(patiently(t), p.Topic)
	must(t, err)
	var stored int64
	ends.Each(func(o kadm.ListedOffset) { stored += o.Offset })
	must(t, differs(stored, sends))
}
