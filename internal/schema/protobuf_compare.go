package schema

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// interchangeable holds the kinds that the language guide lets stand in for each other.
var interchangeable = [][]protoreflect.Kind{
	{protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Int64Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind},
	{protoreflect.Sint32Kind, protoreflect.Sint64Kind},
	{protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind},
	{protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind},
}

type protoComparison struct {
	effort
	seen    map[[2]protoreflect.MessageDescriptor]bool
	reasons []string
}

// reads pairs the messages at the top of the files by name, since a value may be any of them, and all others by their fields' numbers.
func (s *protoSchema) reads(writer language) []string {
	c := protoComparison{seen: map[[2]protoreflect.MessageDescriptor]bool{}}
	return c.within(func() []string { return c.files(s, writer.(*protoSchema)) })
}

func (c *protoComparison) files(reader, writer *protoSchema) []string {
	for _, written := range messagesIn(writer.file.Messages()) {
		read, found := reader.file.FindDescriptorByName(written.FullName()).(protoreflect.MessageDescriptor)
		if _, nested := written.Parent().(protoreflect.MessageDescriptor); !found && !nested {
			c.object(written, "the reader lacks this message")
		} else if found && !written.IsMapEntry() {
			c.messages(read, written)
		}
	}
	return c.reasons
}

func (c *protoComparison) object(to protoreflect.Descriptor, format string, args ...any) {
	c.reasons = append(c.reasons, string(to.FullName())+": "+fmt.Sprintf(format, args...))
}

func (c *protoComparison) messages(reader, writer protoreflect.MessageDescriptor) {
	pair := [2]protoreflect.MessageDescriptor{reader, writer}
	if c.seen[pair] || len(c.reasons) >= maxReasons {
		return
	}
	c.seen[pair] = true
	defer c.descend(reader.Fields().Len() + writer.Fields().Len())()
	firstInOneof := map[protoreflect.OneofDescriptor]protoreflect.FieldDescriptor{}
	for _, read := range fieldsOf(reader) {
		written := writer.Fields().ByNumber(read.Number())
		if read.Cardinality() == protoreflect.Required && (written == nil || written.Cardinality() != protoreflect.Required) {
			c.object(read, "the reader requires field %d, and the writer may leave it out", read.Number())
		}
		if written == nil {
			continue
		}
		c.fields(read, written)
		if oneof := oneofOf(read); oneof != nil {
			if other := firstInOneof[oneof]; other == nil {
				firstInOneof[oneof] = written
			} else if oneofOf(written) == nil || oneofOf(written) != oneofOf(other) {
				c.object(oneof, "fields %d and %d may both be written, and this oneof keeps only one", other.Number(), written.Number())
			}
		}
	}
	for _, written := range fieldsOf(writer) {
		if oneofOf(written) != nil && reader.Fields().ByNumber(written.Number()) == nil {
			c.object(written, "the reader lacks field %d, and would take its oneof to be unset", written.Number())
		}
	}
}

// oneofOf leaves out the oneof that "optional" makes.
func oneofOf(field protoreflect.FieldDescriptor) protoreflect.OneofDescriptor {
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		return oneof
	}
	return nil
}

func (c *protoComparison) fields(read, written protoreflect.FieldDescriptor) {
	from, to := written.Kind(), read.Kind()
	fits := from == to || from == protoreflect.StringKind && to == protoreflect.BytesKind ||
		slices.ContainsFunc(interchangeable, func(kinds []protoreflect.Kind) bool {
			return slices.Contains(kinds, from) && slices.Contains(kinds, to)
		})
	switch {
	case !fits:
		c.object(read, "field %d is written as %s, and read as %s", read.Number(), from, to)
	case written.IsList() && !read.IsList(), written.IsMap() && read.Cardinality() != protoreflect.Repeated:
		c.object(read, "field %d is written as repeated, and the reader would not keep all of it", read.Number())
	case read.Message() != nil:
		c.messages(read.Message(), written.Message())
	case to == protoreflect.EnumKind && read.Cardinality() == protoreflect.Required && !hasAllValues(read.Enum(), written.Enum()):
		c.object(read, "the reader requires field %d, and its enum lacks values that may be written", read.Number())
	}
}

func hasAllValues(reader, writer protoreflect.EnumDescriptor) bool {
	for i := 0; writer != nil && i < writer.Values().Len(); i++ {
		if reader.Values().ByNumber(writer.Values().Get(i).Number()) == nil {
			return false
		}
	}
	return writer != nil
}
