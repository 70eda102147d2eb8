//go:build ecosystem

package ecosystem

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func TestShareToolsAndTheOffsetsTopic(t *testing.T) {
	t.Parallel()
	c := startMillrace(t)
	c.create("jobs", 1, nil)
	c.write(&kgo.Record{Topic: "jobs", Value: []byte("one")}, &kgo.Record{Topic: "jobs", Value: []byte("two")})
	const offsets = "console-consumer @ --topic __consumer_offsets --from-beginning --max-messages 2 --formatter org.apache.kafka.tools.consumer."
	c.runTools([]toolStep{
		{"configs @ --alter --entity-type groups --entity-name workers --add-config share.auto.offset.reset=earliest", "Completed"},
		{"console-share-consumer @ --topic jobs --group workers --max-messages 2", "one two .*total of 2 messages"},
		{"share-groups @ --describe --group workers", "workers jobs 0 2 0"},
		{"share-groups @ --reset-offsets --group workers --topic jobs --to-earliest --execute", "workers jobs 0 0"},
		{"share-groups @ --delete --group workers", "successful"},
		{"console-consumer @ --topic jobs --group readers --from-beginning --max-messages 2", "one two"},
		{offsets + "OffsetsMessageFormatter", `"group":"readers","topic":"jobs","partition":0.*"offset":2`},
		{offsets + "GroupMetadataMessageFormatter", `"group":"readers".*"protocolType":"consumer"`},
	})
}

func TestStreamsSaysThatItsOwnProtocolIsMissing(t *testing.T) {
	t.Parallel()
	c := startMillrace(t)
	c.create("words", 1, nil)
	app := rig.Start(t, "Streams", rig.Kafka4.Java(t, "programs/Counter.java", c.brokers, t.TempDir(), "streams"), nil)
	rig.Eventually(t, "the explanation", func() error {
		return rig.Differs(true, strings.Contains(app.Log(), "does not support STREAMS_GROUP_HEARTBEAT"))
	})
}
