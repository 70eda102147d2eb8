package quota

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// burst is how much of a quota can be saved up. Kafka's window of samples is as long.
	burst = 10 * time.Second
	// maxBalances bounds the clients that are told apart. Past it, new ones share one balance for each quota.
	maxBalances = 20_000
	// sweepInterval is how often balances that are full again are forgotten.
	sweepInterval = 10 * time.Second
	// throttledFor is how long a client counts as throttled after its last wait has ended.
	throttledFor = 10 * time.Second
)

// Journal is what a Limiter needs of metadata.Journal.
type Journal interface{ View(func(*state.State)) }

// Limiter holds one agent's balances.
type Limiter struct {
	journal Journal
	table   atomic.Pointer[table]
	seconds [kinds]prometheus.Counter

	mu       sync.Mutex
	balances map[holder]*balance
	swept    time.Time
}

// table is the quotas at one moment. A rate of zero is none.
type table struct {
	version uint64
	rates   map[state.QuotaEntity][kinds]float64
}

// holder is the clients that share a balance.
type holder struct {
	kind Kind
	who  state.QuotaEntity
}

// balance is a token bucket that may run into debt.
type balance struct {
	tokens, rate   float64
	at, waitsUntil time.Time
}

// New returns a limiter. It starts nothing.
func New(journal Journal, metrics prometheus.Registerer) *Limiter {
	l := &Limiter{journal: journal, balances: map[holder]*balance{}}
	l.table.Store(&table{})
	seconds := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "millrace_throttled_seconds_total", Help: "Time that clients were made to wait for being over a quota.",
	}, []string{"quota"})
	for kind := range kinds {
		l.seconds[kind] = seconds.WithLabelValues(kind.String())
	}
	return l
}

func (l *Limiter) current() *table {
	t := l.table.Load()
	l.journal.View(func(s *state.State) {
		if s.QuotaVersion == t.version {
			return
		}
		t = &table{version: s.QuotaVersion, rates: make(map[state.QuotaEntity][kinds]float64, len(s.Quotas))}
		for entity, quotas := range s.Quotas {
			var rates [kinds]float64
			for kind := range kinds {
				if text, set := quotas[kind.String()]; set {
					rates[kind] = Parse(text)
				}
			}
			t.rates[entity] = rates
		}
		l.table.Store(t)
	})
	return t
}

// Account is one client under the quotas of one moment. It may be used while the state is being viewed.
// The zero value has no quotas.
type Account struct {
	limiter *Limiter
	table   *table
	client  state.QuotaEntity
}

func named(name string) state.QuotaName { return state.QuotaName{Given: true, Name: name} }

// For returns a client's account.
func (l *Limiter) For(user, clientID string) Account {
	return Account{l, l.current(), state.QuotaEntity{User: named(user), ClientID: named(clientID)}}
}

// find returns the quota that counts, in Kafka's order. Under a default each client has a balance of its own.
func (a Account) find(kind Kind) (rate float64, entity state.QuotaEntity) {
	if !a.Limited() {
		return 0, entity
	}
	choices := func(own state.QuotaName) [3]state.QuotaName { return [...]state.QuotaName{own, {Given: own.Given}, {}} }
	for _, entity.User = range choices(a.client.User) {
		for _, entity.ClientID = range choices(a.client.ClientID) {
			if rate = a.table.rates[entity][kind]; rate > 0 {
				return rate, entity
			}
		}
	}
	return 0, entity
}

// Limited is false if nobody has any quota, and so spares a caller the rest.
func (a Account) Limited() bool { return a.table != nil && len(a.table.rates) > 0 }

// Has reports whether the client has a quota of a kind.
func (a Account) Has(kind Kind) bool {
	rate, _ := a.find(kind)
	return rate > 0
}

// with calls use with the client's balance, if it has a quota of that kind.
func (a Account) with(kind Kind, use func(*balance)) {
	rate, entity := a.find(kind)
	if rate == 0 {
		return
	}
	var who state.QuotaEntity
	if entity.User.Given {
		who.User = clipped(a.client.User)
	}
	if entity.ClientID.Given {
		who.ClientID = clipped(a.client.ClientID)
	}
	a.limiter.with(holder{kind, who}, entity, rate, use)
}

