//go:build linux && servers

package overload

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// noise is a value that does not compress, and nearly fills a batch.
func noise() []byte {
	value := make([]byte, 900_000)
	_, _ = rand.Read(value)
	return value
}

func TestProducersTenTimesFasterThanTheBucket(t *testing.T) {
	const bucketRate, producers = 8 * mib, 20
	a := startAgent(t, bucketRate)
	var stored atomic.Int64
	began := time.Now()
	for range producers {
		client, value := a.client(kgo.MaxBufferedRecords(16)), noise()
		go func() {
			for pace := rate.NewLimiter(10*bucketRate/producers, mib); pace.WaitN(t.Context(), len(value)) == nil; {
				client.Produce(t.Context(), &kgo.Record{Topic: busyTopic, Value: value}, func(_ *kgo.Record, err error) {
					if err == nil {
						stored.Add(int64(len(value)))
					}
				})
			}
		}()
	}
	a.awaitMetric("millrace_buffer_bytes", bufferBytes-2*mib)
	a.serveBystander()
	rig.Eventually(t, "the buffer to turn over twice", func() error {
		if n := stored.Load(); n < 2*bufferBytes {
			return fmt.Errorf("%d MiB are stored", n/mib)
		}
		return nil
	})
	t.Logf("stored %.1f MiB/s", float64(stored.Load())/mib/time.Since(began).Seconds())
	a.checkMemory(producers)
}

func TestFiveThousandConnections(t *testing.T) {
	const connections = 5000
	a := startAgent(t, rate.Inf)
	// Each has produced and waits in a fetch, which is the most that an ordinary connection holds.
	request := produceFrame(batchOf(t, make([]byte, 100)))
	var conns []net.Conn
	for range connections {
		conn := a.dial()
		_, err := conn.Write(request)
		rig.Must(t, err)
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		code, err := produceAnswer(conn)
		rig.Must(t, errors.Join(err, kerr.ErrorForCode(code)))
	}
	for _, conn := range conns {
		_, err := conn.Write(frame(fetchRequest(connections)))
		rig.Must(t, err)
	}
	a.awaitMetric(`millrace_requests_total\{api="Fetch"\}`, connections)
	a.serveBystander()
	// One record wakes them all.
	rig.Must(t, a.client().ProduceSync(t.Context(), &kgo.Record{Topic: busyTopic, Value: make([]byte, 10_000)}).FirstErr())
	for _, conn := range conns {
		_, err := io.ReadFull(conn, make([]byte, 10_000))
		rig.Must(t, err)
	}
	a.checkMemory(connections)
}

func TestConsumersThatNeverRead(t *testing.T) {
	const consumers, records = 200, 100
	a := startAgent(t, rate.Inf)
	client := a.client()
	var all []*kgo.Record
	for range records {
		all = append(all, &kgo.Record{Topic: busyTopic, Value: noise()})
	}
	rig.Must(t, client.ProduceSync(t.Context(), all...).FirstErr())
	for i := range int64(consumers) {
		conn := a.dial()
		rig.Must(t, conn.SetReadBuffer(4096))
		_, err := conn.Write(bytes.Repeat(frame(fetchRequest(i%records)), 20))
		rig.Must(t, err)
	}
	a.awaitMetric(`millrace_requests_total\{api="Fetch"\}`, consumers)
	a.serveBystander()
	a.checkMemory(consumers)
}

// bomb is a batch of about a megabyte at most, whose records are one frame over and over.
func bomb(codec record.Codec, compressed []byte, times int) []byte {
	batch := kmsg.RecordBatch{
		Magic: 2, Attributes: int16(codec), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: bytes.Repeat(compressed, times),
	}
	const lengthEnd, crcEnd = 12, 21
	draft := batch.AppendTo(nil)
	batch.Length, batch.CRC = int32(len(draft)-lengthEnd), int32(crc32.Checksum(draft[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}

func TestBatchesThatInflateToGigabytes(t *testing.T) {
	const connections = 16
	a := startAgent(t, rate.Inf)
	zeros := make([]byte, 4*mib)
	encoder, err := zstd.NewWriter(nil)
	rig.Must(t, err)
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	for range 230 {
		_, err = zipper.Write(zeros)
		rig.Must(t, err)
	}
	rig.Must(t, zipper.Close())
	// 8 GiB, and 0.9 GiB, which is as far as gzip gets within max.message.bytes.
	bombs := [][]byte{bomb(record.Zstd, encoder.EncodeAll(zeros, nil), 2048), bomb(record.Gzip, zipped.Bytes(), 1)}

	var conns []net.Conn
	for i := range connections {
		if len(bombs[i%2]) > mib {
			t.Fatalf("a bomb of %d bytes would be refused unopened", len(bombs[i%2]))
		}
		conns = append(conns, a.dial())
		_, err := conns[i].Write(produceFrame(bombs[i%2]))
		rig.Must(t, err)
	}
	a.serveBystander()
	for _, conn := range conns {
		if code, err := produceAnswer(conn); code != kerr.MessageTooLarge.Code {
			t.Fatalf("a bomb got %v, %v", kerr.ErrorForCode(code), err)
		}
	}
	a.checkMemory(connections)
}
