package console

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/internal/schema"
)

type versionRow struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
	ID      int32  `json:"id"`
	Type    string `json:"type"`
	Deleted bool   `json:"deleted"`
}

func rowOfVersion(v registry.Version) versionRow {
	return versionRow{v.Subject, v.Number, v.ID, v.Type.String(), v.Deleted}
}

func (c *Console) subjects(call *call) (any, error) {
	search := call.text("search")
	latest, err := c.Schemas.As(call.caller, call.Pattern).Search(call.Context(), registry.Filter{Shown: registry.Live, Newest: true})
	return pageOf(call, slices.DeleteFunc(latest, func(v registry.Version) bool { return !matches(v.Subject, search) }), rowOfVersion), err
}

type shownVersion struct {
	versionRow
	Text       string               `json:"text"`
	References []registry.Reference `json:"references"`
}

type subjectPage struct {
	Level    string           `json:"level"`
	Mode     string           `json:"mode"`
	Versions page[versionRow] `json:"versions"`
	Shown    *shownVersion    `json:"shown"`
	// Against is the version that Shown is compared with: the one before, unless the call names another.
	Against *shownVersion `json:"against"`
}

// subject finds one by its name, or by an id that it has.
func (c *Console) subject(call *call) (any, error) {
	ctx, session, name := call.Context(), c.Schemas.As(call.caller, call.Pattern), call.text("name")
	number, _ := call.number("version")
	if id, ok := call.number("id"); ok && name == "" {
		uses, err := session.Search(ctx, registry.Filter{ID: int32(id), Shown: registry.All, Newest: true})
		if err != nil {
			return nil, err
		} else if len(uses) > 0 {
			name, number = uses[0].Subject, int64(uses[0].Number)
		}
	}
	versions, err := session.Versions(ctx, name, registry.All)
	if _, refused := errors.AsType[*registry.Error](err); refused {
		return nil, refuse(http.StatusNotFound, "there is no such subject, or you may not see it")
	} else if err != nil {
		return nil, err
	}
	slices.Reverse(versions)
	at := slices.IndexFunc(versions, func(v registry.Version) bool { return int64(v.Number) == number || number == 0 && !v.Deleted })
	if at < 0 && number != 0 {
		return nil, refuse(http.StatusNotFound, "the subject has no version %d", number)
	}
	at = max(at, 0)
	other := at + 1
	if against, ok := call.number("against"); ok {
		other = slices.IndexFunc(versions, func(v registry.Version) bool { return int64(v.Number) == against })
	}
	_, settings, err := session.Settings(ctx, name)
	show := func(at int) *shownVersion {
		if at < 0 || at >= len(versions) {
			return nil
		}
		d, failed := session.Document(ctx, versions[at])
		if err = cmp.Or(err, failed); failed != nil {
			return nil
		}
		return &shownVersion{rowOfVersion(versions[at]), schema.LaidOut(d.Text), d.References}
	}
	p := subjectPage{settings.Level, settings.Mode, pageOf(call, versions, rowOfVersion), show(at), show(other)}
	return p, err
}
