package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A payload begins with its message's position in the file: a count, and that many indexes into ever more deeply
// nested messages, all as zigzag varints. A count of zero stands for the first message.

var errNoMessage = errors.New("it does not begin with the position of one of the schema's messages")

func (s *protoSchema) messageOf(payload []byte) (message protoreflect.MessageDescriptor, body []byte, err error) {
	count, size := binary.Varint(payload)
	messages := s.file.Messages()
	if size <= 0 || count < 0 || messages.Len() == 0 {
		return nil, nil, errNoMessage
	}
	for message, body = messages.Get(0), payload[size:]; count > 0; count-- {
		index, size := binary.Varint(body)
		if size <= 0 || index < 0 || index >= int64(messages.Len()) {
			return nil, nil, errNoMessage
		}
		message, body = messages.Get(int(index)), body[size:]
		messages = message.Messages()
	}
	return message, body, nil
}

func positionOf(message protoreflect.MessageDescriptor) []byte {
	var indexes []int
	for d := protoreflect.Descriptor(message); d.Parent() != nil; d = d.Parent() {
		indexes = append(indexes, d.Index())
	}
	if slices.Equal(indexes, []int{0}) {
		return []byte{0}
	}
	position := binary.AppendVarint(nil, int64(len(indexes)))
	for _, index := range slices.Backward(indexes) {
		position = binary.AppendVarint(position, int64(index))
	}
	return position
}

// protoShape is what a message's encoding depends on.
type protoShape struct {
	fields   map[protowire.Number]*protoField
	required []*protoField
}

type protoField struct {
	name           string
	wire           protowire.Type
	packable, text bool
	message        *protoShape
}

type protoShapes map[protoreflect.MessageDescriptor]*protoShape

func (shapes protoShapes) of(message protoreflect.MessageDescriptor) *protoShape {
	if shapes[message] != nil {
		return shapes[message]
	}
	shape := &protoShape{fields: map[protowire.Number]*protoField{}}
	shapes[message] = shape
	for _, d := range fieldsOf(message) {
		field := &protoField{name: string(d.Name()), wire: wireType(d.Kind()), text: d.Kind() == protoreflect.StringKind}
		field.packable = d.IsList() && field.wire != protowire.BytesType && field.wire != protowire.StartGroupType
		if d.Message() != nil {
			field.message = shapes.of(d.Message())
		}
		if shape.fields[d.Number()] = field; d.Cardinality() == protoreflect.Required {
			shape.required = append(shape.required, field)
		}
	}
	return shape
}

func fieldsOf(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	fields := make([]protoreflect.FieldDescriptor, message.Fields().Len())
	for i := range fields {
		fields[i] = message.Fields().Get(i)
	}
	return fields
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	}
	return protowire.VarintType
}

func (s *protoSchema) check(payload []byte) error {
	message, body, err := s.messageOf(payload)
	if err != nil {
		return err
	}
	return s.shapes[message].check(body, 0)
}

var errMalformed = errors.New("it is cut short, or is not Protobuf")

// check lets fields pass that the message does not have, as every decoder does.
func (shape *protoShape) check(body []byte, depth int) error {
	if depth > MaxValueNesting {
		return errTooDeep
	}
	missing := slices.Clone(shape.required)
	for len(body) > 0 {
		number, wire, size := protowire.ConsumeTag(body)
		if size < 0 || number > protowire.MaxValidNumber {
			return errMalformed
		}
		body = body[size:]
		if size = protowire.ConsumeFieldValue(number, wire, body); size < 0 {
			return errMalformed
		}
		if field := shape.fields[number]; field != nil {
			if err := field.check(number, wire, body[:size], depth); err != nil {
				return within(field.name, err)
			}
			missing = slices.DeleteFunc(missing, func(f *protoField) bool { return f == field })
		}
		body = body[size:]
	}
	if len(missing) > 0 {
		return within(missing[0].name, errors.New("it is required, and missing"))
	}
	return nil
}

func (f *protoField) check(number protowire.Number, wire protowire.Type, value []byte, depth int) error {
	switch wire {
	case protowire.BytesType:
		value, _ = protowire.ConsumeBytes(value)
	case protowire.StartGroupType:
		value, _ = protowire.ConsumeGroup(number, value)
	}
	switch {
	case wire == protowire.BytesType && f.packable:
		for len(value) > 0 {
			size := protowire.ConsumeFieldValue(number, f.wire, value)
			if size < 0 {
				return errMalformed
			}
			value = value[size:]
		}
	case wire != f.wire:
		return fmt.Errorf("it has wire type %d, where its type takes %d", wire, f.wire)
	case f.message != nil:
		return f.message.check(value, depth+1)
	case f.text && !utf8.Valid(value):
		return errNotUTF8
	}
	return nil
}
