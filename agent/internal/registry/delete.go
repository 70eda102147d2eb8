package registry

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Delete marks one version as deleted, or with zero all of a subject's, and returns their numbers. A permanent delete
// removes what has been so marked.
func (s *Session) Delete(ctx context.Context, subject string, number int32, permanent bool) (numbers []int32, err error) {
	if err := s.begin(ctx, kmsg.ACLOperationDelete, subject); err != nil {
		return nil, err
	}
	if number == Latest { // settled once, or a second try would take another
		v, err := s.view(subject).find(Latest, All)
		if err != nil {
			return nil, err
		}
		number = v.Number
	}
	_, err = s.change(ctx, subject, func() (state.Command, error) {
		view := s.view(subject)
		command := &state.DeleteSchemas{SubjectVersion: state.SubjectVersion{Subject: subject, Version: number}, Basis: view.basis, Permanent: permanent}
		numbers = nil
		for _, v := range view.versions {
			if command.Takes(v.SchemaVersion) {
				numbers = append(numbers, v.Number)
			}
		}
		return command, view.deletable(number, permanent)
	})
	return numbers, err
}

func (v subjectView) deletable(number int32, permanent bool) error {
	if _, err := v.list(All); err != nil {
		return err
	}
	_, noneLive := v.list(Live)
	switch version, err := v.find(number, All); {
	case number == 0 && permanent && noneLive == nil:
		return Refuse(SubjectNotSoftDeleted, "subject '%s' must be deleted before it is deleted permanently", v.name)
	case number == 0 && !permanent && noneLive != nil:
		return Refuse(SubjectSoftDeleted, "subject '%s' has been deleted already: permanent=true removes it", v.name)
	case number == 0:
	case err != nil:
		return err
	case permanent && !version.Deleted:
		return Refuse(VersionNotSoftDeleted, "version %d of subject '%s' must be deleted before it is deleted permanently", number, v.name)
	case !permanent && version.Deleted:
		return Refuse(VersionSoftDeleted, "version %d of subject '%s' has been deleted already: permanent=true removes it", number, v.name)
	}
	return v.writable()
}
