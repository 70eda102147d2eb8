//go:build linux && servers

package overload

import (
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

func TestIdleConnectionsLeaveDescriptorsForTheStores(t *testing.T) {
	a := &agent{Agent: &rig.Agent{Addr: rig.FreeAddr(t), HTTP: rig.FreeAddr(t)}, t: t}
	dev := rig.Millrace(t, "dev", "--data", t.TempDir(), "--listen", a.Addr, "--http", a.HTTP)
	a.Process = rig.Start(t, "dev with 256 descriptors", rig.Command(t, "sh", append([]string{"-c", `ulimit -n 256 && exec "$@"`, "sh"}, dev.Args...)...), nil)
	a.awaitMetric("millrace_leases", 1)
	producer := a.dial()
	call(t, producer, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new(busyTopic)}}})

	for _, address := range []string{a.Addr, a.HTTP} {
		for range 400 {
			idle, err := net.DialTimeout("tcp", address, rig.Patience)
			rig.Must(t, err)
			defer idle.Close()
		}
		for range 20 {
			_, err := producer.Write(produceFrame(batchOf(t, []byte("still here"))))
			rig.Must(t, err)
			if code, err := produceAnswer(producer); code != 0 || err != nil {
				t.Fatalf("with idle connections to %s, the producer got %v, %v", address, kerr.ErrorForCode(code), err)
			}
		}
	}
}
