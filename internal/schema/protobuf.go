package schema

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"github.com/jhump/protoreflect/v2/protoprint"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

const (
	// rootFile is the name under which a schema itself is compiled.
	rootFile = "default"
	// MaxDeclarations caps the messages, fields, values and the like in one file. Some of the work on them goes by their square.
	MaxDeclarations = 10_000
	// compileTimeout is many times what the largest schema takes.
	compileTimeout = 10 * time.Second
)

type protoSchema struct {
	source Source
	file   linker.File
	shapes protoShapes
}

func parseProtobuf(source Source) (*protoSchema, error) {
	compiler := protocompile.Compiler{MaxParallelism: 1, Resolver: protocompile.ResolverFunc(func(name string) (protocompile.SearchResult, error) {
		if name == rootFile {
			return protoFile(name, source.Text)
		}
		// The compiler itself rests on Google's own files, so those are never replaced.
		if at := slices.IndexFunc(source.Imports, func(i Import) bool { return i.Name == name }); at >= 0 && !strings.HasPrefix(name, "google/protobuf/") {
			return protoFile(name, source.Imports[at].Text)
		}
		return wellKnownFile(name)
	})}
	ctx, cancel := context.WithTimeout(context.Background(), compileTimeout)
	defer cancel()
	files, err := compiler.Compile(ctx, rootFile)
	if errors.Is(err, ErrTooLarge) {
		return nil, err
	} else if err != nil {
		return nil, errors.New(strings.NewReplacer(rootFile+": ", "", rootFile+":", "line ").Replace(err.Error()))
	}
	s := &protoSchema{source: source, file: files[0], shapes: protoShapes{}}
	for _, message := range messagesIn(s.file.Messages()) {
		s.shapes.of(message)
	}
	return s, nil
}

// protoFile takes the text of a .proto file, or its descriptor in base64, which is what most clients send.
func protoFile(name, text string) (protocompile.SearchResult, error) {
	descriptor := new(descriptorpb.FileDescriptorProto)
	raw, err := base64.StdEncoding.DecodeString(text)
	if err != nil || (proto.UnmarshalOptions{RecursionLimit: MaxNesting}).Unmarshal(raw, descriptor) != nil {
		_, declarations := measure(text)
		return protocompile.SearchResult{Source: strings.NewReader(text)}, checkDeclarations(declarations)
	}
	descriptor.Name, descriptor.SourceCodeInfo = &name, nil
	addJSONNames(descriptor.Extension, descriptor.MessageType)
	var declarations int
	_ = protorange.Range(descriptor.ProtoReflect(), func(path protopath.Values) error {
		if path.Index(-1).Step.Kind() == protopath.ListIndexStep {
			declarations++
		}
		return nil
	})
	return protocompile.SearchResult{Proto: descriptor}, checkDeclarations(declarations)
}

func checkDeclarations(count int) error {
	if count > MaxDeclarations {
		return fmt.Errorf("%w: it has over %d declarations; move some into references", ErrTooLarge, MaxDeclarations)
	}
	return nil
}

// addJSONNames fills in what generated code leaves out of its descriptors, and the compiler counts on.
func addJSONNames(fields []*descriptorpb.FieldDescriptorProto, messages []*descriptorpb.DescriptorProto) {
	for _, field := range fields {
		words := strings.Split(field.GetName(), "_")
		for i := 1; i < len(words); i++ {
			first := min(len(words[i]), 1)
			words[i] = strings.ToUpper(words[i][:first]) + words[i][first:]
		}
		field.JsonName = cmp.Or(field.JsonName, new(strings.Join(words, "")))
	}
	for _, message := range messages {
		addJSONNames(slices.Concat(message.Field, message.Extension), message.NestedType)
	}
}

// messagesIn lists messages, each before those nested in it.
func messagesIn(messages protoreflect.MessageDescriptors) (all []protoreflect.MessageDescriptor) {
	for i := range messages.Len() {
		all = append(append(all, messages.Get(i)), messagesIn(messages.Get(i).Messages())...)
	}
	return all
}

// canonical is the text of a .proto file without comments, so that a file and its descriptor have one id. Values name their
// message by its position, among which maps count. So a file is kept as it came if no printing of it keeps those.
func (s *protoSchema) canonical(normalize bool) (string, error) {
	same := func(a, b protoreflect.MessageDescriptor) bool {
		return a.IsMapEntry() && b.IsMapEntry() || a.FullName() == b.FullName()
	}
	for _, fieldsFirst := range []bool{true, false} {
		var text strings.Builder
		printer := protoprint.Printer{Compact: true, CustomSortFunction: printingOrder(normalize, fieldsFirst)}
		if err := printer.PrintProtoFile(s.file, &text); err != nil {
			return "", err
		}
		again, err := parseProtobuf(Source{Text: text.String(), Imports: s.source.Imports})
		if err != nil || slices.EqualFunc(messagesIn(s.file.Messages()), messagesIn(again.file.Messages()), same) {
			return text.String(), err
		}
	}
	return s.source.Text, nil
}

func printingOrder(normalize, fieldsFirst bool) func(a, b protoprint.Element) bool {
	rank := func(e protoprint.Element) protoprint.ElementKind {
		if e.Kind() == protoprint.KindField && !fieldsFirst {
			return protoprint.KindMethod + 1
		}
		return e.Kind()
	}
	return func(a, b protoprint.Element) bool {
		switch {
		case a.Kind() != b.Kind():
			return rank(a) < rank(b)
		case a.Kind() == protoprint.KindOption, normalize && a.Kind() == protoprint.KindImport:
			return a.Name() < b.Name()
		}
		return normalize && a.Kind() == protoprint.KindField && a.Number() < b.Number()
	}
}

// Serialized returns a Protobuf schema as a FileDescriptorProto in base64.
func (s *Schema) Serialized() (string, error) {
	parsed, ok := s.language.(*protoSchema)
	if !ok {
		return "", fmt.Errorf("a schema of type %s has no descriptor", s.Type)
	}
	raw, err := proto.MarshalOptions{Deterministic: true}.Marshal(protodesc.ToFileDescriptorProto(parsed.file))
	return base64.StdEncoding.EncodeToString(raw), err
}

func (s *protoSchema) toJSON(payload []byte) ([]byte, error) {
	descriptor, body, err := s.messageOf(payload)
	if err != nil {
		return nil, err
	}
	message, types := dynamicpb.NewMessage(descriptor), linker.ResolverFromFile(s.file)
	if err := (proto.UnmarshalOptions{Resolver: types}).Unmarshal(body, message); err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true, Resolver: types}.Marshal(message)
	if err != nil {
		return nil, err
	}
	return compactJSON(text) // its spacing varies on purpose
}

func (s *protoSchema) fromJSON(text []byte, name string) ([]byte, error) {
	all := messagesIn(s.file.Messages())
	at := slices.IndexFunc(all, func(m protoreflect.MessageDescriptor) bool {
		return name == "" || m.FullName() == protoreflect.FullName(name) || string(m.FullName()) == string(s.file.Package())+"."+name
	})
	if at < 0 {
		return nil, fmt.Errorf("the schema has no message %s", cmp.Or(name, "at all"))
	}
	message := dynamicpb.NewMessage(all[at])
	if err := (protojson.UnmarshalOptions{Resolver: linker.ResolverFromFile(s.file), RecursionLimit: MaxValueNesting}).Unmarshal(text, message); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(positionOf(all[at]), message)
}
