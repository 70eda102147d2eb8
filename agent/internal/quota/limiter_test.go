package quota

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

type journal struct{ *state.State }

func (j journal) View(read func(*state.State)) { read(j.State) }

func (j journal) set(e state.QuotaEntity, kind Kind, rate float64) {
	j.Quotas[e] = map[string]string{kind.String(): fmt.Sprint(rate)}
	j.QuotaVersion++
}

func onFakeClock(t *testing.T, test func(*testing.T, journal, *Limiter)) {
	synctest.Test(t, func(t *testing.T) {
		j := journal{state.New()}
		test(t, j, New(j, prometheus.NewRegistry()))
	})
}

var byDefault = state.QuotaName{Given: true}

func TestKafkasPrecedenceAndWhoSharesABalance(t *testing.T) {
	ada, app := named("ada"), named("app")
	levels := []struct {
		entity state.QuotaEntity
		// sharedWith lists which of ada's other client and bob's app pay for what ada's app uses.
		sharedWith string
	}{
		{state.QuotaEntity{User: ada, ClientID: app}, ""}, {state.QuotaEntity{User: ada, ClientID: byDefault}, ""}, {state.QuotaEntity{User: ada}, "ada/other"},
		{state.QuotaEntity{User: byDefault, ClientID: app}, ""}, {state.QuotaEntity{User: byDefault, ClientID: byDefault}, ""}, {state.QuotaEntity{User: byDefault}, "ada/other"},
		{state.QuotaEntity{ClientID: app}, "bob/app"}, {state.QuotaEntity{ClientID: byDefault}, "bob/app"},
	}
	for first, level := range levels {
		onFakeClock(t, func(t *testing.T, j journal, l *Limiter) {
			for i, lower := range levels[first:] {
				j.set(lower.entity, Produce, float64(100+i))
			}
			account := l.For("ada", "app")
			account.Charge(Produce, 1200)
			rig.Same(t, 2*time.Second, account.Wait(Produce))
			rig.Same(t, 0, account.Wait(Consume))
			for _, other := range []string{"ada/other", "bob/app"} {
				user, client, _ := strings.Cut(other, "/")
				if shares := l.For(user, client).Wait(Produce) > 0; shares != (other == level.sharedWith) {
					t.Errorf("under %s, %s shares the balance: %v", Describe(level.entity), other, shares)
				}
			}
		})
	}
}

func TestAClientThatWaitsGetsItsRate(t *testing.T) {
	onFakeClock(t, func(t *testing.T, j journal, l *Limiter) {
		ada := state.QuotaEntity{User: named("ada")}
		j.set(ada, Produce, 1000)
		account, began := l.For("ada", ""), time.Now()
		for range 200 {
			account.Charge(Produce, 550)
			time.Sleep(account.Wait(Produce))
		}
		rig.Same(t, 110*time.Second-burst, time.Since(began).Round(time.Millisecond))

		account.Charge(Produce, 1e12)
		rig.Same(t, 5*time.Minute, account.Wait(Produce))
		rig.Same(t, []Throttled{{Produce, ada, 1000, 5 * time.Minute}}, l.Throttled())
		j.set(ada, Produce, 1e6)
		rig.Same(t, 300*time.Millisecond, l.For("ada", "").Wait(Produce))
		time.Sleep(time.Second + throttledFor)
		rig.Same(t, nil, l.Throttled())

		j.set(ada, Produce, math.MaxFloat64)
		l.For("ada", "").Charge(Produce, 1e12)
		rig.Same(t, 0, l.For("ada", "").Wait(Produce))
	})
}

func TestBalancesAreBoundedAndNewNamesDoNotEscape(t *testing.T) {
	onFakeClock(t, func(t *testing.T, j journal, l *Limiter) {
		j.set(state.QuotaEntity{ClientID: byDefault}, Produce, 100)
		for i := range maxBalances + 20 {
			l.For("ada", fmt.Sprint(i)).Charge(Produce, 100)
		}
		rig.Same(t, maxBalances+1, len(l.balances))
		rig.Same(t, 10*time.Second, l.For("ada", "yet another").Wait(Produce))
		time.Sleep(time.Minute)
		l.For("ada", "one").Charge(Produce, 1)
		rig.Same(t, 1, len(l.balances))
	})
}

func TestConnectionsAreDelayedAndThenRefused(t *testing.T) {
	onFakeClock(t, func(t *testing.T, j journal, l *Limiter) {
		j.set(state.QuotaEntity{IP: byDefault}, Connections, 2)
		j.set(state.QuotaEntity{IP: named("10.0.0.9")}, Connections, 1000)
		connect := func(ip string) string { return fmt.Sprint(l.Connect(ip)) }
		for range 20 {
			rig.Same(t, "0s true", connect("10.0.0.1"))
		}
		rig.Same(t, []string{"500ms true", "1s true", "1s false"}, []string{connect("10.0.0.1"), connect("10.0.0.1"), connect("10.0.0.1")})
		for range 30 {
			rig.Same(t, "0s true", connect("10.0.0.9"))
		}
		rig.Same(t, "0s true", connect("10.0.0.2"))
	})
}

func TestAStopwatchCountsWorkAndNotWaits(t *testing.T) {
	var s Stopwatch
	stop := s.Start()
	for began := threadTime(); threadTime()-began < 20*time.Millisecond; {
	}
	time.Sleep(300 * time.Millisecond)
	if took := stop(); took < 2 || took > 20 {
		t.Errorf("2 hundredths of work and 30 of sleep came to %v", took)
	}
	for range maxTimed {
		defer s.Start()()
	}
	if usual := s.Start()(); usual <= 0 || s.running.Load() != maxTimed {
		t.Errorf("one too many is charged %v, with %d running", usual, s.running.Load())
	}
}
