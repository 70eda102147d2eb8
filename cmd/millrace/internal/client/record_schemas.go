package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/internal/schema"
)

// maxKnownSchemas bounds what `consume --decode` remembers, since any binary key may look like an id.
const maxKnownSchemas = 1000

// decoder turns keys and values that carry a schema's id into JSON. The nil decoder leaves all as they are.
type decoder struct {
	call
	registry registry
	known    map[int32]knownSchema
	noted    bool
}

// knownSchema is a schema, or why the registry will not give it.
type knownSchema struct {
	*schema.Schema
	refused error
}

// decodedRecord is a record as `consume --decode --format json` prints it.
type decodedRecord struct {
	printedRecord
	Key     any   `json:"key,omitempty"`
	KeyID   int32 `json:"key_schema_id,omitempty"`
	Value   any   `json:"value,omitempty"`
	ValueID int32 `json:"value_schema_id,omitempty"`
}

// apply replaces a record's key and value, and returns the ids of those that it replaced.
func (d *decoder) apply(r *rawRecord) (keyID, valueID int32, err error) {
	if d == nil {
		return 0, 0, nil
	}
	keyID, _, err = d.decode(&r.Key)
	if err != nil {
		return 0, 0, err
	}
	valueID, why, err := d.decode(&r.Value)
	if why != nil && !d.noted {
		d.noted = true
		d.note("The value at offset %d of partition %d is printed as it is, and so are any more that do not decode: %v.", r.Offset, r.Partition, why)
	}
	return keyID, valueID, err
}

// decode fails only if the registry cannot be asked.
func (d *decoder) decode(data *[]byte) (id int32, why, err error) {
	id, payload, ok := schema.Split(*data)
	if *data == nil {
		return 0, nil, nil
	} else if !ok {
		return 0, errors.New("it has no schema's id"), nil
	}
	known, err := d.schema(id)
	if err != nil || known.refused != nil {
		return 0, known.refused, err
	}
	text, why := known.ToJSON(payload)
	if why != nil {
		return 0, fmt.Errorf("under schema %d, %w", id, why), nil
	}
	*data = text
	return id, nil, nil
}

func (d *decoder) schema(id int32) (known knownSchema, err error) {
	if known, ok := d.known[id]; ok {
		return known, nil
	}
	found, err := d.registry.SchemaByID(d.ctx, int(id))
	if err == nil {
		known.Schema, err = d.registry.parse(d.ctx, found)
	}
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.ErrorCode != 0 && (answer.StatusCode == http.StatusNotFound || answer.StatusCode == http.StatusForbidden) {
		known.refused = err
	} else if err != nil {
		return known, fmt.Errorf("schema %d: %w", id, explain(err))
	}
	if len(d.known) >= maxKnownSchemas {
		clear(d.known)
	}
	d.known[id] = known
	return known, nil
}

func printDecoded(r rawRecord, keyID, valueID int32) any {
	printed := printRecord(r)
	if keyID == 0 && valueID == 0 {
		return printed
	}
	field := func(id int32, data []byte, text **string) any {
		if id != 0 {
			return json.RawMessage(data)
		} else if text == nil {
			return nil
		}
		return text
	}
	return decodedRecord{printed, field(keyID, r.Key, printed.Key), keyID, field(valueID, r.Value, printed.Value), valueID}
}

// encoder turns JSON into a key or a value under a subject's latest version. Without a subject it does nothing.
type encoder struct {
	subject, message string
	id               int32
	schema           *schema.Schema
}

// encoders are those of `produce`.
type encoders struct{ key, value encoder }

func (e *encoders) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&e.value.subject, "schema", "", "take values as JSON, and encode them with the latest schema of `SUBJECT`")
	cmd.Flags().StringVar(&e.key.subject, "key-schema", "", "the same for keys, with that of `SUBJECT`")
	cmd.Flags().StringVar(&e.value.message, "message", "", "the `NAME` of the values' message in a Protobuf schema (default: the first)")
}

func (e *encoder) load(ctx context.Context, t *target) error {
	if e.subject == "" {
		return nil
	}
	r, err := t.registry()
	if err != nil {
		return err
	}
	found, err := r.SchemaByVersion(ctx, e.subject, latestVersion)
	if e.id = int32(found.ID); err == nil {
		e.schema, err = r.parse(ctx, found.Schema)
	}
	return explain(err)
}

func (e *encoder) encode(what string, data *[]byte) error {
	if e.schema == nil || *data == nil {
		return nil
	}
	payload, err := e.schema.FromJSON(*data, e.message)
	if err != nil {
		return fmt.Errorf("the %s does not fit %s: %w", what, e.subject, err)
	}
	*data = schema.Join(e.id, payload)
	return nil
}

// given picks a field of a JSON record for the encoder, to which a string is JSON too.
func (e *encoder) given(flag string, raw json.RawMessage, schemaID int32, data *[]byte) error {
	switch {
	case e.schema == nil && schemaID != 0:
		return fmt.Errorf("it was decoded under schema %d: encode it again with %s", schemaID, flag)
	case e.schema != nil && raw == nil && *data != nil:
		return fmt.Errorf("%s takes JSON, and not base64", flag)
	case e.schema != nil && !isNull(raw):
		*data = raw
	}
	return nil
}

func (e *encoders) apply(message *rawMessage) error {
	return cmp.Or(e.key.encode("key", &message.Key), e.value.encode("value", &message.Value))
}
