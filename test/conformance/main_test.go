package conformance

import (
	"cmp"
	"flag"
	"os"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

var (
	target = cmp.Or(os.Getenv("CONFORMANCE_TARGET"), "millrace")
	broker = os.Getenv("CONFORMANCE_BROKER")

	onMillrace = target == "millrace"
)

// kafkaSettings make Kafka notice time-outs, and tell group members of changes, without long waits.
var kafkaSettings = []string{
	"transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
	"log.retention.check.interval.ms=500", "log.cleaner.backoff.ms=500", "log.initial.task.delay.ms=500",
	"group.consumer.min.heartbeat.interval.ms=500",
	"group.consumer.heartbeat.interval.ms=500",
	"group.consumer.assignment.interval.ms=0",
	"group.share.min.heartbeat.interval.ms=500", "group.share.heartbeat.interval.ms=500", "group.share.assignment.interval.ms=0",
	"group.share.min.record.lock.duration.ms=1000",
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // the tests mostly wait; the command line still overrides this
	rig.Main(m, func(t rig.T) {
		switch {
		case broker != "":
		case target == "kafka":
			broker = rig.Kafka4.StartBroker(t, kafkaSettings...).Addr
		case target == "kafka3":
			broker = rig.Kafka3.StartBroker(t).Addr
		case onMillrace:
			broker = startMillrace(t)
		default:
			t.Fatalf("CONFORMANCE_TARGET is %q: use millrace, kafka or kafka3", target)
		}
	})
}

// differs picks the expectation where Millrace departs from Kafka on purpose. Say why beside each use.
func differs[V any](kafka, millrace V) V {
	if onMillrace {
		return millrace
	}
	return kafka
}
