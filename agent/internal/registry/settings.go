package registry

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/metadata/state"
)

// The names under which settings are stored, and the modes.
const (
	levelSetting, normalizeSetting, modeSetting = "compatibility", "normalize", "mode"

	readWrite, readOnly, readOnlyOverride, importing = "READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT"
)

var modes = []string{readWrite, readOnly, readOnlyOverride, importing}

// Settings are a subject's, or with no subject the registry's. What is not set is empty.
type Settings struct{ Level, Normalize, Mode string }

func settingsOf(st *state.State, subject string) Settings {
	set := st.SubjectSettings[subject]
	return Settings{set[levelSetting], set[normalizeSetting], set[modeSetting]}
}

func inForce(st *state.State, subject string) Settings {
	own, global := settingsOf(st, subject), settingsOf(st, "")
	if global.Mode == readOnlyOverride {
		own.Mode = ""
	}
	return Settings{cmp.Or(own.Level, global.Level, string(schema.Backward)), cmp.Or(own.Normalize, global.Normalize), cmp.Or(own.Mode, global.Mode, readWrite)}
}

func (v subjectView) writable() error {
	if mode := v.settings.Mode; mode == readOnly || mode == readOnlyOverride {
		return Refuse(NotPermitted, "the mode is %s: set it to READWRITE first", mode)
	}
	return nil
}

// Settings returns what has been set, and what is in force.
func (s *Session) Settings(ctx context.Context, subject string) (own, effective Settings, err error) {
	if subject == "" {
		err = s.refresh(ctx)
	} else {
		err = s.begin(ctx, kmsg.ACLOperationDescribe, subject)
	}
	s.Journal.View(func(st *state.State) { own, effective = settingsOf(st, subject), inForce(st, subject) })
	return own, effective, err
}

func (s *Session) alter(ctx context.Context, subject string, set map[string]string, check func() error) (err error) {
	if subject != "" {
		err = s.begin(ctx, kmsg.ACLOperationAlterConfigs, subject)
	} else if err = s.refresh(ctx); err == nil {
		err = s.needCluster()
	}
	if err == nil {
		_, err = s.change(ctx, subject, func() (state.Command, error) { return &state.AlterSubject{Subject: subject, Set: set}, check() })
	}
	return err
}

// Configure sets the level and whether to normalize, each unless it is nil. An empty one is unset.
func (s *Session) Configure(ctx context.Context, subject string, level, normalize *string) error {
	set := map[string]string{}
	if level != nil {
		if set[levelSetting] = *level; *level != "" && !slices.Contains(schema.Levels, schema.Level(*level)) {
			return Refuse(InvalidLevel, "%.40q is not a compatibility level: use one of %s", *level, schema.Levels)
		}
	}
	if normalize != nil {
		set[normalizeSetting] = *normalize
	}
	return s.alter(ctx, subject, set, func() error { return s.view(subject).writable() })
}

// SetMode sets the mode, or unsets it if that is empty. Unless forced, only what is empty can begin to import.
func (s *Session) SetMode(ctx context.Context, subject, mode string, force bool) error {
	if mode != "" && !slices.Contains(modes, mode) {
		return Refuse(InvalidMode, "%.40q is not a mode: use one of %s", mode, strings.Join(modes, ", "))
	}
	return s.alter(ctx, subject, map[string]string{modeSetting: mode}, func() error {
		var inUse bool
		s.Journal.View(func(st *state.State) {
			inUse = inForce(st, subject).Mode != importing && (subject == "" && len(st.Subjects) > 0 || len(st.Subjects[subject]) > 0)
		})
		if mode == importing && inUse && !force {
			return Refuse(NotPermitted, "there are schemas already, whose ids may clash with those that are imported: add force=true to go on")
		}
		return nil
	})
}
