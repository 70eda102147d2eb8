package registryapi

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/internal/schema"
)

const (
	// defaultContext and anyContext may stand before a subject. There is no other.
	defaultContext, anyContext = ":.:", ":*:"
	// maxListedBytes bounds the text in one answer of GET /schemas, which reads listedAtOnce objects ahead.
	maxListedBytes, listedAtOnce = 16 << 20, 16
)

var routes = map[string]func(*call) (any, error){
	"GET /contexts":                  func(*call) (any, error) { return []string{"."}, nil },
	"GET /schemas/types":             func(*call) (any, error) { return schema.TypeNames, nil },
	"GET /schemas":                   listSchemas,
	"GET /schemas/ids/{id}":          described(byID),
	"GET /schemas/ids/{id}/schema":   textOnly(byID),
	"GET /schemas/ids/{id}/subjects": subjectsOfID,
	"GET /schemas/ids/{id}/versions": versionsOfID,

	"GET /subjects":                                           listSubjects,
	"POST /subjects/{subject}":                                described(lookUp),
	"DELETE /subjects/{subject}":                              deleteVersions,
	"GET /subjects/{subject}/versions":                        listVersions,
	"POST /subjects/{subject}/versions":                       register,
	"GET /subjects/{subject}/versions/{version}":              described(byVersion),
	"DELETE /subjects/{subject}/versions/{version}":           deleteVersions,
	"GET /subjects/{subject}/versions/{version}/schema":       textOnly(byVersion),
	"GET /subjects/{subject}/versions/{version}/referencedby": referrers,

	"POST /compatibility/subjects/{subject}/versions":           checkCompatibility,
	"POST /compatibility/subjects/{subject}/versions/{version}": checkCompatibility,

	"GET /config": getConfig, "PUT /config": putConfig, "DELETE /config": deleteConfig,
	"GET /config/{subject}": getConfig, "PUT /config/{subject}": putConfig, "DELETE /config/{subject}": deleteConfig,
	"GET /mode": getMode, "PUT /mode": putMode, "DELETE /mode": deleteMode,
	"GET /mode/{subject}": getMode, "PUT /mode/{subject}": putMode, "DELETE /mode/{subject}": deleteMode,
}

// entity is a schema as the API sends and takes it.
type entity struct {
	Subject    string               `json:"subject,omitempty"`
	Version    int32                `json:"version,omitempty"`
	ID         int32                `json:"id,omitempty"`
	Type       string               `json:"schemaType,omitempty"`
	References []registry.Reference `json:"references,omitempty"`
	Text       string               `json:"schema"`
	Deleted    bool                 `json:"deleted,omitempty"`
}

func (c *call) entity(v registry.Version) (entity, error) {
	d, err := c.Document(c.ctx, v)
	if err != nil {
		return entity{}, err
	}
	e := entity{v.Subject, v.Number, v.ID, d.Type, d.References, d.Text, v.Deleted}
	if v.Type == schema.Avro {
		e.Type = "" // the oldest clients know no other, and refuse the field
	}
	if v.Subject == "" {
		e.ID = 0
	}
	if v.Type == schema.Protobuf && c.text("format") == "serialized" {
		var parsed *schema.Schema
		if parsed, err = c.Schema(c.ctx, v); err == nil {
			e.Text, err = parsed.Serialized()
		}
	}
	return e, err
}

func described(find func(*call) (registry.Version, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		v, err := find(c)
		if err != nil {
			return nil, err
		}
		return c.entity(v)
	}
}

func textOnly(find func(*call) (registry.Version, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		e, err := described(find)(c)
		if err != nil {
			return nil, err
		}
		return plain(e.(entity).Text), nil
	}
}

func byID(c *call) (registry.Version, error) {
	id, err := strconv.ParseInt(c.request.PathValue("id"), 10, 32)
	if err != nil {
		return registry.Version{}, registry.Refuse(registry.SchemaNotFound, "schema %.40q not found: an id is a number", c.request.PathValue("id"))
	}
	return c.ByID(c.ctx, int32(id))
}

func byVersion(c *call) (registry.Version, error) {
	number, err := c.version()
	if err != nil {
		return registry.Version{}, err
	}
	return c.Version(c.ctx, c.subject, number, c.shown())
}

func (c *call) usesOfID(newest bool) ([]registry.Version, error) {
	v, err := byID(c)
	if err != nil {
		return nil, err
	}
	return c.Search(c.ctx, registry.Filter{ID: v.ID, Shown: c.shown(), Newest: newest})
}

func subjectName(v registry.Version) string { return v.Subject }

func subjectsOfID(c *call) (any, error) {
	versions, err := c.usesOfID(true)
	return listed(c, versions, subjectName), err
}

