//go:build servers

package console

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func (c client) commit(group, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	rig.Must(c, c.admin.CommitAllOffsets(rig.Patiently(c), group, offsets))
}

const firstRow = "document.querySelector('tbody a')?.innerText"

func TestThreeAgentsInTwoZonesOnABadDay(t *testing.T) {
	etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	toEtcd, toBucket := rig.StartProxy(t, strings.TrimPrefix(etcd.URLs(), "http://")), rig.StartProxy(t, minio.Addr)
	a := rig.StartAgent(t, "http://"+toEtcd.Addr, rig.MinIOURL(toBucket.Addr, "c"), "--zone", "eu-west-1a")
	other := rig.StartAgent(t, etcd.URLs(), rig.MinIOURL(toBucket.Addr, "c"), "--zone", "eu-west-1a")
	rig.StartAgent(t, etcd.URLs(), rig.MinIOURL(toBucket.Addr, "c"), "--zone", "eu-west-1b")
	check := func(wantOK bool, words string) {
		t.Helper()
		rig.Eventually(t, "status", func() error {
			out, _, err := rig.Try(rig.Millrace(t, "status", "--check", "--brokers", a.Addr))
			return rig.Differs(fmt.Sprint(wantOK, " ", words), fmt.Sprint(err == nil, " ", out[:min(len(out), len(words))]))
		})
	}
	b, c := openTab(t, a.HTTP), connect(t, other.Addr)
	b.visit("overview", "The cluster is healthy.", "Send a first record", "eu-west-1b", "A month on S3")
	check(true, "The cluster is healthy.\n\nIt has no topics yet.")

	c.create(2, "clicks", "orders")
	c.send(10, func(int) *kgo.Record {
		return &kgo.Record{Topic: "orders", Value: make([]byte, 100_000), Timestamp: time.Now().Add(-72 * time.Hour)}
	})
	c.commit("analytics", "clicks", 0)
	c.commit("billing", "orders", 4)
	b.visit("groups?sort=lag", "billing")
	rig.Eventually(t, "lag that grows", func() error {
		c.send(20, func(int) *kgo.Record { return &kgo.Record{Topic: "clicks"} })
		return rig.Differs(true, strings.Contains(b.eval("document.querySelector('tbody tr').innerText"), "growing"))
	})
	b.shows("3 days", " ago")
	b.picture("lag")
	rig.Same(t, "analytics", b.eval(firstRow))
	b.click("Behind by")
	b.becomes(firstRow, "billing")
	b.visit("topics?sort=records", "In the bucket")
	b.becomes(firstRow, "clicks")
	rig.Same(t, "0", b.eval("document.querySelectorAll('main button').length")) // without --console-writes
	b.click("Size")
	b.becomes(firstRow, "orders")

	toBucket.Cut()
	b.shows("may be stale since", "The bucket cannot be reached")
	check(false, "The cluster is in trouble: the bucket cannot be reached")
	b.visit("overview", "The cluster is in trouble", "millrace check", other.Addr)
	b.picture("trouble")
	toBucket.Heal()

	a.Pause()
	b.visit("records?name=orders", "The agent does not answer")
	a.Resume()
	b.shows("partition 0, offset 9")
	b.becomes("document.getElementById('trouble').hidden", "true")

	toEtcd.Cut()
	b.visit("groups", "billing", "etcd cannot be reached")
	check(false, "The cluster is in trouble: etcd cannot be reached")
	toEtcd.Heal()
	b.becomes("document.getElementById('trouble').hidden", "true")
}

