package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// The broker with the empty name stands for the cluster's altered defaults. Version 0 says whether a
// value is a default; later ones give its source, and on request the whole chain as synonyms.

type describedConfig = kmsg.DescribeConfigsResponseResourceConfig

func serveDescribeConfigs(ctx context.Context, c *Call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
	current := c.barrier(ctx) == nil
	for _, r := range req.Resources {
		configs, why := configsOf(c, r.ResourceType, r.ResourceName)
		if !current {
			configs, why = nil, noEtcd
		}
		out := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		out.ErrorCode, out.ErrorMessage = why.fields()
		configs = slices.DeleteFunc(configs, func(config describedConfig) bool {
			return len(r.ConfigNames) > 0 && !slices.Contains(r.ConfigNames, config.Name)
		})
		out.Configs = slices.Grow(out.Configs, len(configs))
		for _, config := range configs {
			if !req.IncludeSynonyms {
				config.ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				config.Documentation = nil
			}
			out.Configs = append(out.Configs, config)
		}
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

func configsOf(c *Call, kind kmsg.ConfigResourceType, name string) (configs []describedConfig, why problem) {
	topic, why := configResource(c, kind, name, opDescribeConfigs)
	if why.failed() {
		return nil, why
	}
	if kind == kmsg.ConfigResourceTypeGroupConfig {
		return describeGroupSettings(topic.configs), problem{}
	}
	for i := range topicconfig.All {
		setting := &topicconfig.All[i]
		config, shown := describeTopicSetting(setting, topic.configs, topic.inherited)
		if kind == kmsg.ConfigResourceTypeBroker {
			config.Name, shown = setting.ClusterName, setting.ClusterName != "" && (name != "" || config.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		}
		if shown {
			configs = append(configs, config)
		}
	}
	if kind != kmsg.ConfigResourceTypeBroker {
		return configs, problem{}
	}
	for _, setting := range topicconfig.Cluster {
		if config := describeClusterSetting(c, setting, topic.inherited); name != "" || config.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig {
			configs = append(configs, config)
		}
	}
	if name != "" {
		configs = append(configs, agentConfigs(c)...)
	}
	return configs, problem{}
}

// describeClusterSetting shows what the agents' flags come to where Kafka shows a broker's file.
func describeClusterSetting(c *Call, setting *topicconfig.Setting, cluster inherited) describedConfig {
	config, _ := describeTopicSetting(setting, nil, cluster)
	config.Name = setting.ClusterName
	if setting.Flag == "" {
		return config
	}
	if flagged := c.Settings.ByFlags(setting); flagged != setting.DefaultDuration() {
		config.ConfigSynonyms = slices.Insert(config.ConfigSynonyms, len(config.ConfigSynonyms)-1, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
			Name: config.Name, Value: new(setting.Text(flagged)), Source: kmsg.ConfigSourceStaticBrokerConfig,
		})
		config.Value, config.Source, config.IsDefault = config.ConfigSynonyms[0].Value, config.ConfigSynonyms[0].Source, false
	}
	return config
}

// configResource finds whose settings a request means. The cluster's are those of topic number zero.
func configResource(c *Call, kind kmsg.ConfigResourceType, name string, op kmsg.ACLOperation) (topic topicView, why problem) {
	switch self := strconv.Itoa(int(c.Slots.Self().NodeID)); {
	case kind == kmsg.ConfigResourceTypeTopic:
		topic = c.viewTopicNow(name, op)
		if err := admin.CheckTopicName(name); topic.code == kerr.UnknownTopicOrPartition.Code && err != nil {
			return topic, invalid(err)
		}
		return topic, explained(topic.code)
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return groupResource(c, name, op)
	case !c.mayCluster(op):
		return topic, fail(kerr.ClusterAuthorizationFailed, "this needs %s on the cluster", op)
	case kind != kmsg.ConfigResourceTypeBroker:
		return topic, fail(kerr.InvalidRequest, "only topics, groups and brokers have settings here")
	case name != "" && name != self:
		return topic, fail(kerr.InvalidRequest, "this is broker %s: name it, or nothing for the cluster's defaults", self)
	}
	c.Journal.View(func(s *state.State) { topic.inherited = inheritedFrom(s) })
	return topic, problem{}
}

func describeTopicSetting(setting *topicconfig.Setting, topic map[string]string, cluster inherited) (config describedConfig, shown bool) {
	var chain []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
	link := func(name, value string, source kmsg.ConfigSource) {
		chain = append(chain, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: name, Value: &value, Source: source})
	}
	if value, ok := topic[setting.Name]; ok {
		link(setting.Name, value, kmsg.ConfigSourceDynamicTopicConfig)
	}
	if value, ok := cluster.defaults[setting.ClusterName]; ok {
		link(setting.ClusterName, value, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	}
	if setting.Name == topicconfig.AckAfter && cluster.quickByFlags {
		link(setting.ClusterName, topicconfig.AfterEtcd, kmsg.ConfigSourceStaticBrokerConfig)
	}
	config = describedConfig{
		Name: setting.Name, Value: new(setting.Value(topic, cluster.defaults)), Source: kmsg.ConfigSourceDefaultConfig, IsDefault: len(chain) == 0,
		ConfigType: kmsg.ConfigType(setting.Type), Documentation: &setting.Effect,
	}
	if len(chain) > 0 {
		config.Value, config.Source = chain[0].Value, chain[0].Source
	}
	if setting.Effect == "" {
		config.Documentation = new("Accepted and kept, but without effect in Millrace.")
	}
	if setting.ClusterName != "" {
		link(setting.ClusterName, setting.Default, kmsg.ConfigSourceDefaultConfig)
	}
	config.ConfigSynonyms = chain
	return config, !setting.Retired && setting.Name != topicconfig.CopyOf || !config.IsDefault
}

// agentConfigs shows the agent's flags under the names by which tools look for them.
func agentConfigs(c *Call) (configs []describedConfig) {
	self, roster := c.Slots.Self(), c.Slots.Roster()
	leases := 0
	for _, m := range roster.Members {
		if m.NodeID == self.NodeID {
			leases = roster.Leases(m)
		}
	}
	add := func(name string, kind topicconfig.Type, value any) {
		text := fmt.Sprint(value)
		configs = append(configs, describedConfig{
			Name: name, Value: &text, ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: kmsg.ConfigType(kind),
			ConfigSynonyms: []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: name, Value: &text, Source: kmsg.ConfigSourceStaticBrokerConfig}},
		})
	}
	add("auto.create.topics.enable", topicconfig.Bool, c.AutoCreateTopics)
	add("broker.id", topicconfig.Int, self.NodeID)
	add("broker.rack", topicconfig.String, self.Zone)
	add("connections.max.idle.ms", topicconfig.Long, c.MaxIdle.Milliseconds())
	add("default.replication.factor", topicconfig.Int, 1)
	add("delete.topic.enable", topicconfig.Bool, true)
	add("group.initial.rebalance.delay.ms", topicconfig.Int, c.InitialRebalanceDelay.Milliseconds())
	add("inter.broker.protocol.version", topicconfig.String, "4.0") // kafka-ui picks its features by it
	add("max.connections", topicconfig.Int, c.MaxConnections)
	add("max.connections.per.ip", topicconfig.Int, c.MaxConnectionsPerAddress)
	add("millrace.format", topicconfig.Int, c.Journal.Format())
	add("millrace.leases", topicconfig.Int, leases)
	add("millrace.newest.format", topicconfig.Int, format.Newest)
	add("millrace.slots", topicconfig.Int, state.Slots)
	add("millrace.version", topicconfig.String, self.Version)
	add("millrace.zone", topicconfig.String, self.Zone)
	add("node.id", topicconfig.Int, self.NodeID)
	add("num.partitions", topicconfig.Int, c.DefaultPartitions)
	add("socket.request.max.bytes", topicconfig.Int, MaxProduceBytes)
	add("transaction.max.timeout.ms", topicconfig.Int, c.MaxTransactionTimeout.Milliseconds())
	return configs
}
