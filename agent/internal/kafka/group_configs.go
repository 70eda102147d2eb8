package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// groupResource is configResource for a group. As on Kafka, that need not exist.
func groupResource(c *Call, name string, op kmsg.ACLOperation) (view topicView, why problem) {
	switch {
	case !c.mayGroup(op, name):
		return view, fail(kerr.GroupAuthorizationFailed, "this needs %s on the group", op)
	case name == "" || len(name) > groups.MaxNameBytes:
		return view, fail(kerr.InvalidRequest, "name a group, in 1 to %d bytes", groups.MaxNameBytes)
	}
	c.Journal.View(func(s *state.State) { view.configs, view.inherited = s.GroupConfigs[name], inheritedFrom(s) })
	return view, problem{}
}

func describeGroupSettings(own map[string]string) (configs []describedConfig) {
	for _, setting := range topicconfig.Group {
		config, _ := describeTopicSetting(setting, own, inherited{})
		if !config.IsDefault {
			config.Source, config.ConfigSynonyms[0].Source = kmsg.ConfigSourceGroupConfig, kmsg.ConfigSourceGroupConfig
		}
		configs = append(configs, config)
	}
	return configs
}