func TestFixingThingsFromTheKeyboard(t *testing.T) {
	dev := rig.StartDev(t, t.TempDir())
	b, c := openTab(t, dev.HTTP), connect(t, dev.Addr)
	use := func(control, keys string, words ...string) {
		t.Helper()
		b.tabTo(control)
		b.press("\r")
		b.shows("Cancel")
		b.press(keys)
		b.shows(words...)
	}
	b.visit("topics", "No topics yet")
	use("Create a topic", "orders\t0\b2\tsegment.bytes=soon\t\r", "segment.bytes:")
	b.eval("document.querySelector('textarea').value = ''")
	b.press("\r")
	b.shows("Browse records", "7 days", "128 MiB")
	use("Change another", "retention.ms\t172800000\r", "172800000 2 days")
	use("Send a record", "k\t{\"n\":1}\t\ttrace=7\t0\r", "partition 0, offset 0", `"n": 1`, "trace")

	c.commit("billing", "orders", 0)
	b.visit("group?name=billing", "Reset offsets")
	use("Reset offsets", "+1\r", "Apply this", "skips 1")
	b.picture("reset")
	b.tabTo("Apply")
	b.press("\r")
	b.becomes("document.querySelector('.figure b').innerText", "0")

	_, err := c.admin.DeleteTopic(t.Context(), "orders")
	rig.Must(t, err)
	b.visit("deleted", "orders", " UTC")
	use("Restore", "\r", "Browse records", "2 days")
	b.visit("group?name=billing", "orders")
}

func TestPagesFitAPhoneAndHoldStillWhileTheyRefresh(t *testing.T) {
	dev := rig.StartDev(t, t.TempDir())
	b, c, long := openTab(t, dev.HTTP), connect(t, dev.Addr), strings.Repeat("n", 249)
	names := []string{long}
	for i := range 40 {
		names = append(names, fmt.Sprint("warehouse-", i))
	}
	c.create(2, names...)
	c.send(1, func(int) *kgo.Record { return &kgo.Record{Topic: long, Key: []byte(long), Value: []byte(long)} })
	c.commit(long, long, 0)
	rig.Run(t, rig.Millrace(t, "topic", "alter", long, "--config", "millrace.table=json", "--brokers", dev.Addr))
	open := connect(t, dev.Addr, kgo.TransactionalID("app"), kgo.TransactionTimeout(10*time.Minute))
	rig.Must(t, open.BeginTransaction())
	open.send(7, func(i int) *kgo.Record { return &kgo.Record{Topic: names[i+1]} })

	b.visit("topics?sort=records", "warehouse-39")
	b.tabTo("warehouse-39")
	b.eval("getSelection().selectAllChildren(document.activeElement)")
	still := "[document.activeElement.innerText, String(getSelection()), scrollY > 100].join()"
	rig.Same(t, "warehouse-39,warehouse-39,true", b.eval(still))
	c.send(7777, func(int) *kgo.Record { return &kgo.Record{Topic: "warehouse-20"} })
	b.shows("7,777")
	rig.Same(t, "warehouse-39,warehouse-39,true", b.eval(still))

	b.visit("table?name="+long, "Error rows\n1", "_kafka.error", "load_catalog")
	b.picture("table")

	rig.Must(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(375, 700)))
	for page, words := range map[string]string{
		"overview": "would cost on S3", "topics": long, "deleted": "No topic was deleted", "topic?name=" + long: "retention.ms", "records?name=" + long: "offset 0",
		"record?partition=0&offset=0&name=" + long: "Headers", "groups": long, "group?name=" + long: "Offsets", "transactions": "and 2 more topics",
		"subjects": "No schemas", "tables": long, "table?name=" + long: "iceberg_scan", "cost": "would cost on S3",
	} {
		b.visit(page, words)
		name, _, _ := strings.Cut(page, "?")
		b.picture("phone-" + name)
		if got := b.eval(overflowsAndBrokenWords); got != "" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

// overflowsAndBrokenWords lists what is wider than the screen, and the short words that lie on several lines.
const overflowsAndBrokenWords = `(() => {
	const found = [document.documentElement, ...document.querySelectorAll('.scroll')].filter(e => e.scrollWidth > e.clientWidth).map(e => 'too wide: ' + e.className);
	for (const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT); texts.nextNode();) {
		for (const word of texts.currentNode.data.matchAll(/\b[A-Za-z]{2,14}\b/g)) {
			const range = new Range();
			range.setStart(texts.currentNode, word.index), range.setEnd(texts.currentNode, word.index + word[0].length);
			if (range.getClientRects().length > 1 && !texts.currentNode.parentElement.closest('code, pre')) found.push(word[0]);
		}
	}
	return found.join();
})()`
