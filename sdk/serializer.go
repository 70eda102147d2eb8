package sdk

import (
	"encoding/json"

	"google.golang.org/protobuf/proto"
)

// Serializer turns keys or values into bytes and back. It must be safe for many
// goroutines. Nil bytes are Kafka's null, which Deserialize is never given.
type Serializer[T any] interface {
	Serialize(topic string, value T) ([]byte, error)
	Deserialize(topic string, data []byte) (T, error)
}

// Bytes passes bytes through without copying them: leave a slice unchanged
// until its send has finished.
func Bytes() Serializer[[]byte] { return bytesSerializer{} }

// String writes a string's bytes as they are.
func String() Serializer[string] { return stringSerializer{} }

// JSON uses encoding/json.
func JSON[T any]() Serializer[T] { return jsonSerializer[T]{} }

// Protobuf uses the plain wire format of a generated message, with no schema
// registry's prefix: Protobuf[*pb.Order]().
func Protobuf[T proto.Message]() Serializer[T] { return protobufSerializer[T]{} }

type bytesSerializer struct{}

func (bytesSerializer) Serialize(_ string, value []byte) ([]byte, error)  { return value, nil }
func (bytesSerializer) Deserialize(_ string, data []byte) ([]byte, error) { return data, nil }

type stringSerializer struct{}

func (stringSerializer) Serialize(_, value string) ([]byte, error)         { return []byte(value), nil }
func (stringSerializer) Deserialize(_ string, data []byte) (string, error) { return string(data), nil }

type jsonSerializer[T any] struct{}

func (jsonSerializer[T]) Serialize(_ string, value T) ([]byte, error) { return json.Marshal(value) }

func (jsonSerializer[T]) Deserialize(_ string, data []byte) (T, error) {
	var value T
	err := json.Unmarshal(data, &value)
	return value, err
}

type protobufSerializer[T proto.Message] struct{}

func (protobufSerializer[T]) Serialize(_ string, value T) ([]byte, error) {
	// Equal keys must give equal bytes, or they would go to different partitions.
	return proto.MarshalOptions{Deterministic: true}.Marshal(value)
}

func (protobufSerializer[T]) Deserialize(_ string, data []byte) (T, error) {
	var none T
	value := none.ProtoReflect().Type().New().Interface().(T)
	return value, proto.Unmarshal(data, value)
}
