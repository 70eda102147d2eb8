package schema

import (
	"fmt"
	"strings"
)

// Level says which earlier versions a new one must go with, and in which direction.
type Level string

// Backward is the default level.
const Backward Level = "BACKWARD"

// Levels lists them all.
var Levels = []Level{"NONE", Backward, "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}

// maxReasons caps those given for one pair of versions, in one direction.
const maxReasons = 10

// Reach returns how many of a subject's newest versions the level looks at.
func (l Level) Reach(versions int) int {
	switch {
	case l == "NONE":
		return 0
	case strings.HasSuffix(string(l), "_TRANSITIVE"):
		return versions
	}
	return min(versions, 1)
}

// Objections says why a schema may not follow an older one, which has this version number.
func (l Level) Objections(newer, older *Schema, version int32) (reasons []string) {
	direction, _, _ := strings.Cut(string(l), "_")
	if direction != "NONE" && newer.Type != older.Type {
		return []string{fmt.Sprintf("version %d is %s, and the new schema is %s", version, older.Type, newer.Type)}
	}
	add := func(format string, reader, writer *Schema) {
		found := reader.reads(writer.language)
		for _, reason := range found[:min(len(found), maxReasons)] {
			reasons = append(reasons, fmt.Sprintf(format, version, reason))
		}
	}
	if direction == "BACKWARD" || direction == "FULL" {
		add("the new schema cannot read what version %d wrote: %.500s", newer, older)
	}
	if direction == "FORWARD" || direction == "FULL" {
		add("version %d cannot read what the new schema writes: %.500s", older, newer)
	}
	return reasons
}
