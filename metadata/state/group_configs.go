package state

import "strings"

const (
	// MaxGroupConfigBytes caps the weight of all groups' settings. Past it, what would add weight is refused with OverCap.
	MaxGroupConfigBytes = 32 << 20
	configsWeight       = 384

	// The settings that Apply goes by.
	deliveryLimitSetting   = "share.delivery.count.limit"
	defaultDeliveryLimit   = 5
	deadLetterTopicSetting = "errors.deadletterqueue.topic.name"
)

type groupConfigState struct {
	// GroupConfigs holds the settings made for each group, which need not exist. They are replaced, never changed.
	GroupConfigs     map[string]map[string]string
	groupConfigBytes int
	keptGroupConfigs keeper[string]
}

func (s *State) codeGroupConfigs(c *codec) {
	num(c, &s.groupConfigBytes)
	largeTable(c, &s.GroupConfigs, &s.keptGroupConfigs, strings.Compare, text, func(c *codec, configs *map[string]string) { table(c, configs, text, text) })
}

func weighConfigs(group string, configs map[string]string) int {
	if len(configs) == 0 {
		return 0
	}
	weight := configsWeight + len(group)
	for name, value := range configs {
		weight += len(name) + len(value)
	}
	return weight
}

// AlterGroupConfigs changes a group's settings. The edit's Topic is not used.
type AlterGroupConfigs struct {
	Group string
	Edit  AlterConfigs
}

func (*AlterGroupConfigs) kind() commandKind { return kindAlterGroupConfigs }

func (a *AlterGroupConfigs) code(c *codec) {
	text(c, &a.Group)
	a.Edit.code(c)
}

func (a *AlterGroupConfigs) apply(s *State) Result {
	next := a.Edit.Altered(s.GroupConfigs[a.Group])
	more := weighConfigs(a.Group, next) - weighConfigs(a.Group, s.GroupConfigs[a.Group])
	if more > 0 && s.groupConfigBytes+more > MaxGroupConfigBytes {
		return refuse(OverCap)
	}
	s.keptGroupConfigs.willChange(a.Group)
	s.groupConfigBytes += more
	if s.GroupConfigs[a.Group] = next; len(next) == 0 {
		delete(s.GroupConfigs, a.Group)
	}
	return Result{}
}
