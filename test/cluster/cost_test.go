//go:build servers

package cluster

import (
	"crypto/rand"
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// counter is a proxy that counts one agent's requests as S3 bills them.
type counter struct {
	puts, gets atomic.Int64
	since      time.Time
}

func (c *counter) before(t *testing.T, minio string) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: minio})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case r.Method == http.MethodDelete || query.Has("delete"):
		case r.Method == http.MethodPut || r.Method == http.MethodPost || query.Has("list-type") || query.Has("uploads"):
			c.puts.Add(1)
		default:
			c.gets.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

type billed struct {
	Name       string
	Puts, Gets float64
	Stored     float64 `json:"stored_bytes"`
	Etcd       float64 `json:"etcd_bytes"`
	Dollars    float64 `json:"total_dollars"`
}

func TestTheBillIsWhatAProxySawAndFallsOnTheRightTopics(t *testing.T) {
	t.Parallel()
	etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	var counters [2]counter
	var agents []*rig.Agent
	for i, zone := range []string{"a", "b"} {
		c := &counters[i]
		agents = append(agents, rig.StartAgent(t, etcd.URLs(), rig.MinIOURL(c.before(t, minio.Addr), "cost"), "--zone", zone, "--linger-ms", "5"))
		c.puts.Store(0)
		c.gets.Store(0)
		c.since = time.Now()
	}
	client := func(zone string, options ...kgo.Opt) *kgo.Client {
		c, err := kgo.NewClient(append(options, kgo.SeedBrokers(agents[0].Addr), kgo.ClientID("az="+zone), kgo.ProducerLinger(0))...)
		rig.Must(t, err)
		t.Cleanup(c.Close)
		return c
	}
	producer := client("a")
	for topic, after := range map[string]string{"logs.bulk": "bucket", "logs.chatty": "bucket", "pay-quick": "etcd"} {
		_, err := kadm.NewClient(producer).CreateTopic(t.Context(), 1, 1, map[string]*string{"millrace.ack.after": &after}, topic)
		rig.Must(t, err)
	}
	consumer := client("b", kgo.ConsumeTopics("logs.chatty"))
	write := func(topic string, bytes int) {
		value := make([]byte, bytes)
		_, _ = rand.Read(value)
		rig.Must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: value}).FirstErr())
	}
	// Long enough for the moments at which each side starts and stops counting not to matter.
	for i, began := 0, time.Now(); i < 400 || time.Since(began) < 15*time.Second; i++ {
		write("logs.chatty", 100)
		rig.Must(t, consumer.PollFetches(t.Context()).Err())
		if write("pay-quick", 100); i%10 == 0 {
			write("logs.bulk", 100_000)
		}
	}

	bill := func(by string) (parts map[string]billed, whole billed) {
		var shown struct {
			Parts   []billed
			Total   billed
			Missing []int
		}
		rig.Must(t, json.Unmarshal([]byte(rig.Run(t, rig.Millrace(t, "cost", "--json", "--by", by, "--brokers", agents[0].Addr))), &shown))
		rig.Same(t, 0, len(shown.Missing))
		parts, sum := map[string]billed{}, 0.0
		for _, p := range shown.Parts {
			parts[p.Name], sum = p, sum+p.Dollars
		}
		if math.Abs(sum-shown.Total.Dollars) > 0.001 {
			t.Errorf("the parts come to $%f of $%f", sum, shown.Total.Dollars)
		}
		return parts, shown.Total
	}
	asked := time.Now()
	parts, whole := bill("topic")
	// The agents read their counters at some moment of that.
	near := func(what string, got float64, count func(*counter) *atomic.Int64) {
		var least, most float64
		for i := range counters {
			c := &counters[i]
			monthly := float64(count(c).Load()) * 730 * 3600
			least, most = least+monthly/time.Since(c.since).Seconds(), most+monthly/asked.Sub(c.since).Seconds()
		}
		if t.Logf("%s: %.0f, and the proxy %.0f to %.0f", what, got, least, most); got < 0.95*least || got > 1.05*most {
			t.Errorf("%s are more than 5%% off", what)
		}
	}
	near("PUTs", whole.Puts, func(c *counter) *atomic.Int64 { return &c.puts })
	near("GETs", whole.Gets, func(c *counter) *atomic.Int64 { return &c.gets })
	bulk, chatty, quick := parts["logs.bulk"], parts["logs.chatty"], parts["pay-quick"]
	if chatty.Puts < 0.6*whole.Puts || chatty.Gets < 0.6*whole.Gets || bulk.Stored < 4e6 || bulk.Stored < 10*chatty.Stored || quick.Etcd == 0 || quick.Etcd != whole.Etcd {
		t.Errorf("%+v", parts)
	}
	if parts, _ = bill("prefix"); parts["logs"].Stored < bulk.Stored || parts["pay"].Etcd == 0 {
		t.Errorf("%+v", parts)
	}

	_, said, err := rig.Try(rig.Millrace(t, "cost", "--put-price", "-1", "--brokers", agents[0].Addr))
	rig.Same(t, true, err != nil && strings.Contains(said, "0 or more"))
}
