//go:build clients

package clients

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// codecs are in the order of their numbers on the wire, from 1.
var codecs = []string{"gzip", "snappy", "lz4", "zstd"}

// world is what the scenarios of all libraries share.
type world struct {
	*cluster
	secured   []string
	dev       *cluster
	compacted settings
	mixed     settings // every library writes here, with every codec
}

var scenarios = []struct {
	name string
	run  func(user, *world)
}{
	{"codecs", writesEveryCodec},
	{idempotence, writesIdempotently},
	{"groups", func(u user, w *world) { sharesAndCommits(u, w, false) }},
	{modernGroups, func(u user, w *world) { sharesAndCommits(u, w, true) }},
	{"seek by time", seeksByTime},
	{"compacted topic", readsACompactedTopic},
	{transactions, transacts},
	{"quick topic", usesAQuickTopic},
	{adminCalls, administers},
	{"SASL over TLS", logsIn},
	{"losing an agent", outlivesAnAgent},
}

// librariesAtOnce is how many run their scenarios together. They mostly wait, for heartbeats and the like.
const librariesAtOnce = 6

func TestLibraries(t *testing.T) {
	w := &world{cluster: startCluster(t), secured: startSecured(t)}
	w.mixed = w.topic(t, 1)
	w.compact(t)
	users := each(libraries, func(l library) user { return user{library: l, open: l.start(t)} })

	together(t, users, librariesAtOnce, func(u user) {
		u.awaitDriver(w.brokers)
		var running sync.WaitGroup
		for _, s := range scenarios {
			if !slices.Contains(u.lacks, s.name) {
				running.Go(func() { u.Run(s.name, func(t *testing.T) { s.run(user{t, u.library, u.open}, w) }) })
			}
		}
		running.Wait()
	})

	t.Run("each reads what all wrote", func(t *testing.T) {
		w.write(t, w.mixed.Topic, []record{{Key: "end", Value: "."}})
		written := w.readUntil(t, w.mixed.Topic, "end")
		want := each(written, fromFranz)
		// For a library that knows only gzip, a topic converts what others write.
		converted := w.topic(t, 1, "compression.type=gzip")
		for _, r := range written {
			r.Topic = converted.Topic
		}
		rig.Must(t, w.connect(t, kgo.ProducerBatchCompression(kgo.ZstdCompression())).ProduceSync(rig.Patiently(t), written...).FirstErr())
		together(t, users, len(users), func(u user) {
			s := w.mixed
			if len(u.codecs()) < len(codecs) {
				s = converted
			}
			s.Group = unique("group")
			rig.Must(u, rig.Differs(want, u.consumer(s).await(len(want))))
		})
	})
}

// together runs a subtest for each user, at most limit at a time. Unlike with t.Parallel, the number of
// cores sets no limit.
func together(t *testing.T, users []user, limit int, test func(user)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, limit)
	for _, u := range users {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(u.name, func(t *testing.T) { test(user{t, u.library, u.open}) })
		})
	}
	running.Wait()
}

func TestTheManualListsWhatIsTested(t *testing.T) {
	head, rows := "| client |", ""
	for _, s := range scenarios {
		head += " " + s.name + " |"
	}
	for _, l := range libraries {
		rows += "| " + l.name + " |"
		for _, s := range scenarios {
			switch {
			case s.name == "codecs":
				rows += " " + strings.Join(l.codecs(), ", ") + " |"
			case slices.Contains(l.lacks, s.name):
				rows += " n/a |"
			default:
				rows += " yes |"
			}
		}
		rows += "\n"
	}
	rig.CheckManual(t, "../../docs/compatibility.md", "clients", head+"\n|"+strings.Repeat("---|", len(scenarios)+1)+"\n"+rows)
}

func (l library) codecs() []string {
	return slices.DeleteFunc(slices.Clone(codecs), func(codec string) bool { return slices.Contains(l.lacks, codec) })
}

// Clients fall back to no compression in silence, so this looks at the batches.
func writesEveryCodec(u user, w *world) {
	for _, codec := range u.codecs() {
		s, key := w.mixed, unique(codec)
		s.Codec = codec
		var sent []record
		for i := range 3 {
			sent = append(sent, record{Key: fmt.Sprint(key, "-", i), Value: strings.Repeat(key, 100), Header: "v"})
		}
		u.producer(s).send(sent)
		var got []record
		for _, r := range w.readUntil(u.T, s.Topic, sent[2].Key) {
			if strings.HasPrefix(string(r.Key), key+"-") {
				rig.Must(u, rig.Differs(slices.Index(codecs, codec)+1, int(r.Attrs.CompressionType())))
				r.Offset = 0
				got = append(got, fromFranz(r))
			}
		}
		rig.Must(u, rig.Differs(sent, got))
	}
}

