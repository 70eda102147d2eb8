//go:build clients

package clients

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/test/rig"
)

// Java 3 never returns to its bootstrap address, so it depends on the names that it has been told. As in a
// deploy on AWS, each agent's successor starts beside it, with the same name and another IP address. Only Java knows the names.
func TestIdleJava3OutlivesEveryAgent(t *testing.T) {
	name, hosts := unique("cluster"), filepath.Join(t.TempDir(), "hosts")
	_, port, err := net.SplitHostPort(rig.FreeAddr(t))
	rig.Must(t, err)
	deploy := func(ips ...string) (agents []*rig.Agent) {
		var names []byte
		for i, ip := range ips {
			host := fmt.Sprintf("agent-%d.millrace.test", i)
			flags := append(clusterFlags(name), "--advertise", host, "--advertise-wait-ms=0", "--default-partitions", fmt.Sprint(partitions))
			agents = append(agents, rig.StartAgentAt(t, net.JoinHostPort(ip, port), etcd.URLs(), minio.StoreURL(name), flags...))
			names = fmt.Appendln(names, ip, host)
		}
		rig.Must(t, os.WriteFile(hosts, names, 0o600))
		return agents
	}
	old := deploy("127.0.0.2", "127.0.0.3")
	// By default the JVM keeps an address for 30 s, which would only make this slower.
	jvm := startProgram(t, "Java", rig.Kafka3.Java(t, "-Djdk.net.hosts.file="+hosts, "-Dsun.net.inetaddr.ttl=1", "drivers/Driver.java"))
	u, s := user{T: t, open: jvm.open}, settings{Brokers: []string{old[0].Addr}, Topic: unique("topic"), Group: unique("group")}
	p := u.producer(s)
	p.send(round("before"))
	reader := u.consumer(s)
	reader.awaitRounds("before")

	// Frozen, or it would learn of the successors from an agent that has yet to stop.
	jvm.process.Pause()
	t.Cleanup(jvm.process.Resume) // so that its sessions can close after a failure
	successors := deploy("127.0.0.4", "127.0.0.5")
	for _, agent := range old {
		rig.Must(t, rig.Differs(0, agent.Terminate()))
	}
	jvm.process.Resume()

	p.send(round("after"))
	rig.Eventually(t, "the consumer to carry on", func() error { return rig.Differs(partitions, reader.has("after")) })
	rig.Must(t, errors.Join(p.close(), reader.leave())) // while there are agents, or this takes 30 s
	s.Brokers, s.Group = []string{successors[0].Addr}, unique("group")
	u.consumer(s).awaitRounds("before", "after")
}

func TestJavaFloodsANewTopic(t *testing.T) {
	const sends = 200_000
	c := startCluster(t)
	p := user{T: t, open: java(rig.Kafka4)(t)}.producer(settings{Brokers: c.brokers, Topic: "flooded"})
	p.call("flood", sends)
	ends, err := c.admin.ListEndOffsets(rig.Patiently(t), p.Topic)
	rig.Must(t, err)
	var stored int64
	ends.Each(func(o kadm.ListedOffset) { stored += o.Offset })
	rig.Must(t, rig.Differs(sends, stored))
}
