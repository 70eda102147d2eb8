package agent_test

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

func TestTheFirstCertificateToExpireIsMeasuredAndWarnedOf(t *testing.T) {
	const metric, warning = "millrace_certificate_seconds_left", "a certificate is about to expire"
	f := newFleet(t)
	rig.Same(t, math.Inf(1), f.start().metric(metric))
	for left, warns := range map[time.Duration]bool{20 * time.Hour: false, 10 * time.Minute: true} {
		authority := rig.NewAuthority(t)
		authority.Left = left
		files := authority.Issue(t, "agent")
		n := f.start(func(c *agent.Config) { c.StoreOptions.CAFile = files.CertFile }) // which a directory ignores
		if got := time.Duration(n.metric(metric)) * time.Second; got > left || got < left-rig.Patience {
			t.Errorf("%v are left, and not %v", got, left)
		}
		rig.Same(t, warns, strings.Contains(n.log.String(), warning))
	}
	alarms, err := os.ReadFile("../infra/modules/agents/alarms.tf")
	rig.Must(t, err)
	rig.Same(t, true, strings.Contains(string(alarms), warning))
}
