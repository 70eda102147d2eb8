package agent_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

const throughEtcd = `millrace_quick_bytes_total{reason="",way="etcd"}`

func (n *node) setAckAfter(topic, value string) {
	n.Helper()
	altered, err := kadm.NewClient(n.client()).AlterTopicConfigs(rig.Patiently(n), []kadm.AlterConfig{{Name: "millrace.ack.after", Value: &value}}, topic)
	rig.Must(n, err)
	rig.Must(n, altered[0].Err)
}

// makeQuick returns the number of records that it took until one went through etcd.
func (n *node) makeQuick(topic string) (records int) {
	n.Helper()
	n.setAckAfter(topic, "etcd")
	return n.writeUntilQuick(topic)
}

func (n *node) writeUntilQuick(topic string) (records int) {
	n.Helper()
	client, before := n.client(), n.metric(throughEtcd)
	rig.Eventually(n, "a quick flush", func() error {
		records++
		rig.Must(n, client.ProduceSync(rig.Patiently(n), &kgo.Record{Topic: topic}).FirstErr())
		return rig.Differs(true, n.metric(throughEtcd) > before)
	})
	return records
}

// failPuts fails uploads under a prefix until resume is called.
func (n *node) failPuts(prefix string) (resume func()) {
	n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		return objectstore.Fault{Fail: r.Operation == objectstore.OpPut && strings.HasPrefix(r.Name, prefix)}
	})
	return func() { n.bucket.Inject(func(objectstore.Request) objectstore.Fault { return objectstore.Fault{} }) }
}

func (f *fleet) awaitNoLuggage() {
	f.Helper()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{f.etcd}})
	rig.Must(f, err)
	defer etcd.Close()
	rig.Eventually(f, "etcd to be rid of the records", func() error {
		left, err := etcd.Get(f.Context(), "/millrace/luggage/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		rig.Must(f, err)
		return rig.Differs(int64(0), left.Count)
	})
}

func TestQuickRecordsAreReadFromEtcdAndThenFromTheBucket(t *testing.T) {
	f := newFleet(t)
	writer := f.start()
	writer.createTopic("orders", 1)
	earlier := writer.makeQuick("orders")
	other := f.start()
	resume := []func(){writer.failPuts("spools/"), other.failPuts("spools/")}

	w, want := writer.dial(), []string{}
	for i := range 20 {
		want = append(want, fmt.Sprint("order ", i))
		_, err := w.produce("orders", record.Anonymous, want[i])
		rig.Must(t, err)
	}
	read := func(through *node) {
		t.Helper()
		var got []string
		for _, r := range through.consume("orders", earlier+len(want))[earlier:] {
			got = append(got, string(r.Value))
		}
		rig.Same(t, want, got)
		rig.Same(t, true, bytes.Contains(through.dial().fetch("orders", 0, int64(earlier), 1000).RecordBatches, []byte(want[0])))
	}
	rig.Same(t, true, writer.metric("millrace_quick_resting_bytes") > 0)
	read(writer)
	read(other)

	resume[0]()
	resume[1]()
	f.awaitNoLuggage()
	rig.Must(t, writer.Close())
	rig.Must(t, other.Close())
	read(f.start())
}

func TestQuickTransactionsAndRecordsNeedNoUpload(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("quick", 1)
	n.createTopic("slow", 1)
	earlier := n.makeQuick("quick")
	resume := n.failPuts("intake/")
	slow := make(chan error, 1)
	n.client().Produce(t.Context(), &kgo.Record{Topic: "slow"}, func(_ *kgo.Record, err error) { slow <- err })

	client, ctx := n.client(kgo.TransactionalID("app")), rig.Patiently(t)
	rig.Eventually(t, "a commit", func() error { // under load etcd may be slow, and is then spared
		rig.Must(t, client.BeginTransaction())
		err := client.ProduceSync(ctx, &kgo.Record{Topic: "quick", Value: []byte("paid")}).FirstErr()
		rig.Must(t, client.EndTransaction(ctx, kgo.TransactionEndTry(err == nil)))
		return err
	})
	rig.Same(t, "paid", string(n.consume("quick", earlier+1, kgo.FetchIsolationLevel(kgo.ReadCommitted()))[earlier].Value))
	rig.Same(t, 0, len(slow))
	resume()
	rig.Must(t, <-slow)
}

func TestPastTheBudgetWritesGoTheBucketsWay(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	n.makeQuick("orders")
	altered, err := kadm.NewClient(n.client()).AlterBrokerConfigs(rig.Patiently(t), []kadm.AlterConfig{{Name: "millrace.quick.burst.bytes", Value: new("0")}})
	rig.Must(t, errors.Join(err, altered[0].Err))
	w := n.dial()
	rig.Eventually(t, "a detour", func() error {
		_, err := w.produce("orders", record.Anonymous, "v")
		rig.Must(t, err)
		_, page := n.get("/metrics")
		return rig.Differs(true, strings.Contains(page, `reason="over_budget"`))
	})
}

func TestOrderHoldsWhileWritesChangeTheirWay(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	earlier := n.makeQuick("orders")
	w, sent := n.dial(), 0
	for _, way := range []string{"etcd", "bucket", "etcd"} {
		n.setAckAfter("orders", way)
		for range 10 {
			var requests []*kmsg.ProduceRequest
			for i := range 8 {
				value := fmt.Appendf(nil, "%d ", sent)
				if sent++; i%3 == 1 {
					value = append(value, make([]byte, 200<<10)...)
				}
				requests = append(requests, produceRequest(t, "orders", 0, record.Anonymous, value))
				w.send(requests[i])
			}
			for i, request := range requests {
				offset, err := produced(w.receive(request))
				rig.Must(t, err)
				rig.Same(t, int64(earlier+sent-len(requests)+i), offset)
			}
		}
	}
	if n.metric(`millrace_quick_bytes_total{reason="large",way="bucket"}`) == 0 || n.metric("millrace_quick_flushes_total") < 5 {
		t.Fatal("they did not go both ways")
	}
}