// Clients drop idempotence in silence too.
func writesIdempotently(u user, w *world) {
	s := w.topic(u.T, 1)
	s.Idempotent = true
	p := u.producer(s)
	p.send(round("a")[:1])
	p.send(round("b")[:1])
	rig.Must(u, rig.Differs([]bool{true, true}, each(w.readUntil(u.T, s.Topic, "b"), func(r *kgo.Record) bool { return r.ProducerID >= 0 })))
}

func sharesAndCommits(u user, w *world, modern bool) {
	s := w.topic(u.T, partitions)
	s.Modern = modern
	var keys []string
	write := func() string {
		keys = append(keys, unique("key"))
		w.write(u.T, s.Topic, round(keys[len(keys)-1]))
		return keys[len(keys)-1]
	}
	first := u.consumer(s)
	first.awaitRounds(write())
	second := u.consumer(s)
	rig.Eventually(u, "the members to share the partitions", func() error {
		key := write()
		rig.Eventually(u, "the round to be read", func() error { return rig.Differs(true, first.has(key)+second.has(key) >= partitions) })
		time.Sleep(pollWait) // which keeps the rounds few
		return rig.Differs([]int{partitions / 2, partitions / 2}, []int{first.has(key), second.has(key)})
	})
	groups, err := w.admin.ListGroupsByType(rig.Patiently(u.T), []string{"consumer"})
	rig.Must(u, err)
	rig.Must(u, rig.Differs(modern, slices.Contains(groups.Groups(), s.Group)))

	rig.Must(u, first.leave())
	key := write()
	rig.Eventually(u, "the second member to take over", func() error { return rig.Differs(partitions, second.has(key)) })
	for _, key := range keys {
		rig.Must(u, rig.Differs(true, first.has(key)+second.has(key) >= partitions))
	}
	rig.Eventually(u, "the commits", func() error { return rig.Differs(int64(len(keys)*partitions), w.commits(u.T, s.Group)) })
	rig.Must(u, second.leave())
	u.consumer(s).awaitRounds(write())
}

func seeksByTime(u user, w *world) {
	s, start := w.topic(u.T, 1), time.Now().Add(-time.Hour).Truncate(time.Second)
	var records []*kgo.Record
	for i := range 10 {
		records = append(records, &kgo.Record{Topic: s.Topic, Timestamp: start.Add(time.Duration(i) * time.Second)})
	}
	rig.Must(u, w.client.ProduceSync(rig.Patiently(u.T), records...).FirstErr())
	rig.Must(u, rig.Differs(7, u.session(s).call("offset-at", start.UnixMilli()+6500)))
}

