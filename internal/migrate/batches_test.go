package migrate

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// randomLog has gaps of any size, thinned batches of every codec, and interleaved transactions that have all ended.
func randomLog(t testing.TB, random *rand.Rand) (log kmsg.FetchResponseTopicPartition, end int64) {
	open := map[int64]int64{}
	mark := func(producer int64) {
		commit := random.IntN(2) == 0
		if !commit {
			log.AbortedTransactions = append(log.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: producer, FirstOffset: open[producer]})
		}
		log.RecordBatches = append(log.RecordBatches, record.Marker(end, producer, 0, commit, 5)...)
		delete(open, producer)
		end++
	}
	for range 30 {
		end += []int64{0, 0, 0, 3, 5_000_000_000}[random.IntN(5)]
		producer := random.Int64N(3)
		if _, is := open[producer]; is && random.IntN(2) == 0 {
			mark(producer)
			continue
		}
		records := make([]record.Record, 1+random.IntN(4))
		for i := range records {
			records[i] = record.Record{Timestamp: random.Int64N(1000), Key: fmt.Append(nil, end, i), Value: bytes.Repeat([]byte("v"), random.IntN(50))}
			records[i].AddHeader("h", nil)
		}
		b, err := record.Build(record.Producer{ID: producer, Transactional: producer > 0}, record.Codec(random.IntN(5)), records...)
		rig.Must(t, err)
		b.SetBaseOffset(end)
		b, err = b.Filter(func(r record.Record) bool { return r.Offset != end+1 }, record.NoHorizon)
		rig.Must(t, err)
		if _, is := open[producer]; !is && producer > 0 {
			open[producer] = end
		}
		log.RecordBatches, end = append(log.RecordBatches, b...), b.EndOffset()
	}
	for producer := range int64(3) {
		if _, is := open[producer]; is {
			mark(producer)
		}
	}
	return log, end
}

func consumed(t testing.TB, log kmsg.FetchResponseTopicPartition, from int64) (records []string) {
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}, &log, decompressor, nil)
	rig.Must(t, decoded.Err)
	for _, r := range decoded.Records {
		records = append(records, fmt.Sprintf("%d %d %q %q %v", r.Offset, timestampOf(r), r.Key, r.Value, r.Headers))
	}
	return records
}

// checkStorable holds converted batches to what an agent asks of them.
func checkStorable(t testing.TB, batches []byte, from, end int64) {
	for b, err := range record.Split(batches) {
		rig.Must(t, err)
		rig.Must(t, record.PrepareCopied(b))
		rig.Same(t, from, b.BaseOffset())
		from = b.EndOffset()
	}
	rig.Same(t, end, from)
}

func TestConvertedBatchesGiveAConsumerTheSame(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		log, want := randomLog(t, random)
		from := random.Int64N(4)
		whole := log.RecordBatches
		log.RecordBatches = append(slices.Clone(whole), whole[:random.IntN(record.HeaderSize)]...) // a last one that is cut short
		batches, end, err := convert(&log, from)
		rig.Must(t, err)
		rig.Same(t, want, end)
		checkStorable(t, batches, from, end)
		rig.Same(t, consumed(t, log, from), consumed(t, kmsg.FetchResponseTopicPartition{RecordBatches: batches}, from))
	}
}

func TestRecordsAreNotEncodedAgainAndDamageIsNotPassedOn(t *testing.T) {
	b, err := record.Build(record.Producer{ID: 4, Transactional: true}, record.Gzip, record.Record{Value: []byte("a value")})
	rig.Must(t, err)
	log := kmsg.FetchResponseTopicPartition{RecordBatches: slices.Concat(b, record.Marker(1, 4, 0, true, 0))}
	batches, _, err := convert(&log, 0)
	rig.Must(t, err)
	rig.Same(t, []byte(b[record.HeaderSize:]), batches[record.HeaderSize:])
	log.RecordBatches[len(b)-1]++
	if _, _, err := convert(&log, 0); !lasting(err) {
		t.Errorf("got %v", err)
	}
}

func TestMessagesOfOlderFormatsKeepTheirOffsets(t *testing.T) {
	var log kmsg.FetchResponseTopicPartition
	for i, magic := range []byte{0, 1, 2} {
		b, err := record.BuildAt(record.None, false, record.Record{Offset: int64(10 * i), Timestamp: 7, Key: []byte("k")}, record.Record{Offset: int64(10*i + 4), Timestamp: 9, Value: []byte("v")})
		rig.Must(t, err)
		if magic < 2 {
			b, err = record.AppendLegacy(nil, b, magic, 0, b.EndOffset())
			rig.Must(t, err)
		}
		log.RecordBatches = append(log.RecordBatches, b...)
	}
	batches, end, err := convert(&log, 1)
	rig.Must(t, err)
	checkStorable(t, batches, 1, end)
	rig.Same(t, []string{`4 -1 "" "v" []`, `10 7 "k" "" []`, `14 9 "" "v" []`, `20 7 "k" "" []`, `24 9 "" "v" []`},
		consumed(t, kmsg.FetchResponseTopicPartition{RecordBatches: batches}, 1))
}

func TestOnlyALongSilenceThatNothingExplainsIsAGap(t *testing.T) {
	gapAfter := func(silence time.Duration, mayFallSilent, throttled bool, before []byte) int64 {
		cursors := []*cursor{{}, {next: 5, mayFallSilent: mayFallSilent}}
		answers := []fetched{{&kmsg.FetchResponseTopicPartition{RecordBatches: before}, 0}, {&kmsg.FetchResponseTopicPartition{LastStableOffset: 9}, 0}}
		for _, elapsed := range []time.Duration{0, silence} {
			findGaps(cursors, answers, throttled, time.Unix(1, 0).Add(elapsed))
		}
		return answers[1].gapEnd
	}
	rig.Same(t, []int64{9, 0, 0, 0, 0}, []int64{
		gapAfter(time.Minute, true, false, nil), gapAfter(time.Second, true, false, nil), gapAfter(time.Minute, false, false, nil),
		gapAfter(time.Minute, true, true, nil), gapAfter(time.Minute, true, false, []byte{1}),
	})
}

func FuzzConvert(f *testing.F) {
	log, _ := randomLog(f, rand.New(rand.NewPCG(1, 1)))
	f.Add(log.RecordBatches[:300], uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, from uint8) {
		if first, _, err := record.Next(data); err == nil {
			first.Disown(first.EndOffset()) // which mends its CRC
		}
		batches, end, err := convert(&kmsg.FetchResponseTopicPartition{RecordBatches: data}, int64(from))
		next := int64(from)
		for b := range record.Split(batches) {
			rig.Same(t, next, b.BaseOffset())
			_ = record.PrepareCopied(b)
			next = b.EndOffset()
		}
		if err == nil {
			rig.Same(t, end, next)
		}
	})
}
