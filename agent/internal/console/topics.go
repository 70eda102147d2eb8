package console

import (
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// maxStretches bounds the bars of one partition's picture.
const maxStretches = 60

type topicRow struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	report.Size
	// Quick is a setting, so it is false for a caller who may not see those.
	Quick bool `json:"quick"`
}

func summarize(call *call, s *state.State, t *state.Topic, pause func()) topicRow {
	row := topicRow{Name: t.Name, Partitions: len(t.Partitions), Size: admin.TopicSize(t, pause)}
	row.Quick = topicconfig.Quick(t.Configs, s.Defaults, s.QuickByFlags()) && call.may(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeTopic, t.Name)
	return row
}

// matches reports whether a name holds the text that is searched for, in any case.
func matches(name, search string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(search))
}

func (c *Console) topics(call *call) (answer any, err error) {
	search := call.text("search")
	c.Journal.Walk(func(s *state.State, pause func()) {
		var found []*state.Topic
		for _, t := range s.Topics {
			if pause(); matches(t.Name, search) && call.seesTopic(t.Name) {
				found = append(found, t)
			}
		}
		slices.SortFunc(found, func(a, b *state.Topic) int { pause(); return strings.Compare(a.Name, b.Name) })
		if order := report.SizeOrders[call.text("sort")]; order != nil {
			sizes := make(map[*state.Topic]report.Size, len(found))
			for _, t := range found {
				sizes[t] = admin.TopicSize(t, pause)
			}
			slices.SortStableFunc(found, func(a, b *state.Topic) int { pause(); return order(sizes[a], sizes[b]) })
		}
		answer = pageOf(call, found, func(t *state.Topic) topicRow { return summarize(call, s, t, pause) })
	})
	return answer, nil
}

// deleted lists the topics that can be restored, newest first.
func (c *Console) deleted(call *call) (any, error) {
	var held report.Restorable
	search := call.text("search")
	c.Journal.Walk(func(s *state.State, pause func()) {
		held = admin.Restorable(s, func(topic string) bool { return matches(topic, search) && call.seesTopic(topic) }, pause)
	})
	return struct {
		page[report.DeletedTopic]
		GraceMs int64 `json:"graceMs"`
	}{pageOf(call, held.Topics, func(t report.DeletedTopic) report.DeletedTopic { return t }), held.GraceMs}, nil
}

// namedTopic returns the call's topic. One that the caller may not see is as good as missing.
func namedTopic(call *call, s *state.State) (*state.Topic, error) {
	t := s.TopicNamed(call.text("name"))
	if t == nil || !call.mayHave(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, t.Name) {
		return nil, refuse(http.StatusNotFound, "there is no such topic, or you may not see it")
	}
	return t, nil
}

type settingRow struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Own   bool   `json:"own"`
}

type partitionRow struct {
	Index  int   `json:"index"`
	Start  int64 `json:"start"`
	Stable int64 `json:"stable"`
	End    int64 `json:"end"`
	report.Size
	Stretches []stretch `json:"stretches"`
}

// stretch is consecutive offsets that lie in one kind of object.
type stretch struct {
	Kind    string `json:"kind"`
	Base    int64  `json:"base"`
	End     int64  `json:"end"`
	Bytes   int64  `json:"bytes"`
	Extents int    `json:"extents"`
}

func (c *Console) topic(call *call) (any, error) {
	var answer struct {
		topicRow
		Settings []settingRow       `json:"settings"`
		Page     page[partitionRow] `json:"page"`
		// Dropped counts the offsets below the log starts that can still be restored.
		Dropped int64 `json:"dropped"`
		// Names are those of all settings that do something.
		Names []string `json:"names"`
	}
	var err error
	c.Journal.Walk(func(s *state.State, pause func()) {
		var t *state.Topic
		if t, err = namedTopic(call, s); err != nil {
			return
		}
		answer.topicRow = summarize(call, s, t, pause)
		answer.Page = pageOf(call, t.Partitions, func(p *state.Partition) partitionRow {
			return partitionRow{Start: p.Start, Stable: p.Stable(), End: p.End, Size: admin.PartitionSize(p), Stretches: stretches(p)}
		})
		for _, offsets := range admin.Dropped(t, pause) {
			answer.Dropped += offsets.To - offsets.From
		}
		for i := range answer.Page.Rows {
			answer.Page.Rows[i].Index = answer.Page.From + i
		}
		if !call.may(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeTopic, t.Name) {
			return
		}
		for _, setting := range topicconfig.All {
			if setting.Effect != "" && !setting.Retired {
				answer.Names = append(answer.Names, setting.Name)
			}
			if _, own := t.Configs[setting.Name]; own || slices.Contains(keySettings, setting.Name) {
				value := setting.Value(t.Configs, s.Defaults)
				if setting.Name == topicconfig.AckAfter && answer.Quick {
					value = topicconfig.AfterEtcd // which may come from the flags
				}
				answer.Settings = append(answer.Settings, settingRow{setting.Name, value, own})
			}
		}
	})
	return answer, err
}

// keySettings are shown even where they are defaults.
var keySettings = []string{"cleanup.policy", "compression.type", "max.message.bytes", topicconfig.AckAfter, "retention.bytes", "retention.ms", "segment.bytes", "segment.ms"}

// stretches shows each segment and pack by itself while there are few. Markers wait for a merge, as intake does.
func stretches(p *state.Partition) []stretch {
	kinds := map[state.ObjectKind]string{0: "intake", state.Intake: "intake", state.Spool: "intake", state.Pack: "pack", state.Segment: "segment", state.Index: "segment"}
	extents := p.ExtentsFrom(p.Start)
	gather := func(joins func(last, e state.Extent) bool) []stretch {
		found := []stretch{}
		for i, e := range extents {
			if i == 0 || !joins(extents[i-1], e) && len(found) <= maxStretches {
				found = append(found, stretch{Kind: kinds[e.Object.Kind], Base: max(e.Base, p.Start)})
			}
			last := &found[len(found)-1]
			last.End, last.Bytes, last.Extents = e.End, last.Bytes+e.Bytes, last.Extents+1
		}
		return found
	}
	sameKind := func(last, e state.Extent) bool { return kinds[last.Object.Kind] == kinds[e.Object.Kind] }
	found := gather(func(last, e state.Extent) bool {
		return last.Object == e.Object || sameKind(last, e) && kinds[e.Object.Kind] == "intake"
	})
	if len(found) > maxStretches {
		return gather(sameKind)
	}
	return found
}
