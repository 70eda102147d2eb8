//go:build servers

package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// markup would mark the page if it were ever parsed.
const markup = `<img src=x onerror="document.title='run'"><b class=injected>hi</b>`

func TestEveryPageEmptyAndFull(t *testing.T) {
	dev := rig.StartDev(t, t.TempDir(), "--zone", "eu-west-1a")
	b := openTab(t, dev.HTTP)
	for page, words := range map[string]string{"overview": "eu-west-1a", "topics": "No topics yet", "groups": "No groups yet", "cost": "would cost on S3", "transactions": "No transaction is open"} {
		b.visit(page, words)
		b.picture("empty-" + page)
	}

	client := func(options ...kgo.Opt) *kgo.Client {
		c, err := kgo.NewClient(append(options, kgo.SeedBrokers(dev.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic("orders"))...)
		rig.Must(t, err)
		t.Cleanup(c.Close)
		return c
	}
	producer := client()
	write := func(c *kgo.Client, records ...*kgo.Record) {
		rig.Must(t, c.ProduceSync(t.Context(), records...).FirstErr())
	}
	_, err := kadm.NewClient(producer).CreateTopics(t.Context(), 3, 1, map[string]*string{"segment.ms": new("1000")}, "orders", "payments", "quiet")
	rig.Must(t, err)
	b.visit("records?name=quiet", "No records yet")
	b.picture("empty-records")

	for i := range 120 {
		write(producer, &kgo.Record{Partition: int32(i % 2), Key: fmt.Append(nil, "order-", i), Value: fmt.Appendf(nil, `{"id":9007199254740993,"item":%d}`, i), Timestamp: time.Now().Add(time.Duration(i-200) * time.Minute)})
	}
	transactional := client(kgo.TransactionalID(markup), kgo.TransactionTimeout(10*time.Minute))
	rig.Must(t, transactional.BeginTransaction())
	write(transactional, kgo.StringRecord("withdrawn"))
	rig.Must(t, errors.Join(transactional.EndTransaction(t.Context(), kgo.TryAbort), transactional.BeginTransaction()))
	write(transactional, &kgo.Record{Topic: "payments"})
	write(producer, &kgo.Record{Key: []byte(markup), Value: []byte(markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}}, &kgo.Record{Value: []byte{0, 0xca, 0xfe}})
	consumer := client(kgo.ConsumerGroup(markup), kgo.ClientID(markup), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	rig.Must(t, consumer.CommitRecords(t.Context(), consumer.PollRecords(t.Context(), 5).Records()...))

	for name, page := range map[string][]string{
		"topics":       {"topics", "payments"},
		"cost":         {"cost?by=prefix", "Prefix", "payments", "$"},
		"topic":        {"topic?name=orders", "segment.ms", "this topic", "sealed segments"},
		"records":      {"records?name=orders&partition=0&offset=59", `"id": 9007199254740993,`, "aborted", "00 ca fe", "key " + markup, markup + " = " + markup},
		"groups":       {"groups", markup, "Stable"},
		"group":        {"group?name=" + url.QueryEscape(markup), markup, "Committed", "127.0.0.1"},
		"transactions": {"transactions", markup, "payments"},
	} {
		b.visit(page[0], page[1:]...)
		b.picture(name)
		if got := b.eval("document.querySelectorAll('main img, .injected').length + document.title"); !strings.HasPrefix(got, "0") || got == "0run" {
			t.Errorf("%s took a user's text for markup: %s", name, got)
		}
	}
	b.visit(fmt.Sprint("records?name=orders&partition=1&since=", time.Now().Add(-150*time.Minute).UnixMilli()), "order-119")
	if text := b.eval("document.body.innerText"); strings.Contains(text, "order-39") {
		t.Errorf("a search by time shows earlier records:\n%s", text)
	}

	// From here on, the keyboard alone.
	b.visit("topics", "payments")
	b.press("/\bord") // the driver types the slash even though the page has taken it
	rig.Eventually(t, "the search", func() error {
		if rows := b.eval("document.querySelectorAll('tbody tr').length"); rows != "1" {
			return errors.New(rows + " rows")
		}
		return nil
	})
	for _, step := range [][2]string{{"orders", "Browse records"}, {"Browse records", "Live tail"}, {"Live tail", "Live, newest first"}} {
		b.tabTo(step[0])
		b.press("\r")
		b.shows(step[1])
	}
	rig.Eventually(t, "the live tail", func() error {
		if pressed := b.eval("document.querySelector('[aria-pressed]')?.ariaPressed"); pressed != "true" {
			return errors.New(pressed)
		}
		return nil
	})
	write(producer, kgo.StringRecord("just now"))
	b.shows("just now")
	b.picture("tail")

	b.visit("overview", "would cost on S3")
	before := b.eval("document.getElementById('bill').innerText")
	b.tabTo("price of Storage")
	b.press("9000000000")
	if after := b.eval("document.getElementById('bill').innerText"); len(after) <= len(before) {
		t.Errorf("a much higher price took the bill from %s to %s", before, after)
	}
	if foreign := b.eval("performance.getEntriesByType('resource').map(r => r.name).filter(n => !n.startsWith(location.origin))"); foreign != "" {
		t.Errorf("the console loaded %s", foreign)
	}
}

func TestQuickTopicsAndTheirWays(t *testing.T) {
	dev := rig.StartDev(t, t.TempDir(), "--ack-after", "etcd")
	b := openTab(t, dev.HTTP)
	client, err := kgo.NewClient(kgo.SeedBrokers(dev.Addr), kgo.DefaultProduceTopic("orders"), kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	rig.Must(t, err)
	defer client.Close()
	b.visit("overview", "would cost on S3")
	rig.Eventually(t, "both ways to be shown", func() error {
		for _, size := range []int{100, 200 << 10} {
			rig.Must(t, client.ProduceSync(t.Context(), kgo.SliceRecord(make([]byte, size))).FirstErr())
		}
		time.Sleep(time.Second / 4)
		text := b.eval("document.body.innerText")
		return rig.Differs(true, strings.Contains(text, "\netcd\t") && strings.Contains(text, "the bucket\tThe batch, or the queue before it, is large"))
	})
	b.picture("quick")
	b.visit("topics", "orders", "quick")
	b.visit("topic?name=orders", "quick", "millrace.ack.after")
}

func TestLoggingInAndOut(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	rig.Must(t, os.WriteFile(file, []byte("sesame\n"), 0o600))
	b := openTab(t, rig.StartDev(t, t.TempDir(), "--sasl", "--superuser", "admin", "--superuser-password-file", file).HTTP)
	b.visit("topics", "Log in")
	b.press("admin\tguess\r")
	b.shows("Invalid user name or password")
	b.picture("login")
	b.press("sesame\r")
	b.shows("No topics yet", "admin")
	b.eval("document.querySelector('#user button').click()")
	b.shows("Password")
}

func TestLoggingInWithAToken(t *testing.T) {
	issuer := rig.StartIssuer(t)
	b := openTab(t, rig.StartDev(t, t.TempDir(), "--sasl", "--sasl-mechanisms", "OAUTHBEARER", "--allow-plain-without-tls", "--superuser", "admin",
		"--oidc-issuer", issuer.URL, "--oidc-audience", rig.Audience).HTTP)
	b.visit("topics", "Log in", "Token")
	b.press("guess\r")
	b.shows("The token is refused")
	b.eval(fmt.Sprintf("document.querySelector('[name=token]').value = %q", issuer.Token("admin", nil)))
	b.press("\r")
	b.shows("No topics yet", "admin")
}

func TestPromtoolAcceptsTheRulesAndTheMetrics(t *testing.T) {
	rig.Run(t, rig.Command(t, "promtool", "check", "rules", "../../monitoring/alerts.yml"))
	scrape := fmt.Sprintf("http://%s/metrics", rig.StartDev(t, t.TempDir()).HTTP)
	response, err := http.Get(scrape)
	rig.Must(t, err)
	defer response.Body.Close()
	lint := rig.Command(t, "promtool", "check", "metrics")
	lint.Stdin = response.Body
	rig.Run(t, lint)
}
