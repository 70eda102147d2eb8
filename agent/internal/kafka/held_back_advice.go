package kafka

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
)

// connectProducer begins the client id that Kafka Connect gives a task's producer. MirrorMaker runs as such tasks.
const connectProducer = "connector-producer-"

// advice says what would free a producer that was held back, the best first.
func (s span) advice(clientID string, cluster format.Version, sharedEtcd bool) string {
	raise := "its batch.size to 1048576 and its max.request.size to 8388608"
	if strings.HasPrefix(clientID, connectProducer) {
		raise = "its connector's producer.override.batch.size to 1048576 and producer.override.max.request.size to 8388608"
	}
	remedy := "Raise"
	switch {
	case sharedEtcd || s.slowTopic == "":
	case cluster < format.V2:
		remedy = "After `millrace upgrade finalize` its topic can be made quick, with " + topicconfig.AckAfter + ". Until then, raise"
	default:
		remedy = "Make its topic quick, so that records are acknowledged from etcd: `" + makeQuick(s.slowTopic) + "`. Or raise"
	}
	return fmt.Sprintf("It sends %.1f MiB/s in full batches of %d KiB, with %d requests in flight that each wait for an upload. %s %s, or spread it over more partitions.",
		float64(s.bytes)/(1<<20)/s.took.Seconds(), (s.largest+512)>>10, s.peak, remedy, raise)
}

// makeQuick returns a command. No character of a topic's name means anything to a shell, but it may look like a flag.
func makeQuick(topic string) string {
	const setting = "--config " + topicconfig.AckAfter + "=" + topicconfig.AfterEtcd
	if strings.HasPrefix(topic, "-") {
		return "millrace topic alter " + setting + " -- " + topic
	}
	return "millrace topic alter " + topic + " " + setting
}