// compact makes a topic with the gaps that upset clients: compressed batches that lost their first,
// middle or last records, and a run of batches, from several producers, that lost all.
func (w *world) compact(t *testing.T) {
	// An agent seals nothing younger than five minutes, and `dev` does.
	w.dev = reach(t, rig.StartDev(t, t.TempDir(), "--store", minio.StoreURL("compacted")))
	w.compacted = w.dev.topic(t, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	for _, keys := range []string{"x a y b z", "x", "y", "z x", "c y", "x y z", "end"} {
		writer := w.dev.connect(t, kgo.ProducerBatchCompression(kgo.GzipCompression()), kgo.DefaultProduceTopic(w.compacted.Topic))
		rig.Must(t, writer.ProduceSync(rig.Patiently(t), each(strings.Fields(keys), func(key string) *kgo.Record {
			return kgo.KeyStringRecord(key, strings.Repeat(key, 100))
		})...).FirstErr())
	}
}

func readsACompactedTopic(u user, w *world) {
	var want []record
	rig.Eventually(u, "compaction", func() error {
		want = each(w.dev.readUntil(u.T, w.compacted.Topic, "end"), fromFranz)
		time.Sleep(pollWait)
		return rig.Differs([]int64{1, 3, 9, 11, 12, 13, 14}, each(want, func(r record) int64 { return r.Offset }))
	})
	s := w.compacted
	s.Group = unique("group")
	rig.Must(u, rig.Differs(want, u.consumer(s).await(len(want))))
}

func transacts(u user, w *world) {
	s := w.topic(u.T, partitions)
	w.create(u.T, s.Topic+"-in", 1)
	w.write(u.T, s.Topic+"-in", make([]record, 10))
	reading := s
	reading.Group, reading.Committed, s.Txn = unique("group"), true, unique("txn")
	reader := u.consumer(reading)
	work := func(p *handle, key string, offset int64) {
		p.call("send-offset", offset)
		p.send(round(key))
	}
	offsetIs := func(want int64) {
		u.Helper()
		rig.Must(u, rig.Differs(want, w.commits(u.T, s.Group)))
	}

	old := u.producer(s)
	old.call("begin", 0)
	work(old, "committed", 2)
	offsetIs(0)
	old.call("commit", 0)
	offsetIs(2)
	reader.awaitRounds("committed")

	old.call("begin", 0)
	work(old, "aborted", 4)
	old.call("abort", 0)
	offsetIs(2)
	w.write(u.T, s.Topic, round("plain"))
	reader.awaitRounds("committed", "plain")

	// An open transaction also holds back what follows it. A consumer that joins now shows that.
	old.call("begin", 0)
	work(old, "fenced", 6)
	w.write(u.T, s.Topic, round("behind"))
	reading.Group = unique("group")
	late := u.consumer(reading)
	late.awaitRounds("committed", "plain")
	reader.awaitRounds("committed", "plain")
	offsetIs(2)

	successor := u.producer(s)
	successor.call("begin", 0)
	if old.try(request{Verb: "commit"}) == nil {
		u.Fatal("a fenced producer committed")
	}
	_ = old.close() // some clients repeat that they are fenced
	offsetIs(2)
	work(successor, "last", 3)
	successor.call("commit", 0)
	offsetIs(3)
	reader.awaitRounds("committed", "plain", "behind", "last")
	late.awaitRounds("committed", "plain", "behind", "last")
}

// A topic's first writes go the bucket's way, and so do those that find etcd slow. So each step is repeated until one has not.
func usesAQuickTopic(u user, _ *world) {
	c := startQuickCluster(u.T)
	s := c.topic(u.T, partitions)
	s.Idempotent = !slices.Contains(u.lacks, idempotence)
	reading := s
	reading.Group, reading.Committed = unique("group"), !slices.Contains(u.lacks, transactions)
	reader := u.consumer(reading)
	var keys []string
	throughEtcd := func(what string, write func(key string)) {
		rig.Eventually(u, what+" through etcd", func() error {
			before := rig.BytesThroughEtcd(c.agents...)
			keys = append(keys, unique("key"))
			write(keys[len(keys)-1])
			reader.awaitRounds(keys...)
			return rig.Differs(true, rig.BytesThroughEtcd(c.agents...) > before)
		})
	}
	p := u.producer(s)
	throughEtcd("a send", func(key string) { p.send(round(key)) })
	if !reading.Committed {
		return
	}
	c.create(u.T, s.Topic+"-in", 1)
	c.write(u.T, s.Topic+"-in", make([]record, 1000))
	s.Txn = unique("txn")
	p = u.producer(s)
	var consumed int64
	throughEtcd("a transaction", func(key string) {
		p.call("begin", 0)
		p.send(round("aborted"))
		p.call("abort", 0)
		p.call("begin", 0)
		consumed++
		p.call("send-offset", consumed)
		p.send(round(key))
		p.call("commit", 0)
		rig.Must(u, rig.Differs(consumed, c.commits(u.T, s.Group)))
	})
}

func administers(u user, w *world) {
	const retention = 123456789
	admin := u.session(settings{Brokers: w.brokers, Topic: unique("topic")})
	rig.Must(u, rig.Differs(retention, admin.call("create", retention)))
	ends, err := w.admin.ListEndOffsets(rig.Patiently(u.T), admin.Topic)
	rig.Must(u, err)
	rig.Must(u, rig.Differs(3, len(ends[admin.Topic])))
	admin.call("delete", 0)
	described, err := w.admin.DescribeTopicConfigs(rig.Patiently(u.T), admin.Topic)
	rig.Must(u, err)
	rig.Must(u, rig.Differs(true, kerr.UnknownTopicOrPartition == described[0].Err))
}

func logsIn(u user, w *world) {
	s := settings{Brokers: w.secured, Topic: unique("topic"), Group: unique("group"), CA: authority.File, Password: password}
	user{u.T, library{}, func() session { return &franz{} }}.session(s).call("create", time.Hour.Milliseconds())
	u.producer(s).send(round("secret")[:1])
	rig.Must(u, rig.Differs([]record{{Key: "secret", Value: round("secret")[0].Value, Header: "v"}}, u.consumer(s).await(1)))
}

// The agent that goes is the group's coordinator.
func outlivesAnAgent(u user, _ *world) {
	c := startCluster(u.T)
	s := c.topic(u.T, partitions)
	p, reader := u.producer(s), u.consumer(s)
	p.send(round("before"))
	reader.awaitRounds("before")
	coordinator := c.admin.FindGroupCoordinators(rig.Patiently(u.T), s.Group)[s.Group]
	rig.Must(u, coordinator.Err)
	c.agents[slices.Index(c.brokers, fmt.Sprint(coordinator.Host, ":", coordinator.Port))].Kill()

	// Some clients give up after a few tries by default, and leave the next to the application.
	// Each send is for one partition, since KafkaJS drops part of a wider one when a leader moves.
	for one := range slices.Chunk(round("after"), 1) {
		rig.Eventually(u, "a send", func() error { return p.try(request{Verb: "send", Records: one}) })
	}
	rig.Eventually(u, "the records", func() error { return rig.Differs(partitions, reader.has("after")) })
	rig.Eventually(u, "a commit", func() error { return rig.Differs(true, c.commits(u.T, s.Group) > partitions) })
}
