package state

import (
	"maps"
	"slices"
	"strings"
)

// ConfigOp is how a setting changes. The values are those of IncrementalAlterConfigs.
type ConfigOp int8

// The ways to change a setting. Append and subtract work on comma-separated lists.
const (
	ConfigSet ConfigOp = iota
	ConfigDelete
	ConfigAppend
	ConfigSubtract
)

// ConfigChange is one change to one setting. The agent has checked its name and value.
type ConfigChange struct {
	Op    ConfigOp
	Name  string
	Value string
	// Inherited is the list that append and subtract start from if the setting is not set.
	Inherited string
}

// AlterConfigs changes the settings of a topic, or the cluster's defaults if Topic is zero.
type AlterConfigs struct {
	Topic uint32
	// Reset drops every setting first.
	Reset   bool
	Changes []ConfigChange
}

func (*AlterConfigs) kind() commandKind { return kindAlterConfigs }

func (a *AlterConfigs) code(c *codec) {
	num(c, &a.Topic)
	flag(c, &a.Reset)
	list(c, &a.Changes, func(c *codec, change *ConfigChange) {
		num(c, &change.Op)
		text(c, &change.Name)
		text(c, &change.Value)
		text(c, &change.Inherited)
	})
}

func (a *AlterConfigs) apply(s *State) Result {
	s.SettingsChanged = s.Count
	if a.Topic == 0 {
		s.Defaults = a.Altered(s.Defaults)
		s.reconfigure(0)
		return Result{}
	}
	t := s.Topics[a.Topic]
	if t == nil {
		return refuse(UnknownPartition)
	}
	altered := a.Altered(t.Configs)
	if s.lacksRoomForTable(a.Topic, altered) {
		return refuse(OverCap)
	}
	s.keptTopics.willChange(a.Topic)
	t.Configs = altered
	s.followTable(t)
	s.reconfigure(a.Topic)
	return Result{}
}

// Altered returns what the command makes of the current settings, and leaves those as they are.
func (a *AlterConfigs) Altered(current map[string]string) map[string]string {
	next := map[string]string{}
	if !a.Reset {
		maps.Copy(next, current)
	}
	for _, change := range a.Changes {
		switch change.Op {
		case ConfigSet:
			next[change.Name] = change.Value
		case ConfigDelete:
			delete(next, change.Name)
		case ConfigAppend, ConfigSubtract:
			old, ok := next[change.Name]
			if !ok {
				old = change.Inherited
			}
			next[change.Name] = editList(old, change)
		}
	}
	if source := current[CopyOf]; source != "" { // only FinishCopy takes it away
		next[CopyOf] = source
	}
	return next
}

func editList(old string, change ConfigChange) string {
	items := splitList(old)
	for _, item := range splitList(change.Value) {
		switch at := slices.Index(items, item); {
		case change.Op == ConfigAppend && at < 0:
			items = append(items, item)
		case change.Op == ConfigSubtract && at >= 0:
			items = slices.Delete(items, at, at+1)
		}
	}
	return strings.Join(items, ",")
}

func splitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}
