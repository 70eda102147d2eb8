package admin

import (
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// MinTableCommitMs holds outside `millrace dev`.
const MinTableCommitMs = 10_000

// Settings is what an edit starts from.
type Settings struct {
	// Cluster is set if the edit is to the defaults. Otherwise it is to Own, which are those of Topic.
	Cluster bool
	// Group is set if Own are a group's.
	Group         bool
	Topic         uint32
	Own, Defaults map[string]string
	Format        format.Version
	// SharedEtcd is set if others use the cluster's etcd too.
	SharedEtcd bool
	// Dev is set if requests to the bucket cost nothing.
	Dev bool
}

// Edit is what somebody asks of a topic's settings, or of the cluster's defaults.
type Edit struct {
	// Reset returns all that Changes leave out to their defaults.
	Reset   bool
	Changes []Change
}

// Change is what an edit does to one setting.
type Change struct {
	Op    state.ConfigOp
	Name  string
	Value *string
}

// Plan checks the edit against the current settings, and returns its command.
func (e Edit) Plan(now Settings) (*state.AlterConfigs, error) {
	named := map[string]bool{}
	for _, change := range e.Changes {
		if named[change.Name] {
			return nil, broken(ErrRequest, "the request names a setting more than once")
		}
		named[change.Name] = true
	}
	command := &state.AlterConfigs{Topic: now.Topic, Reset: e.Reset}
	for _, change := range e.Changes {
		planned, err := change.plan(now)
		if err != nil {
			return nil, err
		}
		command.Changes = append(command.Changes, planned)
	}
	own, defaults := command.Altered(now.Own), now.Defaults
	if now.Cluster {
		own, defaults = nil, command.Altered(now.Defaults)
	}
	for _, value := range own {
		if len(value) > topicconfig.MaxValueBytes {
			return nil, broken(ErrSetting, "a list would grow past %d bytes", topicconfig.MaxValueBytes)
		}
	}
	if err := now.check(own, defaults); err != nil {
		return nil, broken(ErrSetting, "%s", err)
	}
	return command, nil
}

func (s Settings) check(own, defaults map[string]string) error {
	if !s.Group {
		return topicconfig.Resolve(own, defaults).Check()
	}
	if name := own[topicconfig.DeadLetterTopic.Name]; name != "" {
		if err := CheckNewTopicName(name); err != nil {
			return err
		}
	}
	return topicconfig.GroupValues(own).Check(defaults)
}

func (c Change) plan(now Settings) (planned state.ConfigChange, err error) {
	planned = state.ConfigChange{Op: c.Op, Name: c.Name}
	setting, whose := topicconfig.Named(c.Name), "a topic setting"
	if now.Cluster {
		setting, whose = topicconfig.ClusterNamed(c.Name), "a cluster-wide setting that can be altered"
	} else if now.Group {
		setting, whose = topicconfig.GroupNamed(c.Name), "a group setting"
	}
	switch {
	case c.Name == topicconfig.CopyOf && setting != nil:
		// A tool that writes back all that it read must not fail.
		if source := now.Own[c.Name]; source != "" && c.Op == state.ConfigDelete || c.Op != state.ConfigDelete && (c.Value == nil || *c.Value != source) {
			return planned, broken(ErrSetting, "only `millrace migrate` sets and removes %s", c.Name)
		}
		return state.ConfigChange{Op: state.ConfigDelete, Name: c.Name}, nil // which the state passes over
	case c.Op == state.ConfigDelete: // as on Kafka, it is the result that is checked
		return planned, nil
	case setting == nil:
		return planned, broken(ErrSetting, "%.100q is not %s: see docs/configuration.md", c.Name, whose)
	case (setting.Name == "" || setting.Name == topicconfig.AckAfter || setting.Name == topicconfig.TakesDeadLetters || setting.Name == topicconfig.SchemaCheck ||
		strings.HasPrefix(setting.Name, topicconfig.Table)) && now.Format < format.V2: // older agents would not honour it
		return planned, broken(ErrRequest, "%s", now.Format.Allows(c.Name, format.V2))
	case c.Op < state.ConfigSet || c.Op > state.ConfigSubtract:
		return planned, broken(ErrRequest, "operation %d on %s is not known", c.Op, c.Name)
	case c.Value == nil:
		return planned, broken(ErrRequest, "%s has no value: give it one, or delete it", c.Name)
	case c.Op != state.ConfigSet && setting.Type != topicconfig.List:
		return planned, broken(ErrSetting, "%s is not a list: set it instead", c.Name)
	case c.Op != state.ConfigSet:
		planned.Inherited = setting.Value(nil, now.Defaults)
	}
	value := *c.Value
	if c.Op == state.ConfigSubtract { // what no list can hold is not there to take out
		value = strings.Join(slices.DeleteFunc(strings.Split(value, ","), func(item string) bool {
			_, err := setting.Normalize(item)
			return err != nil
		}), ",")
	}
	if planned.Value, err = setting.Normalize(value); err != nil {
		return planned, broken(ErrSetting, "%s: %s", c.Name, err)
	}
	if ms, _ := strconv.Atoi(planned.Value); setting.Name == topicconfig.TableCommit && ms < MinTableCommitMs && !now.Dev {
		return planned, broken(ErrSetting, "%s: make it at least %d, since each commit costs several PUTs", c.Name, MinTableCommitMs)
	}
	if now.SharedEtcd && setting.Name == topicconfig.AckAfter && planned.Value != setting.Default {
		return planned, broken(ErrSetting, "%s=%s would put records in an etcd that others use too: give the cluster its own, and drop --etcd-shared", c.Name, planned.Value)
	}
	return planned, nil
}
