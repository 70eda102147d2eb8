//go:build ecosystem

package ecosystem

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// The replication factors are left at their default of 3.
const workerSettings = `bootstrap.servers=%s
listeners=http://%s
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
offset.flush.interval.ms=500
scheduled.rebalance.max.delay.ms=0
consumer.isolation.level=read_committed
consumer.group.instance.id=only
plugin.discovery=service_load
`

func TestConnectCopiesAFileAcrossARestart(t *testing.T) {
	c, rest, in, out := startMillrace(t), rig.FreeAddr(t), file(t, ""), file(t, "")
	c.create("lines", 1, nil)
	worker := rig.Start(t, "Connect", rig.Kafka4.Tool(t, "connect-distributed", file(t, fmt.Sprintf(workerSettings, c.brokers, rest))), func() error {
		conn, err := net.Dial("tcp", rest)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	for name, config := range map[string]string{
		"source": fmt.Sprintf(`{"connector.class": "FileStreamSource", "file": %q, "topic": "lines", "exactly.once.support": "required"}`, in),
		"sink":   fmt.Sprintf(`{"connector.class": "FileStreamSink", "file": %q, "topics": "lines"}`, out),
	} {
		rig.Eventually(t, "Connect to take the "+name, func() error { return put(c, "http://"+rest+"/connectors/"+name+"/config", config) })
	}
	source, err := os.OpenFile(in, os.O_APPEND|os.O_WRONLY, 0)
	rig.Must(t, err)
	defer source.Close()
	add := func(from, to int) {
		_, err := source.WriteString(strings.Join(numbers(from, to), "\n") + "\n")
		rig.Must(t, err)
	}
	topic := c.follow("lines")
	copied := func(count int) {
		rig.Eventually(t, "each line to be in the topic once", func() error { return rig.Differs(numbers(0, count), values(topic())) })
		rig.Eventually(t, "each line to be in the sink", func() error { // which is at-least-once
			text, err := os.ReadFile(out)
			rig.Must(t, err)
			return rig.Differs(slices.Sorted(slices.Values(numbers(0, count))), slices.Compact(slices.Sorted(strings.FieldsSeq(string(text)))))
		})
	}
	add(0, 1000)
	copied(1000)
	add(1000, 2000)
	worker.Restart() // by kill -9
	add(2000, 3000)
	copied(3000)
}

func put(c *cluster, url, body string) error {
	request, err := http.NewRequestWithContext(rig.Patiently(c), http.MethodPut, url, strings.NewReader(body))
	rig.Must(c, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return nil
}
