package admin

import (
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
)

func TestTheClustersOwnSettingsNeedFormat2AndAreNoTopics(t *testing.T) {
	for _, setting := range topicconfig.Cluster {
		edit := Edit{Changes: []Change{{Name: setting.ClusterName, Value: &setting.Default}}}
		if _, err := edit.Plan(Settings{Cluster: true, Format: format.V1}); err == nil || !strings.Contains(err.Error(), "upgrade finalize") {
			t.Errorf("%s at format 1: %v", setting.ClusterName, err)
		}
		if _, err := edit.Plan(Settings{Topic: 1, Format: format.V2}); !errors.Is(err, ErrSetting) {
			t.Errorf("%s on a topic: %v", setting.ClusterName, err)
		}
		if _, err := edit.Plan(Settings{Cluster: true, Format: format.V2}); err != nil {
			t.Error(err)
		}
	}
}

func TestQuickTopicsNeedFormat2AndAnEtcdOfTheirOwn(t *testing.T) {
	changes := []Change{{Name: topicconfig.AckAfter, Value: new("etcd")}}
	for remedy, now := range map[string]Settings{"upgrade finalize": {Format: format.V1}, "--etcd-shared": {Format: format.V2, SharedEtcd: true}} {
		_, created := NewTopic{Name: "t", Partitions: 1, Settings: changes}.Plan(now)
		now.Cluster = true
		_, altered := Edit{Changes: changes}.Plan(now)
		for _, err := range []error{created, altered} {
			if err == nil || !strings.Contains(err.Error(), remedy) {
				t.Errorf("%+v: %v", now, err)
			}
		}
	}
}
