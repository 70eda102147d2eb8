package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// rootURL is what a schema without an $id resolves its references against.
	rootURL = "schema:///root"
	// MaxJSONObjects caps the subschemas of a JSON Schema with its references. Compiling takes time by their square.
	MaxJSONObjects = 10_000
	// maxIndirection caps the subschemas that lead from one to the next without going into the value. Each takes stack at every level of it.
	maxIndirection = 32
)

type jsonSchema struct {
	source Source
	plan   *jsonPlan
	// validators holds *validator. Each counts its steps, so it serves one caller at a time.
	validators sync.Pool
}

type validator struct {
	root  *jsonschema.Schema
	steps int
	// deadline is zero, unless schemas are being compared.
	deadline time.Time
}

func parseJSONSchema(source Source) (*jsonSchema, error) {
	v, err := compileJSONSchema(source)
	if err != nil {
		return nil, err
	}
	s := &jsonSchema{source: source, plan: planOf(v)}
	s.validators.Put(v)
	return s, nil
}

// validator returns one that the caller puts back.
func (s *jsonSchema) validator() *validator {
	v, ok := s.validators.Get().(*validator)
	if !ok {
		v, _ = compileJSONSchema(s.source) // as it has before
	}
	return v
}

func compileJSONSchema(source Source) (*validator, error) {
	root, err := decodeJSON([]byte(source.Text))
	if err != nil {
		return nil, err
	}
	imports, objects := jsonImports{}, countSubschemas(root)
	for _, i := range source.Imports {
		if imports[i.Name], err = decodeJSON([]byte(i.Text)); err != nil {
			return nil, fmt.Errorf("reference %s: %w", i.Name, err)
		}
		objects += countSubschemas(imports[i.Name])
	}
	if objects > MaxJSONObjects {
		return nil, fmt.Errorf("%w: with its references it has over %d objects and booleans", ErrTooLarge, MaxJSONObjects)
	}
	compiler, patterns := jsonschema.NewCompiler(), jsonPatterns{compiled: map[string]jsonschema.Regexp{}}
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(imports)
	compiler.AssertFormat() // only so that tables learn of dates; prepare takes the assertions out
	compiler.UseRegexpEngine(patterns.compile)
	v := &validator{}
	if err = compiler.AddResource(rootURL, root); err == nil {
		v.root, err = compiler.Compile(rootURL)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, firstCause(invalid.Err)
	} else if err != nil {
		return nil, err
	}
	return v, v.prepare()
}

func countSubschemas(value any) (count int) {
	switch value := value.(type) {
	case bool:
		return 1
	case map[string]any:
		return 1 + countSubschemas(slices.Collect(maps.Values(value)))
	case []any:
		for _, item := range value {
			count += countSubschemas(item)
		}
	}
	return count
}

// jsonImports is all that a $ref can reach, by the names of the references.
type jsonImports map[string]any

// Load is given a URL that has been resolved against an $id, so a reference's name may be only the end of it.
func (imports jsonImports) Load(url string) (any, error) {
	var best string
	for _, name := range slices.Sorted(maps.Keys(imports)) {
		if document, _ := imports[name].(map[string]any); name == url || document["$id"] == url {
			return imports[name], nil
		}
		if strings.HasSuffix(url, "/"+strings.TrimLeft(name, "./")) && len(name) > len(best) {
			best = name
		}
	}
	if best == "" {
		return nil, errors.New("it is not among the references, and nothing is fetched: register it, and refer to it by that name")
	}
	return imports[best], nil
}

