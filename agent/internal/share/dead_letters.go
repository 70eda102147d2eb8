package share

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxPosting bounds the queues whose dead letters an agent writes at once, and so the memory of those.
	maxPosting = 16
	// postPause is how long a queue whose dead letters cannot be written is left alone.
	postPause = time.Second
	// One batch of dead letters takes no more once it has this many, or this many bytes.
	maxLetters, maxLetterBytes = 1000, 1 << 20
	// letterOverhead is more than a record takes besides its key, its value and the names in its headers.
	letterOverhead = 320
	// newestProduceVersion allows every codec.
	newestProduceVersion = 13
)

// The words are Kafka's: programs that read dead letters match them.
var causes = map[bool]string{true: "Offset rejected by client.", false: "Offset delivery count exceeded the threshold."}

// posting is one batch of dead letters being made.
type posting struct {
	id       state.QueueID
	queue    *state.Queue
	source   string
	logStart int64
	settings topicconfig.GroupValues

	to        state.PartitionID
	topic     *segment.Topic
	values    topicconfig.Values
	creatable bool
}

func (v *Service) beginPosting(id state.QueueID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.posting[id] || v.posters >= maxPosting {
		return
	}
	v.posting[id], v.posters = true, v.posters+1
	v.tasks.Go(func() {
		var pause time.Duration
		if err := v.post(id); err != nil && v.ctx.Err() == nil {
			pause = postPause
			v.warnings.Do(func() {
				v.Logger.Warn("dead letters cannot be written, so their records are kept and hold their partition up", "group", id.Group, "cause", err)
			})
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		v.posters--
		time.AfterFunc(pause, func() {
			v.mu.Lock()
			defer v.mu.Unlock()
			delete(v.posting, id)
		})
	})
}

// post writes the first of a queue's dead letters. The state gives their records up in the same command.
func (v *Service) post(id state.QueueID) (err error) {
	p := &posting{id: id}
	v.Journal.View(func(s *state.State) { err = p.address(s) })
	if p.creatable {
		return v.append(v.ctx, &state.CreateTopic{ID: v.NewTopicID(), Name: p.settings.Text(topicconfig.DeadLetterTopic), Partitions: v.DefaultPartitions,
			Configs: map[string]string{topicconfig.TakesDeadLetters: "true"}})[0].Err
	}
	if err != nil || p.topic == nil {
		return err
	}
	letters, offsets, err := v.write(p)
	if err != nil {
		return err
	}
	from := record.Anonymous
	from.Epoch = state.DeadLetterProducer.Epoch
	batch, err := record.Build(from, record.None, letters...)
	if err == nil {
		rules := record.DefaultRules(newestProduceVersion, v.Journal.Now().UnixMilli())
		rules.MaxMessageBytes, rules.Compression, rules.LogAppendTime, rules.Compacted = p.values.MaxMessageBytes, p.values.Compression, p.values.LogAppendTime, p.values.Compact
		rules.Levels, rules.TimestampAfterMaxMs = record.Levels{Gzip: p.values.GzipLevel, LZ4: p.values.LZ4Level, Zstd: p.values.ZstdLevel}, math.MaxInt64
		batch, err = record.Prepare(batch, rules)
	}
	if err != nil {
		return fmt.Errorf("the topic %s does not take them: %w", p.topic.Name, err)
	}
	write := &intake.Write{Topic: p.topic, Partition: p.to, Batch: batch, DeadLetters: &state.DeadLetters{Queue: id, Made: p.queue.Made, Records: offsets}}
	done := make(chan struct{})
	v.Intake.Add(new(intake.Lane), []*intake.Write{write}, func() { close(done) })
	select {
	case <-done:
	case <-v.ctx.Done():
		return v.ctx.Err()
	}
	if errors.Is(write.Outcome.Err, intake.ErrLaneFailed) { // another agent was first
		return nil
	}
	if write.Outcome.Err == nil {
		v.Metrics.DeadLetters.Add(float64(len(letters)))
	}
	return write.Outcome.Err
}

// address finds the partition that the letters go to. It leaves topic nil if there are none to write.
func (p *posting) address(s *state.State) error {
	p.queue, p.settings = s.Queues[p.id], s.GroupConfigs[p.id.Group]
	name := p.settings.Text(topicconfig.DeadLetterTopic)
	if p.queue == nil || p.queue.Undeliverable == 0 || name == "" {
		return nil
	}
	t := s.TopicNamed(name)
	switch err := p.settings.CheckDeadLetterTopic(s.Defaults); {
	case err != nil:
		return err
	case t == nil:
		p.creatable = topicconfig.DeadLetterCreation.Value(nil, s.Defaults) == "true" && (&state.CreateTopic{Name: name, Partitions: 1}).Check(s) == ""
		return fmt.Errorf("there is no topic %s: create it with %s=true", name, topicconfig.TakesDeadLetters)
	case t.IsCopy():
		return fmt.Errorf("the topic %s is being copied: run `millrace migrate finish` for it", name)
	case t.Configs[topicconfig.TakesDeadLetters] != "true":
		return fmt.Errorf("the topic %s has not opted in: set %s=true on it", name, topicconfig.TakesDeadLetters)
	}
	partitions := int32(len(t.Partitions))
	p.source, p.logStart = s.Topic(p.id.Partition.Topic).Name, s.Partition(p.id.Partition).Start
	p.to, p.values = state.PartitionID{Topic: t.Number, Index: p.id.Partition.Index % partitions}, topicconfig.Resolve(t.Configs, s.Defaults)
	p.topic = &segment.Topic{Name: t.Name, ID: t.ID, Partitions: partitions, Configs: t.Configs}
	return nil
}

// write makes as many letters as fit a batch. One whose record is gone, or is too large for the topic, has only its headers.
func (v *Service) write(p *posting) (letters []record.Record, offsets []state.OffsetRange, err error) {
	each, room := letterOverhead+len(p.source)+len(p.id.Group), p.values.MaxMessageBytes-record.HeaderSize
	var originals map[int64]record.Record
	readTo, used := p.logStart, 0
	for r, span := range p.queue.All() {
		for offset := r.Base; span.Status == state.Undeliverable && offset < r.End; offset++ {
			if offset >= readTo && p.settings.Is(topicconfig.DeadLetterCopy) {
				if originals, readTo, err = v.originals(p, offset, room-each); err != nil {
					return nil, nil, err
				}
			}
			letter := record.Record{Timestamp: v.Journal.Now().UnixMilli(), Key: originals[offset].Key, Value: originals[offset].Value}
			if used += each + len(letter.Key) + len(letter.Value); len(letters) > 0 && (used > min(room, maxLetterBytes) || len(letters) == maxLetters) {
				return letters, offsets, nil
			}
			for _, header := range [][2]string{
				{"topic", p.source}, {"partition", strconv.Itoa(int(p.id.Partition.Index))}, {"offset", strconv.FormatInt(offset, 10)},
				{"group", p.id.Group}, {"delivery.count", strconv.Itoa(int(span.Deliveries))}, {"message", causes[span.Rejected]},
			} {
				letter.AddHeader("__dlq.errors."+header[0], []byte(header[1]))
			}
			letters, offsets = append(letters, letter), joined(offsets, state.OffsetRange{Base: offset, End: offset + 1})
		}
	}
	return letters, offsets, nil
}

// originals copies the keys and values of at most some size from an offset on, and returns how far it has got.
func (v *Service) originals(p *posting, from int64, maxBytes int) (found map[int64]record.Record, end int64, err error) {
	read := &fetch.Request{MaxBytes: maxLetterBytes, Wants: []fetch.Want{{Partition: p.id.Partition, Offset: from, MaxBytes: maxLetterBytes / 16}}}
	defer v.Reader.Fetch(v.ctx, read)()
	w := &read.Wants[0]
	switch {
	case w.Refusal != "":
		return nil, from + 1, nil
	case w.Err != nil || len(w.Records) == 0:
		return nil, 0, errors.Join(errors.New("their records cannot be read"), w.Err)
	}
	found, copied := map[int64]record.Record{}, 0
	full := func() bool { return copied >= maxLetterBytes || len(found) >= maxLetters }
	for batch, err := range record.Split(w.Records) {
		if err == nil {
			end = batch.EndOffset()
			err = batch.Walk(func(r record.Record) bool {
				if size := len(r.Key) + len(r.Value); r.Offset >= from && size <= maxBytes {
					found[r.Offset], copied = record.Record{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}, copied+size
				}
				if full() {
					end = r.Offset + 1
				}
				return !full()
			})
		}
		if err != nil || full() {
			return found, end, err
		}
	}
	return found, end, nil
}
