package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

func TestTheManualListsWhatApiVersionsSays(t *testing.T) {
	served := map[int16]string{}
	for _, api := range newFleet(t).start().dial().call(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		served[api.ApiKey] = strings.TrimSuffix(fmt.Sprintf("%d to %d", api.MinVersion, api.MaxVersion), " to 0")
	}
	table := "| key | API | versions |\n|---|---|---|\n"
	for key := range int16(kmsg.MaxKey + 1) {
		versions, ok := served[key]
		if !ok {
			versions = "not supported"
		}
		if kmsg.RequestForKey(key) != nil {
			table += fmt.Sprintf("| %d | %s | %s |\n", key, kmsg.NameForKey(key), versions)
		}
	}
	rig.CheckManual(t, "../docs/compatibility.md", "apis", table)
}
