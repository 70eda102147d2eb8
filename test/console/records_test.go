//go:build servers

package console

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// client sends each record to the partition that it names.
type client struct {
	*testing.T
	*kgo.Client
	admin *kadm.Client
}

func connect(t *testing.T, address string, options ...kgo.Opt) client {
	c, err := kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*time.Millisecond))...)
	rig.Must(t, err)
	t.Cleanup(c.Close)
	return client{t, c, kadm.NewClient(c)}
}

func (c client) create(partitions int32, names ...string) {
	created, err := c.admin.CreateTopics(rig.Patiently(c), partitions, 1, nil, names...)
	rig.Must(c, errors.Join(err, created.Error()))
}

func (c client) send(count int, record func(i int) *kgo.Record) {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = record(i)
	}
	rig.Must(c, c.ProduceSync(rig.Patiently(c), records...).FirstErr())
}

const shownKeys = `[...document.querySelectorAll('.record')].map(r => r.querySelector('code').innerText).join(' ')`

// pageThrough follows a link until it leads no further, and returns the keys on the way.
func (b tab) pageThrough(link string) (keys []string) {
	for {
		b.shows("Newest")
		keys = append(keys, strings.Fields(b.eval(shownKeys))...)
		if b.eval(fmt.Sprintf("!!%s.href", named(link))) == "false" {
			return keys
		}
		b.click(link)
	}
}

func TestRecordsArePagedTailedSearchedAndOpened(t *testing.T) {
	dev := rig.StartDev(t, t.TempDir())
	b, c := openTab(t, dev.HTTP), connect(t, dev.Addr)
	c.create(3, "large", "burst")
	var keys []string
	began := time.Now().Add(-time.Hour)
	c.send(70, func(i int) *kgo.Record {
		keys = append(keys, fmt.Sprint("k", i))
		r := &kgo.Record{Topic: "large", Partition: int32(1 + i%2), Key: []byte(keys[i]), Value: fmt.Appendf(nil, "%s end-%d.", strings.Repeat("x", 500_000), i), Timestamp: began.Add(time.Duration(i) * time.Second)}
		for h := range 40 * (i / 69) {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: fmt.Sprint("h", h), Value: []byte("v")})
		}
		return r
	})
	b.visit("records?name=large", "partition 2, offset 34", "and 8 more headers", "cut short", " UTC")
	newestFirst := b.pageThrough("Older")
	slices.Reverse(newestFirst)
	rig.Same(t, keys, newestFirst)
	b.click("Newer")
	b.shows("k69", "k20")
	b.click("Oldest")
	rig.Same(t, keys, b.pageThrough("Newer"))

	b.visit("records?name=large", "k69")
	b.press("/\bend-69.\r")
	b.shows("Done. Found 1 in 70 of 70 offsets")
	b.picture("search")
	b.click("open in full")
	b.shows("xxx end-69.", "h39")
	b.eval("addEventListener('copy', e => window.copied = e.clipboardData.getData('text/plain'))")
	b.tabTo("Copy the value")
	b.press("\r")
	rig.Same(t, "500008", b.eval("copied.length"))
	b.visit(fmt.Sprintf("records?name=large&since=%d&until=%d", began.UnixMilli()+3000, began.UnixMilli()+5000), "Found 3", "k3", "k5", "end of the range")

	// Under a quota a search is slow enough to be cancelled.
	quota := func(args ...string) {
		rig.Run(t, rig.Millrace(t, append([]string{"quota", "--brokers", dev.Addr}, args...)...))
	}
	quota("set", "--client-id", "millrace-console", "consumer_byte_rate=1000")
	b.visit("records?name=large&key=k0", "over your consumer_byte_rate")
	b.click("Cancel")
	b.shows("Cancelled.")
	quota("delete", "--client-id", "millrace-console", "consumer_byte_rate")
	b.click("Search on")
	b.shows("Done. Found 1")

	b.visit("records?name=burst&live=1", "Waiting for records", "Live, newest first")
	c.send(300, func(i int) *kgo.Record { return &kgo.Record{Topic: "burst", Key: fmt.Append(nil, "b", i)} })
	b.shows("b299", "Skipped ")
	b.picture("skipped")
	tailed, skipped := len(strings.Fields(b.eval(shownKeys))), b.eval(named("Show what was skipped")+".hash")
	b.shows(fmt.Sprintf("Skipped %d offsets", 300-tailed))
	other := b.another()
	other.visit(skipped[2:], "Newest")
	rig.Same(t, 300-tailed, len(slices.DeleteFunc(other.pageThrough("Older"), func(key string) bool { return strings.Contains(b.eval(shownKeys)+" ", key+" ") })))
	b.toFront()
	_, err := c.admin.DeleteTopic(t.Context(), "burst")
	rig.Must(t, err)
	c = connect(t, dev.Addr)
	c.create(1, "burst")
	c.send(1, func(int) *kgo.Record { return &kgo.Record{Topic: "burst", Key: []byte("fresh")} })
	b.shows("made again", "fresh")
	rig.Same(t, "fresh", b.eval(shownKeys))
}
