//go:build faults

package faults

import (
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recorder gathers a History from many goroutines.
type recorder struct {
	began time.Time

	mu      sync.Mutex
	history History
	notes   strings.Builder
	// sentAt is when each record's send began, by its ID.
	sentAt map[string]time.Duration
	// healedAt is zero while the faults last. waiting holds the clients that have not been served since.
	healedAt time.Duration
	waiting  map[string]bool
	// unmarked holds the readers that have yet to reach an end mark.
	unmarked map[string]bool
	passes   int
}

func (r *recorder) now() time.Duration { return time.Since(r.began) }

func (r *recorder) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *recorder) note(format string, args ...any) {
	r.locked(func() {
		fmt.Fprintf(&r.notes, "%s %7.3f %s\n", time.Now().Format("15:04:05.000"), r.now().Seconds(), fmt.Sprintf(format, args...))
	})
}

func on(client string, p Partition) string { return client + " on " + p.String() }

// expect names a client that must be served again on each of these partitions after the faults.
func (r *recorder) expect(client string, partitions []Partition) {
	r.locked(func() {
		for _, p := range partitions {
			r.waiting[on(client, p)] = true
		}
	})
}

// served notes that a client has got through with a record. The caller holds the lock.
func (r *recorder) served(client string, p Partition, id string) {
	if name := on(client, p); r.healedAt > 0 && r.sentAt[id] > r.healedAt && r.waiting[name] {
		delete(r.waiting, name)
		r.history.Recoveries[name] = r.now() - r.healedAt
	}
}

func recordOf(r *kgo.Record) Record {
	record := Record{Partition: Partition{r.Topic, r.Partition}, Offset: r.Offset, Key: string(r.Key)}
	if len(r.Headers) > 0 {
		record.ID = string(r.Headers[0].Value)
	}
	if r.Value != nil {
		record.Sum = crc32.ChecksumIEEE(r.Value) | 1
	}
	return record
}

// send notes an attempt, and returns the function that takes its outcome.
func (r *recorder) send(s Send, record *kgo.Record) func(Outcome, int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := len(r.history.Sends)
	s.Record, s.Began, s.Outcome = recordOf(record), r.now(), Unknown
	r.history.Sends, r.sentAt[s.ID] = append(r.history.Sends, s), s.Began
	return func(outcome Outcome, offset int64) {
		r.locked(func() {
			s := &r.history.Sends[i]
			s.Outcome, s.Offset, s.Ended = outcome, offset, r.now()
			if outcome == Done && s.Transaction == "" {
				r.served(s.Producer, s.Partition, s.ID)
			}
		})
	}
}

func (r *recorder) newPass() (pass int) {
	r.locked(func() { r.passes++; pass = r.passes })
	return pass
}

func (r *recorder) read(reader string, pass int, committed bool, record *kgo.Record) {
	r.locked(func() {
		read := Read{recordOf(record), reader, pass, committed}
		r.history.Reads = append(r.history.Reads, read)
		r.served(reader, read.Partition, read.ID)
		if read.Key == endMark {
			delete(r.unmarked, on(reader, read.Partition))
		}
	})
}

func (r *recorder) sight(began time.Duration, s Sighting) {
	s.Span = Span{began, r.now()}
	r.locked(func() { r.history.Sightings = append(r.history.Sightings, s) })
}
