package admin

import (
	"crypto/rand"
	"slices"
	"strings"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/metadata/state"
)

// maxTopicNameBytes is Kafka's.
const maxTopicNameBytes = 249

// kafkaInternal holds the names under which Kafka keeps its own state. The first is a view here, and tools
// that found one of the others would take its emptiness for the truth.
var kafkaInternal = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

// CheckTopicName refuses a name that no topic can have in Kafka.
func CheckTopicName(name string) error {
	legal := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '_' || r == '-'
	}
	if name == "" || name == "." || name == ".." || len(name) > maxTopicNameBytes || strings.ContainsFunc(name, func(r rune) bool { return !legal(r) }) {
		return broken(ErrName, "a topic's name has 1 to %d ASCII letters, digits, '.', '_' or '-', and is not \".\" or \"..\"", maxTopicNameBytes)
	}
	return nil
}

// CheckNewTopicName also refuses the names of Kafka's own topics, and of ours.
func CheckNewTopicName(name string) error {
	if name == audit.TopicName {
		return broken(ErrRequest, "only agents create the audit topic: start them with --audit-topic-days")
	}
	if slices.Contains(kafkaInternal, name) {
		return broken(ErrRequest, "this state is kept in etcd, not in a topic: use the group and transaction requests")
	}
	return CheckTopicName(name)
}

// CheckGrowth refuses a number of partitions that is no more than a topic has.
func CheckGrowth(has, wanted int32) error {
	if wanted <= has {
		return broken(ErrPartitions, "the topic has %d partitions already, and can only get more", has)
	}
	return nil
}

// NewTopic is a topic that somebody asks for.
type NewTopic struct {
	Name       string
	Partitions int32
	Settings   []Change
}

// Plan checks the topic against the cluster's settings, and returns the command that creates it.
func (t NewTopic) Plan(now Settings) (*state.CreateTopic, error) {
	if err := CheckNewTopicName(t.Name); err != nil {
		return nil, err
	}
	for _, setting := range t.Settings {
		if setting.Value == nil {
			return nil, broken(ErrSetting, "%.100q has no value: give it one, or leave it out", setting.Name)
		}
	}
	alter, err := Edit{Reset: true, Changes: t.Settings}.Plan(now)
	if err != nil {
		return nil, err
	}
	if t.Partitions < 1 {
		return nil, broken(ErrPartitions, "the number of partitions must be above 0, or -1 for the default")
	}
	return &state.CreateTopic{ID: NewTopicID(), Name: t.Name, Partitions: t.Partitions, Configs: alter.Altered(nil)}, nil
}

// NewTopicID returns a random id of the form that Kafka's tools expect.
func NewTopicID() (id state.TopicID) {
	_, _ = rand.Read(id[:])
	id[0] &= 0x7f                                   // so that its base64 form never starts with a dash
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // a version 4 UUID
	return id
}
