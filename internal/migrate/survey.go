package migrate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wait"
)

const (
	// retryPause and retries are how long a command that runs once bears with a leader's change or an agent's death.
	retryPause = 500 * time.Millisecond
	retries    = 20
)

// Stage is how far a topic's move has come.
type Stage string

// The stages of a topic.
const (
	New      Stage = "new"
	Copying  Stage = "copying"
	Finished Stage = "finished"
	// Refused is for a topic that cannot be copied, or copied any further.
	Refused Stage = "refused"
)

// topic is one name, as both clusters have it. Either side may be nil.
type topic struct {
	name         string
	source, here *side
	// id is the one that its copy has.
	id    [16]byte
	stage Stage
	// err keeps the whole topic from being worked on.
	err error
}

// survey looks at the chosen topics in both clusters, and returns them by name. The source's starts are read before the
// copy's ends, and its ends after them, so that neither seems to have passed the other unless it has.
func (m *Migration) survey(ctx context.Context) (topics []*topic, err error) {
	source, err := m.source.topics(ctx, m.selects)
	if err != nil {
		return nil, err
	}
	m.source.fillSettings(ctx, source)
	m.source.fillOffsets(ctx, source, starts)
	here, err := m.here.topics(ctx, m.selects)
	if err != nil {
		return nil, err
	}
	m.here.fillSettings(ctx, here)
	maps.DeleteFunc(here, func(name string, s *side) bool {
		return source[name] == nil && s.setting(topicconfig.CopyOf) != m.source.id
	})
	m.here.fillOffsets(ctx, here, starts, ends)
	m.source.fillOffsets(ctx, source, stables, ends)

	names := slices.AppendSeq(slices.Collect(maps.Keys(source)), maps.Keys(here))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		t := &topic{name: name, source: source[name], here: here[name]}
		if t.source != nil {
			t.id = m.idOf(name, t.source)
		}
		if t.stage, t.err = m.judge(t); lasting(t.err) {
			t.stage = Refused
		}
		topics = append(topics, t)
	}
	return topics, ctx.Err()
}

// idOf makes an id up for a source that has none, always the same. Its records alone then tell if it is made again.
func (m *Migration) idOf(name string, source *side) [16]byte {
	if source.id != ([16]byte{}) {
		return source.id
	}
	sum := sha256.Sum256([]byte(m.source.id + "/" + name))
	sum[0] &= 0x7f // so that its base64 form never starts with a dash
	return [16]byte(sum[:])
}

func (m *Migration) judge(t *topic) (Stage, error) {
	switch {
	case t.source == nil:
		return Refused, refusef("it is gone from the source, or hidden by its ACLs. The copy is kept: `millrace migrate finish --source-lost` opens it")
	case t.source.err != nil || t.here == nil:
		return New, t.source.err
	case t.here.err != nil:
		return Copying, t.here.err
	}
	switch origin := t.here.setting(topicconfig.CopyOf); {
	case origin == "" && t.here.id == t.id:
		return Finished, nil
	case origin == "" && slices.ContainsFunc(t.here.logs, func(l log) bool { return l.end > 0 }):
		return Refused, refusef("it exists here with other records: delete it here, or leave it out with --topics")
	case origin == "":
		return New, t.here.fault()
	case t.here.id != t.id && origin != m.source.id:
		return Refused, refusef("it is being copied from another cluster, %s: delete it here, or leave it out with --topics", origin)
	case t.here.id != t.id:
		return Refused, startAgain("it was deleted and made again on the source")
	case len(t.here.logs) > len(t.source.logs):
		return Copying, fmt.Errorf("it has %d partitions here, and %d on the source: if it was given more here, delete it here", len(t.here.logs), len(t.source.logs))
	}
	return Copying, nil
}

func startAgain(format string, args ...any) error {
	return refusef("%s, %w", fmt.Sprintf(format, args...), errDiverged)
}

var (
	errDiverged = errors.New("so nothing more is copied: delete the topic here to copy it afresh")
	errTrimmed  = errors.New("--skip-trimmed goes on without them, and drops all that the partition has here")
)

// logs returns both sides of a partition. One that is not here yet is empty.
func (t *topic) logs(index int) (source, here log) {
	if t.stage != New && t.here != nil && index < len(t.here.logs) {
		here = t.here.logs[index]
	}
	return t.source.logs[index], here
}

// fits says why a partition's copy cannot go on from its end, as far as offsets show.
func (t *topic) fits(index int) error {
	switch source, here := t.logs(index); {
	case source.err != nil || here.err != nil:
		return cmp.Or(source.err, here.err)
	case here.end > source.end:
		return startAgain("the source was truncated to %d, and the copy ends at %d", source.end, here.end)
	case here.end < source.start && here.end > 0 && !strings.HasSuffix(t.name, "-repartition"): // Streams trims what it is done with at once
		return refusef("the source was trimmed past the copy, and offsets %d to %d are gone: %w", here.end, source.start-1, errTrimmed)
	}
	return nil
}

// fault returns what is wrong with the topic or with any of its partitions.
func (t *topic) fault() (err error) {
	if t.err != nil || t.stage == Finished {
		return t.err
	}
	for index := range t.source.logs {
		err = worse(err, inPartition(index, t.fits(index)))
	}
	return err
}

// lag counts the offsets that a consumer could read on the source, and not here.
func (t *topic) lag() (offsets int64) {
	for index := 0; t.source != nil && t.stage != Finished && index < len(t.source.logs); index++ {
		source, here := t.logs(index)
		offsets += max(0, source.stable-max(source.start, here.end))
	}
	return offsets
}

func (t *topic) compacted() bool {
	return strings.Contains(t.source.setting("cleanup.policy"), "compact")
}

// steadySurvey is survey for a command that looks only once. It looks again while there are troubles that may pass.
func (m *Migration) steadySurvey(ctx context.Context) (topics []*topic, err error) {
	passing := func(err error) bool { return err != nil && !lasting(err) }
	for range retries {
		if topics, err = m.survey(ctx); !passing(err) && !slices.ContainsFunc(topics, func(t *topic) bool { return passing(t.fault()) }) || !wait.For(ctx, retryPause) {
			break
		}
	}
	return topics, cmp.Or(err, m.checkChosen(topics))
}

func (m *Migration) checkChosen(topics []*topic) error {
	if len(topics) == 0 && m.Topics != nil {
		return refusef("no topic on the source matches --topics, which must match a whole name; or its ACLs hide them")
	}
	return nil
}
