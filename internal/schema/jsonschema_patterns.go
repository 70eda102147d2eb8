package schema

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// maxPatternSize caps the instructions that a schema's patterns compile to, which a count of repeats multiplies.
	maxPatternSize = 200_000
	// backtrackTimeout bounds one match of a pattern that needs backtracking.
	backtrackTimeout = 250 * time.Millisecond
)

// jsonPatterns holds those of one schema.
type jsonPatterns struct {
	compiled map[string]jsonschema.Regexp
	size     int
}

// compile prefers Go's engine, whose time is linear. JSON Schema's own dialect also looks ahead and behind.
func (p *jsonPatterns) compile(pattern string) (compiled jsonschema.Regexp, err error) {
	if compiled = p.compiled[pattern]; compiled != nil {
		return compiled, nil
	}
	parsed, beyondGo := syntax.Parse(pattern, syntax.Perl)
	if p.size += len(pattern); beyondGo == nil && p.size <= maxPatternSize {
		program, _ := syntax.Compile(parsed.Simplify())
		p.size += len(program.Inst)
	}
	switch {
	case p.size > maxPatternSize:
		return nil, errors.New("the schema's patterns are too large: give lengths with maxLength, and not as repeats")
	case beyondGo == nil:
		compiled, err = regexp.Compile(pattern)
	default:
		compiled, err = compileBacktracking(pattern)
	}
	if err == nil {
		p.compiled[pattern] = compiled
	}
	return compiled, err
}

func compileBacktracking(pattern string) (jsonschema.Regexp, error) {
	compiled, err := regexp2.Compile(pattern, regexp2.ECMAScript)
	if err != nil {
		return nil, err
	}
	compiled.MatchTimeout = backtrackTimeout
	return backtracking{compiled}, nil
}

type backtracking struct{ *regexp2.Regexp }

func (b backtracking) MatchString(text string) bool {
	matches, err := b.Regexp.MatchString(text)
	if err != nil {
		panic(errTooCostly)
	}
	return matches
}