// prepare has every subschema count its steps, in place of checking "format", which is only an annotation.
// It refuses a schema that refers to itself without going into the value.
func (v *validator) prepare() error {
	const entered = -1
	heights, waiting := map[*jsonschema.Schema]int{}, []*jsonschema.Schema{v.root}
	var visit func(*jsonschema.Schema) error
	visit = func(s *jsonschema.Schema) error {
		if s == nil || heights[s] > 0 {
			return nil
		} else if heights[s] == entered {
			return fmt.Errorf("%s refers to itself without end", where(s))
		} else if s.DynamicRef != nil || s.RecursiveRef != nil { // what they lead to cannot be known here
			return fmt.Errorf("%s: $dynamicRef and $recursiveRef are not supported: use $ref", where(s))
		}
		heights[s], s.Format = entered, v.counter(s)
		if s.Ref != nil && s.DraftVersion < 2019 { // then nothing beside it counts
			s.Const, s.Contains, s.PropertyNames, s.If, s.Then, s.Else = nil, nil, nil, nil, nil, nil
		}
		height := 1
		for _, same := range inPlace(s) {
			if err := visit(same); err != nil {
				return err
			}
			height = max(height, 1+heights[same])
		}
		if height > maxIndirection {
			return fmt.Errorf("%s leads through more than %d references and combinations", where(s), maxIndirection)
		}
		heights[s], waiting = height, append(waiting, inside(s)...)
		return nil
	}
	for i := 0; i < len(waiting); i++ {
		if err := visit(waiting[i]); err != nil {
			return err
		}
	}
	return nil
}

// counter charges more for a subschema that has the library go through a long list.
func (v *validator) counter(s *jsonschema.Schema) *jsonschema.Format {
	const namesPerStep, valuesPerStep = 64, 8
	names := len(s.Required) + len(s.Dependencies) + len(s.DependentRequired) + len(s.DependentSchemas)
	for i := 0; s.Enum != nil && i < len(s.Enum.Values); i++ {
		if _, isText := s.Enum.Values[i].(string); isText {
			names++
		} else {
			names += namesPerStep / valuesPerStep
		}
	}
	return &jsonschema.Format{Name: cmp.Or(s.Format, new(jsonschema.Format)).Name, Validate: func(value any) error {
		object, _ := value.(map[string]any)
		v.spend(1 + names/namesPerStep + len(object)*len(s.PatternProperties)/valuesPerStep)
		return nil
	}}
}

func (v *validator) spend(steps int) {
	if v.steps -= steps; v.steps < 0 || !v.deadline.IsZero() && time.Until(v.deadline) < 0 {
		panic(errTooCostly)
	}
}

func (v *validator) validate(s *jsonschema.Schema, value any) (err error) {
	defer giveUp(&err)
	return s.Validate(value)
}

// firstCause picks one line from the tree of a failed validation.
func firstCause(err error) error {
	cause, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	for len(cause.Causes) > 0 {
		cause = cause.Causes[0]
	}
	return errors.New(cause.Error())
}

func (s *jsonSchema) canonical(normalize bool) (string, error) {
	if normalize {
		tree, err := decodeJSON([]byte(s.source.Text))
		if text := encodeJSON(tree); len(text) <= MaxTextBytes { // escapes may lengthen it
			return string(text), err
		}
	}
	text, err := compactJSON([]byte(s.source.Text))
	return string(text), err
}

func (s *jsonSchema) check(payload []byte) error {
	if !utf8.Valid(payload) {
		return errNotUTF8
	}
	if s.plan.passes(payload) {
		return nil
	}
	return s.checkInFull(payload)
}

func (s *jsonSchema) checkInFull(payload []byte) error {
	value, err := decodeJSON(payload)
	if err != nil {
		return err
	}
	v := s.validator()
	defer s.validators.Put(v)
	v.steps, v.deadline = baseSteps+stepsPerByte*len(payload), time.Time{}
	return firstCause(v.validate(v.root, value))
}

func (s *jsonSchema) toJSON(payload []byte) ([]byte, error) { return compactJSON(payload) }

func (s *jsonSchema) fromJSON(text []byte, _ string) ([]byte, error) {
	if err := s.check(text); err != nil {
		return nil, err
	}
	return compactJSON(text)
}
