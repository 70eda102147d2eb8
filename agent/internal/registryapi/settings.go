package registryapi

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/millrace/millrace/agent/internal/registry"
)

// settings returns those that were set, or those in force if the call is about the registry or asks for them.
func (c *call) settings(inherit bool) (registry.Settings, error) {
	own, effective, err := c.Settings(c.ctx, c.subject)
	if inherit || c.subject == "" {
		return effective, err
	}
	return own, err
}

func configOf(levelField string, s registry.Settings) map[string]any {
	config := map[string]any{}
	if s.Level != "" {
		config[levelField] = s.Level
	}
	if s.Normalize != "" {
		config["normalize"] = s.Normalize == "true"
	}
	return config
}

func (c *call) config(inherit bool) (any, error) {
	s, err := c.settings(inherit)
	if err == nil && s.Level+s.Normalize == "" {
		err = registry.Refuse(registry.LevelNotSet, "subject '%s' has no compatibility level of its own", c.subject)
	}
	return configOf("compatibilityLevel", s), err
}

func getConfig(c *call) (any, error) { return c.config(c.flag("defaultToGlobal")) }

func putConfig(c *call) (any, error) {
	var fields map[string]any
	if err := c.read(&fields); err != nil {
		return nil, err
	}
	var set registry.Settings
	var level, normalize *string
	if given := cmp.Or(textOf(fields["compatibility"]), textOf(fields["compatibilityLevel"])); given != "" {
		set.Level, level = strings.ToUpper(given), &set.Level
	}
	if given, ok := fields["normalize"].(bool); ok {
		set.Normalize, normalize = fmt.Sprint(given), &set.Normalize
	}
	for _, known := range []string{"compatibility", "compatibilityLevel", "normalize"} {
		delete(fields, known)
	}
	if err := refuseUnsupported(fields); err != nil {
		return nil, err
	} else if level == nil && normalize == nil {
		return nil, registry.Refuse(registry.InvalidLevel, `send a level as "compatibility", or true or false as "normalize"`)
	}
	return configOf("compatibility", set), c.Configure(c.ctx, c.subject, level, normalize)
}

func textOf(field any) string {
	if field == nil {
		return ""
	}
	return fmt.Sprint(field)
}

func deleteConfig(c *call) (any, error) {
	before, err := c.config(false)
	if err != nil {
		return nil, notSetIsNotFound(err)
	}
	return before, c.Configure(c.ctx, c.subject, new(""), new(""))
}

// notSetIsNotFound gives the code that clients expect when they delete a setting that is not there.
func notSetIsNotFound(err error) error {
	if refusal, ok := err.(*registry.Error); ok && (refusal.Code == registry.LevelNotSet || refusal.Code == registry.ModeNotSet) {
		refusal.Code = registry.SubjectNotFound
	}
	return err
}

type modeBody struct {
	Mode string `json:"mode"`
}

func (c *call) mode(inherit bool) (any, error) {
	s, err := c.settings(inherit)
	if err == nil && s.Mode == "" {
		err = registry.Refuse(registry.ModeNotSet, "subject '%s' has no mode of its own", c.subject)
	}
	return modeBody{s.Mode}, err
}

func getMode(c *call) (any, error) { return c.mode(c.flag("defaultToGlobal")) }

func putMode(c *call) (any, error) {
	var body modeBody
	if err := c.read(&body); err != nil {
		return nil, err
	} else if body.Mode == "" {
		return nil, registry.Refuse(registry.InvalidMode, `send a mode as "mode"`)
	}
	body.Mode = strings.ToUpper(body.Mode)
	return body, c.SetMode(c.ctx, c.subject, body.Mode, c.flag("force"))
}

func deleteMode(c *call) (any, error) {
	before, err := c.mode(false)
	if err != nil {
		return nil, notSetIsNotFound(err)
	}
	return before, c.SetMode(c.ctx, c.subject, "", false)
}
