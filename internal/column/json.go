package column

import (
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/parquet-go/jsonlite"
)

// ParseJSON reads any JSON. The value shares the text's memory, which must not change while it is used.
func ParseJSON(text []byte, a *Arena) (Value, error) {
	if !json.Valid(text) || !utf8.Valid(text) {
		return Null, errors.New("it is not JSON")
	}
	p := jsonParser{jsonlite.Tokenize(unsafe.String(unsafe.SliceData(text), len(text))), a}
	return p.value(p.next(), 0)
}

type jsonParser struct {
	tokens *jsonlite.Tokenizer
	arena  *Arena
}

// next passes over punctuation, which is known to be right.
func (p jsonParser) next() string {
	token, _ := p.tokens.Next()
	if token == "," || token == ":" {
		token, _ = p.tokens.Next()
	}
	return token
}

func (p jsonParser) value(token string, depth int) (Value, error) {
	switch token[0] {
	case '{':
		return p.nested(Struct, "}", depth)
	case '[':
		return p.nested(List, "]", depth)
	case 'n':
		return Null, nil
	case 't', 'f':
		return OfBool(token == "true"), nil
	case '"':
		text, err := unquote(token)
		return Value{Kind: String, Bytes: unsafe.Slice(unsafe.StringData(text), len(text))}, err
	}
	return number(token)
}

func (p jsonParser) nested(kind Kind, end string, depth int) (Value, error) {
	if depth == MaxDepth {
		return Null, ErrTooDeep
	}
	mark := p.arena.Mark()
	for token := p.next(); token != end; token = p.next() {
		var name string
		var err error
		if kind == Struct {
			if name, err = unquote(token); err != nil {
				return Null, err
			}
			token = p.next()
		}
		item, err := p.value(token, depth+1)
		if err == nil {
			err = p.arena.Push(item.Named(name))
		}
		if err != nil {
			return Null, err
		}
	}
	return p.arena.Pop(kind, mark), nil
}

func unquote(token string) (text string, err error) {
	if strings.IndexByte(token, '\\') < 0 {
		return token[1 : len(token)-1], nil
	}
	err = json.Unmarshal([]byte(token), &text)
	return text, err
}

func number(token string) (Value, error) {
	if strings.ContainsAny(token, ".eE") {
		if f, err := strconv.ParseFloat(token, 64); err == nil {
			return OfFloat(Double, f), nil
		}
	} else if n, err := strconv.ParseInt(token, 10, 64); err == nil {
		return Value{Kind: Long, Int: n}, nil
	} else if len(strings.TrimPrefix(token, "-")) <= MaxPrecision {
		digits, _ := new(big.Int).SetString(token, 10)
		return OfDigits(digits, MaxPrecision, 0), nil
	}
	return Null, errors.New("a number is too large")
}