func versionsOfID(c *call) (any, error) {
	versions, err := c.usesOfID(false)
	return listed(c, versions, func(v registry.Version) any { return map[string]any{"subject": v.Subject, "version": v.Number} }), err
}

func (c *call) prefix() string {
	return strings.TrimPrefix(strings.TrimPrefix(c.text("subjectPrefix"), anyContext), defaultContext)
}

func listSubjects(c *call) (any, error) {
	versions, err := c.Search(c.ctx, registry.Filter{Prefix: c.prefix(), Shown: c.shown(), Newest: true})
	if err != nil || c.shown() != registry.Deleted {
		return listed(c, versions, subjectName), err
	}
	live, err := c.Search(c.ctx, registry.Filter{Prefix: c.prefix(), Shown: registry.Live, Newest: true})
	return listed(c, slices.DeleteFunc(versions, func(v registry.Version) bool {
		_, found := slices.BinarySearchFunc(live, v.Subject, func(l registry.Version, name string) int { return strings.Compare(l.Subject, name) })
		return found
	}), subjectName), err
}

func listSchemas(c *call) (any, error) {
	versions, err := c.Search(c.ctx, registry.Filter{Prefix: c.prefix(), Shown: c.shown(), Newest: c.flag("latestOnly")})
	if err != nil {
		return nil, err
	}
	entities, size := []entity{}, 0
	for some := range slices.Chunk(paged(c, versions), listedAtOnce) {
		if err := c.Preload(c.ctx, some); err != nil {
			return nil, err
		}
		for _, v := range some {
			e, err := c.entity(v)
			if err != nil {
				return nil, err
			}
			if size += len(e.Text) + len(e.Subject); size > maxListedBytes {
				return nil, registry.Refuse(http.StatusBadRequest, "the answer would pass %d MiB: ask for it in parts, with offset and limit=%d", maxListedBytes>>20, len(entities))
			}
			entities = append(entities, e)
		}
	}
	return entities, nil
}

func listVersions(c *call) (any, error) {
	versions, err := c.Versions(c.ctx, c.subject, c.shown())
	return listed(c, versions, func(v registry.Version) int32 { return v.Number }), err
}

func referrers(c *call) (any, error) {
	number, err := c.version()
	if err != nil {
		return nil, err
	}
	ids, err := c.Referrers(c.ctx, c.subject, number)
	return append([]int32{}, paged(c, ids)...), err
}

// refuseUnsupported looks for fields that would change what clients do, and would be lost here.
func refuseUnsupported(fields map[string]any) error {
	for name, value := range fields {
		if !isBlank(value) {
			return registry.Refuse(registry.NotPermitted, "this registry does not support %.100q: leave it out", name)
		}
	}
	return nil
}

func isBlank(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, inner := range value {
			if !isBlank(inner) {
				return false
			}
		}
		return true
	case []any:
		return len(value) == 0
	}
	return value == nil || value == "" || value == false
}

func (c *call) submission() (registry.Submission, error) {
	var body struct {
		entity
		Metadata, RuleSet any
	}
	err := c.read(&body)
	if err == nil {
		err = refuseUnsupported(map[string]any{"metadata": body.Metadata, "ruleSet": body.RuleSet})
	}
	for i, reference := range body.References {
		body.References[i].Subject = strings.TrimPrefix(reference.Subject, defaultContext)
	}
	return registry.Submission{
		Type: body.Type, Text: body.Text, References: body.References, Normalize: c.flag("normalize"), ID: max(body.ID, 0), Version: max(body.Version, 0),
	}, err
}

func lookUp(c *call) (registry.Version, error) {
	given, err := c.submission()
	if err != nil {
		return registry.Version{}, err
	}
	return c.LookUp(c.ctx, c.subject, given, c.shown())
}

func register(c *call) (any, error) {
	given, err := c.submission()
	if err != nil {
		return nil, err
	}
	v, err := c.Register(c.ctx, c.subject, given)
	return map[string]int32{"id": v.ID}, err
}

func checkCompatibility(c *call) (any, error) {
	number, err := c.version()
	if err != nil {
		return nil, err
	}
	given, err := c.submission()
	if err != nil {
		return nil, err
	}
	reasons, err := c.Check(c.ctx, c.subject, number, given)
	answer := map[string]any{"is_compatible": len(reasons) == 0}
	if c.flag("verbose") {
		answer["messages"] = append([]string{}, reasons...)
	}
	return answer, err
}

func deleteVersions(c *call) (any, error) {
	number, err := c.version()
	if err != nil {
		return nil, err
	}
	numbers, err := c.Delete(c.ctx, c.subject, number, c.flag("permanent"))
	if number == 0 || err != nil {
		return numbers, err
	}
	return numbers[0], nil
}
