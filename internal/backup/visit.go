package backup

import (
	"context"
	"errors"

	"github.com/millrace/millrace/metadata"
)

// Visitor is a journal whose session is no agent's, and holds no slot.
type Visitor struct{ *metadata.Journal }

// Holds reports false.
func (Visitor) Holds(int) bool { return false }

func (v Visitor) admission(nameplate Nameplate) *Admission {
	return &Admission{Journal: v, Door: metadata.Door{Journal: v.Journal}, Nameplate: nameplate, Hurrier: NewHurrier(v.Journal, nameplate.Bucket)}
}

// Visit calls work with a session, if an agent would be let in, or would be kept out only by objects that the bucket lacks.
func Visit(ctx context.Context, etcd *metadata.Etcd, nameplate Nameplate, work func(Visitor) error) error {
	journal, err := metadata.Open(ctx, etcd, metadata.Config{})
	if err != nil {
		return err
	}
	defer journal.Close()
	a := Visitor{journal}.admission(nameplate)
	if err := a.Enter(ctx); err != nil && !errors.Is(err, ErrBucketBehind) {
		return err
	}
	defer a.Door.Leave(ctx)
	return work(Visitor{journal})
}
