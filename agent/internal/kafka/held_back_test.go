package kafka

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/format"
)

func TestOnlyAProducerThatWaitsOnFullSmallBatchesIsAdvised(t *testing.T) {
	for name, test := range map[string]struct {
		inFlight int
		delay    time.Duration // from an answer to the next request
		size     func(i int) int
		advised  bool
	}{
		"Java's defaults, flat out": {5, time.Millisecond, func(int) int { return 16_000 }, true},
		"large batches":             {5, time.Millisecond, func(int) int { return 1 << 20 }, false},
		"batches with room left":    {5, time.Millisecond, func(i int) int { return 1000 + i%5*3500 }, false},
		"nothing waiting to go":     {5, 50 * time.Millisecond, func(int) int { return 16_000 }, false},
		"no limit in flight":        {40, time.Millisecond, func(int) int { return 16_000 }, false},
	} {
		_, held := watch(test.inFlight, test.delay, 100*time.Millisecond, func(i int) (size requestSize) {
			size.add("orders", false, test.size(i))
			return size
		})
		if held != test.advised {
			t.Errorf("%s: advised is %v", name, held)
		}
	}
}

// watch plays a producer whose requests are answered in a given time, until its first span has ended.
func watch(inFlight int, delay, answerTime time.Duration, request func(i int) requestSize) (span, bool) {
	var w window
	for now := time.Unix(0, 0); ; {
		for i := range inFlight {
			if s, held := w.arrived(now.Add(delay), request(i)); s.requests > 0 {
				return s, held
			}
		}
		now = now.Add(answerTime)
		for range inFlight {
			w.answered(now)
		}
	}
}

func TestAdviceNamesWhatWouldWork(t *testing.T) {
	const slow, fast = 100 * time.Millisecond, 2 * time.Millisecond
	for name, test := range map[string]struct {
		client, topics string
		answerTime     time.Duration
		cluster        format.Version
		shared         bool
		want           string
	}{
		"the setting comes first": {"app", "orders", slow, format.V2, false,
			"upload. Make its topic quick, so that records are acknowledged from etcd: `millrace topic alter orders --config millrace.ack.after=etcd`. Or raise its batch.size"},
		"a name like a flag":        {"app", "-x", slow, format.V2, false, "`millrace topic alter --config millrace.ack.after=etcd -- -x`"},
		"one slow topic among them": {"app", "quick orders quick", slow, format.V2, false, "topic alter orders "},
		"quick, but diverted":       {"app", "quick", slow, format.V2, false, "upload. Raise its batch.size"},
		"quick":                     {"app", "quick", fast, format.V2, false, ""},
		"a shared etcd":             {"app", "orders", slow, format.V1, true, "upload. Raise its batch.size"},
		"before finalize":           {"app", "orders", slow, format.V1, false, "upload. After `millrace upgrade finalize`"},
		"MirrorMaker": {"connector-producer-MirrorSourceConnector-0", "orders", slow, format.V2, false,
			"producer.override.batch.size to 1048576 and producer.override.max.request.size"},
	} {
		s, held := watch(1, time.Millisecond, test.answerTime, func(int) (size requestSize) {
			for topic := range strings.FieldsSeq(test.topics) {
				size.add(topic, topic == "quick", 16_000)
			}
			return size
		})
		if advice := s.advice(test.client, test.cluster, test.shared); held != (test.want != "") || !strings.Contains(advice, test.want) {
			t.Errorf("%s: held is %v, with advice %q", name, held, advice)
		}
	}
}
