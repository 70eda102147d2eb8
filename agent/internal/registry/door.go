package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/metadata/state"
)

// doorTimeout bounds all that one request's batches for a topic wait and are checked for.
const doorTimeout = 20 * time.Second

var errUnchecked = errors.New("the batch could not be checked against its schemas")

// Door checks the values that one request has for one topic. Checking never waits, since it holds a decompressor.
// What it lacks is fetched afterwards, and the batch is then checked again.
type Door struct {
	registry *Registry
	subject  string
	content  bool
	deadline time.Time

	// schemas holds the ids that have been met among the subject's versions.
	versions state.SchemaVersions
	schemas  map[int32]*schema.Schema
	// fresh is set once a barrier has been taken. doubted is set if one would help, and lacking holds the ids that are not in memory.
	fresh, doubted, late bool
	lacking              map[int32]bool
}

// Door returns one for a topic. Without content it checks only ids.
func (r *Registry) Door(topic string, content bool) *Door {
	d := &Door{registry: r, subject: topic + "-value", content: content, deadline: time.Now().Add(doorTimeout), schemas: map[int32]*schema.Schema{}, lacking: map[int32]bool{}}
	d.look()
	return d
}

func (d *Door) look() {
	d.registry.Journal.View(func(s *state.State) { d.versions = s.Subjects[d.subject] })
}

func (d *Door) sumOf(id int32) (sum state.SchemaSum) {
	d.registry.Journal.View(func(s *state.State) { sum = s.Schemas[id].Sum })
	return sum
}

// Check says what is wrong with a value. It may only be called within Admit.
func (d *Door) Check(value []byte) error {
	id, payload, ok := schema.Split(value)
	if !ok {
		return fmt.Errorf("has a value without a schema's id: serialize it with one of the subject %s", d.subject)
	}
	parsed, met := d.schemas[id]
	if !met {
		if !slices.ContainsFunc(d.versions, func(v state.SchemaVersion) bool { return v.ID == id && !v.Deleted }) {
			d.doubted = !d.fresh
			return fmt.Errorf("has a value of schema %d, which is not a version of the subject %s", id, d.subject)
		}
		parsed, _ = d.registry.cache.get(cacheKey{d.sumOf(id), true}).(*schema.Schema)
		if d.schemas[id] = parsed; d.content && parsed == nil {
			d.lacking[id] = true
		}
	}
	if !d.content {
		return nil
	}
	if d.late = time.Until(d.deadline) < 0; d.late || parsed == nil {
		return errUnchecked // which keeps the batch as it came
	}
	if err := parsed.Check(payload); err != nil {
		return fmt.Errorf("has a value that does not fit schema %d: %.200s", id, err)
	}
	return nil
}

// Admit calls check, which calls Check for a batch's values, until its verdict stands. After an error the batch may be sent again.
func (d *Door) Admit(ctx context.Context, check func()) error {
	for check(); d.doubted || d.late || len(d.lacking) > 0; check() {
		if err := d.fetch(ctx); err != nil {
			return fmt.Errorf("%w: %w", errUnchecked, err)
		}
	}
	return nil
}

func (d *Door) fetch(ctx context.Context) (err error) {
	if d.late {
		return fmt.Errorf("it takes longer than %s: send smaller batches", doorTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, d.deadline)
	defer cancel()
	if d.doubted {
		if err := d.registry.barrier(ctx); err != nil {
			return err
		}
		d.fresh, d.doubted = true, false
		d.look()
	}
	for id := range d.lacking {
		if d.schemas[id], err = d.registry.parsed(ctx, d.sumOf(id)); err != nil {
			return err
		}
		delete(d.lacking, id)
	}
	return nil
}
