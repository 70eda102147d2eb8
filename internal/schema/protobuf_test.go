package schema

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millrace/millrace/test/rig"
)

// drawnField is a field of a file with the messages A and B. The label "oneof" puts it in its message's, and "" leaves it out.
type drawnField struct{ label, kind string }

func (d dice) label() string {
	return pick(d, "", "optional", "optional", "repeated", "required", "oneof", "oneof", "map")
}

func (d dice) kind() string {
	return pick(d, "int32", "int64", "uint32", "uint64", "bool", "E", "sint32", "sint64", "fixed32", "sfixed32", "fixed64", "float", "double", "string", "bytes", "A", "B")
}

func protoText(syntax string, messages [2][4]drawnField) string {
	text := fmt.Sprintf("syntax = %q; enum E { Z = 0; O = 1; }", syntax)
	for m, fields := range messages {
		var plain, oneof string
		for i, f := range fields {
			declared := fmt.Sprintf("%s f%d = %[2]d;", f.kind, i+1)
			switch {
			case f.label == "":
			case f.label == "oneof":
				oneof += declared
			case f.label == "map":
				plain += "map<int32, " + strings.Replace(declared, " ", "> ", 1)
			case f.label == "required" && (syntax == "proto3" || f.kind == "A" || f.kind == "B"):
				plain += "optional " + declared
			default:
				plain += f.label + " " + declared
			}
		}
		if oneof != "" {
			plain += "oneof o {" + oneof + "}"
		}
		text += fmt.Sprintf("\nmessage %c { %s }", 'A'+m, plain)
	}
	return text
}

func (d dice) fill(m protoreflect.Message, depth int) protoreflect.Message {
	value := func(f protoreflect.FieldDescriptor) protoreflect.Value {
		if f.Message() != nil {
			return protoreflect.ValueOf(d.fill(dynamicpb.NewMessage(f.Message()), depth-1))
		}
		return protoreflect.ValueOf(map[string]any{
			"int32": int32(-7), "sint32": int32(-7), "sfixed32": int32(-7), "int64": int64(1<<40 + 7), "sint64": int64(1<<40 + 7), "uint32": uint32(7), "fixed32": uint32(7),
			"uint64": uint64(7), "fixed64": uint64(7), "bool": true, "enum": protoreflect.EnumNumber(1), "float": float32(1.5), "double": 1.5, "string": "é", "bytes": []byte{0xff},
		}[f.Kind().String()])
	}
	for _, f := range fieldsOf(m.Descriptor()) {
		switch {
		case f.Cardinality() != protoreflect.Required && (d.IntN(4) == 0 || depth <= 0):
		case f.IsMap():
			m.Mutable(f).Map().Set(protoreflect.ValueOf(int32(1)).MapKey(), value(f.MapValue()))
		case f.IsList():
			m.Mutable(f).List().Append(value(f))
			m.Mutable(f).List().Append(value(f))
		default:
			m.Set(f, value(f))
		}
	}
	return m
}

// lost names a field that both schemas have, and that did not come through whole.
func lost(written, read protoreflect.Message) (name protoreflect.FullName) {
	count := func(f protoreflect.FieldDescriptor, v protoreflect.Value) int {
		if f.IsList() {
			return v.List().Len()
		}
		return 1
	}
	written.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch g := read.Descriptor().Fields().ByNumber(f.Number()); {
		case g == nil || g.IsMap() && read.Has(g):
		case !read.Has(g) || count(f, v) != count(g, read.Get(g)):
			name = f.FullName()
		case f.Message() != nil && f.Cardinality() != protoreflect.Repeated && g.Cardinality() != protoreflect.Repeated:
			name = lost(v.Message(), read.Get(g).Message())
		}
		return name == ""
	})
	return name
}

func TestProtobufThatWasWrittenReadsAfterABackwardChange(t *testing.T) {
	var passed, refused int
	for seed := range uint64(2000) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		var messages [2][4]drawnField
		for i := range 8 {
			messages[i/4][i%4] = drawnField{d.label(), d.kind()}
		}
		before := protoText(pick(d, "proto2", "proto3"), messages)
		for range 1 + d.IntN(2) {
			f := &messages[d.IntN(2)][d.IntN(4)]
			*f = pick(d, drawnField{f.label, d.kind()}, drawnField{d.label(), f.kind})
		}
		after := protoText(pick(d, before[10:16], before[10:16], "proto2", "proto3"), messages)
		older, newer := parse(t, Protobuf, before), parse(t, Protobuf, after)
		if len(Backward.Objections(newer, older, 1)) > 0 {
			refused++
			continue
		}
		passed++
		for i := range 10 {
			descriptor := older.language.(*protoSchema).file.Messages().Get(i % 2)
			written := d.fill(dynamicpb.NewMessage(descriptor), 3)
			body, err := proto.Marshal(written.Interface())
			rig.Must(t, err)
			payload, read := append(positionOf(descriptor), body...), dynamicpb.NewMessage(newer.language.(*protoSchema).file.Messages().Get(i%2))
			rig.Must(t, older.Check(payload))
			if err := proto.Unmarshal(body, read); err != nil || newer.Check(payload) != nil || lost(written, read) != "" {
				t.Fatalf("seed %d: %v under\n%s\nis %v (%v, %v) under\n%s", seed, written, before, read, err, newer.Check(payload), after)
			}
		}
	}
	if t.Logf("%d changes passed and %d did not", passed, refused); min(passed, refused) < 500 {
		t.Error("the test has gone soft")
	}
}

// generated returns a descriptor as generated code has it, without default JSON names.
func generated(t *testing.T, file protoreflect.FileDescriptor) (text string, imports []Import) {
	descriptor := protodesc.ToFileDescriptorProto(file)
	for waiting := descriptor.MessageType; len(waiting) > 0; waiting = slices.Concat(waiting[1:], waiting[0].NestedType) {
		for _, field := range waiting[0].Field {
			field.JsonName = nil
		}
	}
	for i := range file.Imports().Len() {
		text, more := generated(t, file.Imports().Get(i).FileDescriptor)
		imports = append(append(imports, more...), Import{file.Imports().Get(i).Path(), text})
	}
	raw, err := proto.Marshal(descriptor)
	rig.Must(t, err)
	return base64.StdEncoding.EncodeToString(raw), imports
}

// Google's files have maps, oneofs, options, extensions and more.
func TestDescriptorsOfGeneratedCodeBecomeText(t *testing.T) {
	var files []protoreflect.FileDescriptor
	for file := range protoregistry.GlobalFiles.RangeFiles {
		if strings.HasPrefix(file.Path(), "google/") {
			files = append(files, file)
		}
	}
	for _, file := range files {
		descriptor, imports := generated(t, file)
		given := parse(t, Protobuf, descriptor, imports...)
		text := canonical(t, given, false)
		stored := parse(t, Protobuf, text, imports...)
		rig.Same(t, false, strings.Contains(text, "[json_name"))
		rig.Same(t, text, canonical(t, stored, false))
		rig.Same(t, nil, Level("FULL").Objections(stored, given, 1))
	}
}
