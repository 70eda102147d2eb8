package rig

import (
	"fmt"
	"slices"
)

// StartCluster starts that many nodes. The first is also the one controller.
func (k Kafka) StartCluster(t T, nodes int, settings ...string) []*Broker {
	t.Helper()
	brokers := []*Broker{k.StartBroker(t, settings...)}
	for id := 2; id <= nodes; id++ {
		addr := FreeAddr(t)
		brokers = append(brokers, k.startNode(t, addr, brokers[0].controller,
			append(slices.Clone(settings), fmt.Sprint("node.id=", id), "process.roles=broker", "listeners=PLAINTEXT://"+addr)))
	}
	return brokers
}
