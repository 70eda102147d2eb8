package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/test/rig"
)

func newTrail(handler slog.Handler) *Trail {
	return New(Config{Logger: slog.New(handler), Metrics: prometheus.NewRegistry(), Now: time.Now, ToTopic: true})
}

func entries(t *testing.T, records [][]byte) (all []entry) {
	for _, record := range records {
		var e entry
		rig.Must(t, json.Unmarshal(record, &e))
		all = append(all, e)
	}
	return all
}

func TestFloodsAreCountedAndChangesNever(t *testing.T) {
	const flood = 30_000
	for name, test := range map[string]struct {
		event       func(i int) Event
		mostRecords int
	}{
		"one denial":  {func(int) Event { return Event{User: "ada", Name: "t"} }, 2},
		"many topics": {func(i int) Event { return Event{User: "ada", Name: fmt.Sprint(i)} }, maxEventsOfOne + 1},
		"many hosts":  {func(i int) Event { return Event{Host: fmt.Sprint(i)} }, maxEvents + maxCallers + 1},
	} {
		trail := newTrail(slog.DiscardHandler)
		for i := range flood {
			e := test.event(i)
			e.Outcome = Denied
			trail.Record(e)
		}
		for range 3 {
			trail.Record(Event{User: "ada", Outcome: Done})
		}
		ended, end := context.WithCancel(t.Context())
		end()
		trail.Run(ended)
		events := map[Outcome]int{}
		for _, e := range entries(t, trail.outbox.records) {
			events[e.Outcome] += max(e.Count, 1)
		}
		if records := len(trail.outbox.records) - 3; events[Denied] != flood || events[Done] != 3 || records > test.mostRecords {
			t.Errorf("%s: %d records stand for %v", name, records, events)
		}
	}
}

func TestAClientsTextStaysTextEvenInAQuietLog(t *testing.T) {
	var log strings.Builder
	trail := newTrail(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	trail.Record(Event{User: "ada\n\x1b[2J\u202e outcome=done", Name: "\xff" + strings.Repeat("é", 40_000), Outcome: Denied})
	if line := log.String(); strings.Count(line, "\n") != 1 || strings.ContainsAny(line, "\x1b\u202e") || len(line) > 2*maxTextBytes || !strings.HasSuffix(line, " outcome=denied\n") {
		t.Errorf("the log has %q", line)
	}
	rig.Same(t, "ada\n\x1b[2J\u202e outcome=done", entries(t, trail.outbox.records)[0].User)
}

func TestRecordsReachTheTopicInOrderAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trail, back := newTrail(slog.DiscardHandler), time.Now().Add(time.Hour)
		var stored [][]byte
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan struct{})
		go func() {
			defer close(done)
			trail.Forward(ctx, func(_ context.Context, records [][]byte) error {
				if time.Now().Before(back) {
					return errors.New("no bucket")
				}
				stored = append(stored, records...)
				return nil
			})
		}()
		const tooMany = maxOutboxBytes/maxDetailBytes + 1
		for i := range tooMany {
			trail.Record(Event{Name: fmt.Sprint(i), Detail: strings.Repeat("x", maxDetailBytes), Outcome: Done})
		}
		time.Sleep(2 * time.Hour)
		trail.Record(Event{Name: "last", Outcome: Done})
		stop()
		<-done
		all := entries(t, stored)
		rig.Same(t, true, len(all) > tooMany/2 && len(all) < tooMany && all[len(all)-1].Name == "last" && trail.outbox.bytes == 0)
		for i, e := range all[:len(all)-1] {
			rig.Same(t, fmt.Sprint(i), e.Name)
		}
	})
}