func clipped(n state.QuotaName) state.QuotaName {
	if len(n.Name) > MaxNameBytes {
		n.Name = string([]byte(n.Name[:MaxNameBytes])) // a copy, so that the rest can go
	}
	return n
}

func (l *Limiter) with(h holder, entity state.QuotaEntity, rate float64, use func(*balance)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Sub(l.swept) >= sweepInterval {
		l.swept = now
		maps.DeleteFunc(l.balances, func(_ holder, b *balance) bool {
			return b.tokens+now.Sub(b.at).Seconds()*b.rate >= b.full() && !b.throttled(now)
		})
	}
	if l.balances[h] == nil && len(l.balances) >= maxBalances {
		h.who = entity
	}
	b := l.balances[h]
	if b == nil {
		b = &balance{tokens: math.Inf(1), at: now}
		l.balances[h] = b
	}
	b.rate = min(rate, math.MaxInt64) // so that no sum overflows
	b.tokens, b.at = max(min(b.tokens+now.Sub(b.at).Seconds()*b.rate, b.full()), b.floor(h.kind)), now
	use(b)
}

func (b *balance) full() float64 { return b.rate * burst.Seconds() }

func (b *balance) floor(kind Kind) float64 { return -b.rate * described[kind].longestWait.Seconds() }

func (b *balance) throttled(now time.Time) bool { return now.Before(b.waitsUntil.Add(throttledFor)) }

func (l *Limiter) wait(kind Kind, b *balance) time.Duration {
	if b.tokens >= 0 {
		return 0
	}
	wait := time.Duration(-b.tokens / b.rate * float64(time.Second))
	l.seconds[kind].Add(wait.Seconds())
	b.waitsUntil = b.at.Add(wait)
	return wait
}

// Charge takes what the client has used, even if that leaves it in debt.
func (a Account) Charge(kind Kind, amount float64) {
	a.with(kind, func(b *balance) { b.tokens -= amount })
}

// Wait returns how long the client needs to get out of debt. The caller must make it wait, since that is counted.
func (a Account) Wait(kind Kind) (wait time.Duration) {
	a.with(kind, func(b *balance) { wait = a.limiter.wait(kind, b) })
	return wait
}

// Left returns how much the client can use if it is to wait no longer than some time. That is below zero if it owes more.
func (a Account) Left(kind Kind, wait time.Duration) float64 {
	left := math.Inf(1)
	a.with(kind, func(b *balance) { left = b.tokens + b.rate*wait.Seconds() })
	return left
}

// Connect charges an address for a connection. That must wait, and then be closed unless it is admitted.
func (l *Limiter) Connect(ip string) (wait time.Duration, admitted bool) {
	rates, admitted := l.current().rates, true
	for _, entity := range []state.QuotaEntity{{IP: named(ip)}, {IP: named("")}} {
		if rate := rates[entity][Connections]; rate > 0 {
			l.with(holder{Connections, state.QuotaEntity{IP: named(ip)}}, entity, rate, func(b *balance) {
				if admitted = b.tokens-1 >= b.floor(Connections); admitted {
					b.tokens--
				}
				wait = l.wait(Connections, b)
			})
			break
		}
	}
	return wait, admitted
}

// Throttled is clients who share a balance, and are being held back.
type Throttled struct {
	Kind Kind
	Who  state.QuotaEntity
	Rate float64
	// Wait is what remains of the last.
	Wait time.Duration
}

// Throttled lists those that wait now or did a moment ago, the longest wait first.
func (l *Limiter) Throttled() (all []Throttled) {
	l.mu.Lock()
	now := time.Now()
	for h, b := range l.balances {
		if b.throttled(now) {
			all = append(all, Throttled{h.kind, h.who, b.rate, max(b.waitsUntil.Sub(now), 0)})
		}
	}
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b Throttled) int {
		return cmp.Or(cmp.Compare(b.Wait, a.Wait), a.Who.Compare(b.Who), cmp.Compare(a.Kind, b.Kind))
	})
	return all
}
