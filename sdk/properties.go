package sdk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxConfigFileBytes bounds a .properties file or a store of keys or certificates; a full bundle of authorities is about 200 KiB.
const maxConfigFileBytes = 4 << 20

// propertySpace is what Java's Properties counts as white space.
const propertySpace = " \t\f"

// PropertiesFile takes settings from a Java .properties file, in UTF-8, Latin-1,
// or UTF-16 with a byte order mark.
func PropertiesFile(path string) Option {
	return func(c *config) error {
		data, err := readConfigFile(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return c.setAll(path, data)
	}
}

// PropertiesText is PropertiesFile for a file's text, as a platform may hand it over in the environment.
func PropertiesText(text string) Option {
	return func(c *config) error { return c.setAll("the properties", []byte(text)) }
}

func (c *config) setAll(source string, data []byte) error {
	properties, err := parseProperties(data)
	if err != nil {
		return fmt.Errorf("%s %w", source, err)
	}
	last := map[string]int{}
	for _, p := range properties {
		last[p.name] = p.line
	}
	for _, p := range properties {
		if p.line != last[p.name] {
			continue
		}
		if err := c.set(p.name, p.value); err != nil {
			return fmt.Errorf("%s line %d: %w", source, p.line, err)
		}
	}
	return nil
}

// readConfigFile leaves the path out of its errors, since a key may have been pasted in its place.
func readConfigFile(path string) (data []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(file, maxConfigFileBytes+1))
		_ = file.Close() // only read
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return nil, pathErr.Err
	}
	if len(data) > maxConfigFileBytes {
		return nil, fmt.Errorf("the file is larger than %d bytes", maxConfigFileBytes)
	}
	return data, err
}

type property struct {
	name, value string
	line        int
}

func decodeText(data []byte) (string, error) {
	var unmarked transform.Transformer = transform.Nop
	if !utf8.Valid(data) {
		unmarked = charmap.ISO8859_1.NewDecoder()
	}
	content, _, err := transform.String(unicode.BOMOverride(unmarked), string(data))
	return content, err
}

func parseProperties(data []byte) ([]property, error) {
	content, err := decodeText(data)
	if err != nil {
		return nil, fmt.Errorf("is not text: %w", err)
	}
	if strings.ContainsRune(content, 0) {
		return nil, errors.New("holds NUL bytes: save it as UTF-8")
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content), "\n")

	var properties []property
	for i := 0; i < len(lines); i++ {
		first, line := i+1, strings.TrimLeft(lines[i], propertySpace)
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		var joined strings.Builder
		for (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 {
			joined.WriteString(line[:len(line)-1])
			line = ""
			if i++; i < len(lines) {
				line = strings.TrimLeft(lines[i], propertySpace)
			}
		}
		name, value := splitProperty(joined.String() + line)
		name, nameOK := unescapeProperty(name)
		value, valueOK := unescapeProperty(value)
		if !nameOK || !valueOK {
			return nil, fmt.Errorf(`line %d: \u needs four hex digits; write a backslash as \\`, first)
		}
		properties = append(properties, property{name, value, first})
	}
	return properties, nil
}

func splitProperty(line string) (name, value string) {
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if strings.IndexByte("=:"+propertySpace, line[i]) >= 0 {
			value = strings.TrimLeft(line[i:], propertySpace)
			if value != "" && (value[0] == '=' || value[0] == ':') {
				value = strings.TrimLeft(value[1:], propertySpace)
			}
			return line[:i], value
		}
	}
	return line, ""
}

var propertyEscapes = map[rune]rune{'t': '\t', 'n': '\n', 'r': '\r', 'f': '\f'}

func unescapeProperty(escaped string) (string, bool) {
	var units []uint16 // \u escapes are UTF-16, and come in pairs beyond the first plane
	for runes := []rune(escaped); len(runes) > 0; runes = runes[1:] {
		r := runes[0]
		if r == '\\' && len(runes) > 1 {
			runes = runes[1:]
			r = runes[0]
			if r == 'u' {
				unit, err := strconv.ParseUint(string(runes[1:min(5, len(runes))]), 16, 16)
				if err != nil || len(runes) < 5 {
					return "", false
				}
				units, runes = append(units, uint16(unit)), runes[4:]
				continue
			}
			if control, ok := propertyEscapes[r]; ok {
				r = control
			}
		}
		units = utf16.AppendRune(units, r)
	}
	return string(utf16.Decode(units)), true
}
