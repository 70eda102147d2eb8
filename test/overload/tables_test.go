//go:build linux && servers

package overload

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/test/rig"
)

func TestATableOfWideAndLargeRowsFromSeveralDays(t *testing.T) {
	a, fields := startAgent(t, rate.Inf), ""
	for i := range 990 {
		fields += fmt.Sprintf(`"f%d":%[1]d,`, i)
	}
	client := a.client(kgo.MaxBufferedRecords(8))
	failure := kgo.AbortingFirstErrPromise(client)
	for i := range 300 {
		value := fmt.Sprintf(`{%s"list":[%s0],"text":%q}`, fields, strings.Repeat("0,", i%10/9*90_000), base64.StdEncoding.EncodeToString(noise()[:500_000]))
		record := &kgo.Record{Topic: busyTopic, Value: []byte(value), Timestamp: time.Now().AddDate(0, 0, -i%3)}
		client.Produce(t.Context(), record, failure.Promise())
	}
	rig.Must(t, failure.Err())
	cli := func(args ...string) string { return rig.Run(t, rig.Millrace(t, append(args, "--brokers", a.Addr)...)) }
	cli("topic", "alter", busyTopic, "--config", "millrace.table=json")
	a.serveBystander()
	cli("table", "path", busyTopic)
	described := []byte(cli("table", "describe", busyTopic, "--json"))
	rig.Same(t, []float64{300, 0}, []float64{number(`"rows": *(\d+)`, described), number(`"error_rows": *(\d+)`, described)})
	a.checkMemory(0)
}
