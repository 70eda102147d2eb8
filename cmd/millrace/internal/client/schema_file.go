package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/schema"
)

// schemaFile is the flags that say what a file is.
type schemaFile struct {
	kind       string
	references []string
	normalize  bool
}

func (f *schemaFile) addFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			return errors.New("name the schema's file, or - for standard input")
		}
		return named("subject", 2)(cmd, args)
	}
	addChoice(cmd, &f.kind, "type", "the schema's language; auto goes by the file's name and contents", "auto", "avro", "protobuf", "json")
	cmd.Flags().StringArrayVar(&f.references, "reference", nil, "a schema that it builds on, as `NAME=SUBJECT[:VERSION]`; repeat for more")
	cmd.Flags().BoolVar(&f.normalize, "normalize", false, "ignore the order of whatever has no meaning")
	return withJSON(cmd)
}

var referenceShape = regexp.MustCompile(`^(.+?)=(.+?)(?::(\d{1,9}))?$`)

// read also gives the call the parameters that the flags stand for.
func (f *schemaFile) read(c *call) (s sr.Schema, err error) {
	for _, text := range f.references {
		parts := referenceShape.FindStringSubmatch(text)
		if parts == nil {
			return s, cli.Usagef("--reference wants NAME=SUBJECT, or NAME=SUBJECT:VERSION")
		}
		version, err := strconv.Atoi(parts[3])
		if err != nil {
			version = latestVersion
		}
		s.References = append(s.References, sr.SchemaReference{Name: parts[1], Subject: parts[2], Version: version})
	}
	text, err := readSchemaFile(*c, c.args[1])
	if err != nil {
		return s, err
	}
	params := []sr.Param{sr.Verbose}
	if f.normalize {
		params = append(params, sr.Normalize)
	}
	c.ctx, s.Schema, s.Type = sr.WithParams(c.ctx, params...), string(text), typeOfFile(f.kind, c.args[1], text)
	return s, nil
}

func readSchemaFile(c call, path string) ([]byte, error) {
	input := c.in
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // only read
		input = file
	}
	text, err := interruptibly(c.ctx, func() ([]byte, error) {
		return io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), schema.MaxTextBytes+1))
	})
	switch {
	case err != nil:
		return nil, err
	case len(text) > schema.MaxTextBytes:
		return nil, fmt.Errorf("%s is larger than the %d bytes that a schema may have", path, schema.MaxTextBytes)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s is not UTF-8: convert it", path)
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n")), nil
}

// typeOfFile looks inside unless the name settles it, since Avro and JSON Schema are both kept in .json files.
func typeOfFile(kind, path string, text []byte) sr.SchemaType {
	byName := map[string]sr.SchemaType{"avro": sr.TypeAvro, ".avsc": sr.TypeAvro, "protobuf": sr.TypeProtobuf, ".proto": sr.TypeProtobuf, "json": sr.TypeJSON}
	for _, name := range []string{kind, strings.ToLower(filepath.Ext(path))} {
		if named, ok := byName[name]; ok {
			return named
		}
	}
	var top map[string]any
	_ = json.Unmarshal(text, &top)
	switch text = bytes.TrimSpace(text); {
	case len(text) > 0 && !strings.EqualFold(filepath.Ext(path), ".json") && !bytes.ContainsAny(text[:1], `{["`):
		return sr.TypeProtobuf
	case top != nil && (top["$schema"] != nil || top["type"] == nil || top["type"] == "object"):
		return sr.TypeJSON
	}
	return sr.TypeAvro
}
