package schema

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"unicode/utf8"
)

// passes reports whether text, which is UTF-8, is surely valid.
func (p *jsonPlan) passes(text []byte) bool {
	w := jsonWalk{text: text, steps: stepsPerByte * len(text)}
	return w.value(p, anyType, 0) && w.next() == 0 && w.at == len(text)
}

type jsonWalk struct {
	text      []byte
	at, steps int
}

// next skips white space and returns the byte after it, or zero at the end.
func (w *jsonWalk) next() byte {
	for ; w.at < len(w.text); w.at++ {
		if c := w.text[w.at]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (w *jsonWalk) eat(c byte) bool {
	if w.next() != c {
		return false
	}
	w.at++
	return true
}

func (w *jsonWalk) word(word string) bool {
	found := bytes.HasPrefix(w.text[w.at:], []byte(word))
	if found {
		w.at += len(word)
	}
	return found
}

func (w *jsonWalk) value(p *jsonPlan, types typeSet, depth int) bool {
	if w.steps--; w.steps < 0 || depth > MaxValueNesting {
		return false
	}
	types &= p.types
	start := w.at
	if p.parts != nil {
		return every(p.parts, func(part *jsonPlan) bool {
			w.steps, w.at = w.steps-(w.at-start), start
			return w.value(part, types, depth)
		})
	}
	if p.branches != nil {
		for _, branch := range p.branches {
			if w.value(branch, types, depth) {
				return true
			}
			w.steps, w.at = w.steps-(w.at-start), start
		}
		return false
	}
	switch w.next() {
	case '"':
		return types&stringType != 0 && w.stringValue(p)
	case '{':
		return types&objectType != 0 && w.object(p, depth+1)
	case '[':
		return types&arrayType != 0 && w.array(p, depth+1)
	case 't', 'f':
		return types&booleanType != 0 && (w.word("true") || w.word("false"))
	case 'n':
		return types&nullType != 0 && w.word("null")
	}
	return w.number(p, types)
}

func (w *jsonWalk) object(p *jsonPlan, depth int) bool {
	w.at++
	var found uint64
	for more := w.next() != '}'; more; more = w.eat(',') {
		name, escaped, ok := w.quoted()
		if !ok || escaped && len(p.properties) > 0 || !w.eat(':') {
			return false
		}
		property, named := p.properties[string(name)]
		if !named {
			property.jsonPlan = p.other
		}
		if found |= property.bit; !w.value(property.jsonPlan, anyType, depth) {
			return false
		}
	}
	return found == p.required && w.eat('}')
}

func (w *jsonWalk) array(p *jsonPlan, depth int) bool {
	w.at++
	count := 0
	for more := w.next() != ']'; more; more = w.eat(',') {
		if count++; !w.value(p.items, anyType, depth) {
			return false
		}
	}
	return count >= p.minItems && count <= p.maxItems && w.eat(']')
}

// special marks the bytes that a string cannot hold as they are.
var special = func() (is [256]bool) {
	for c := range is {
		is[c] = c < ' ' || c == '"' || c == '\\'
	}
	return is
}()

// quoted returns a string as it is written.
func (w *jsonWalk) quoted() (content []byte, escaped, ok bool) {
	if !w.eat('"') {
		return nil, false, false
	}
	text, start := w.text, w.at
	for i := start; i < len(text); i++ {
		if !special[text[i]] {
			continue
		}
		if w.at = i + 1; text[i] != '\\' || w.at == len(text) {
			return text[start:i], escaped, text[i] == '"'
		}
		i, escaped = i+1, true
		if text[i] == 'u' && i+4 < len(text) {
			if _, err := strconv.ParseUint(string(text[i+1:i+5]), 16, 16); err != nil {
				break
			}
		} else if bytes.IndexByte([]byte(`"\/bfnrt`), text[i]) < 0 {
			break
		}
	}
	return nil, false, false
}

func (w *jsonWalk) stringValue(p *jsonPlan) bool {
	content, escaped, ok := w.quoted()
	if p.minLength == 0 && len(content) <= p.maxLength && p.pattern == nil && p.choices == nil {
		return ok
	}
	if ok && escaped {
		var text string
		ok = json.Unmarshal(w.text[w.at-len(content)-2:w.at], &text) == nil
		content = []byte(text)
	}
	length := utf8.RuneCount(content)
	return ok && length >= p.minLength && length <= p.maxLength &&
		(p.choices == nil || p.choices[string(content)]) && (p.pattern == nil || p.pattern.Match(content))
}

func (w *jsonWalk) digits() int {
	start := w.at
	for w.at < len(w.text) && w.text[w.at]-'0' < 10 {
		w.at++
	}
	return w.at - start
}

func (w *jsonWalk) number(p *jsonPlan, types typeSet) bool {
	start, needs := w.at, integerType
	if w.word("-"); !w.word("0") && w.digits() == 0 {
		return false
	}
	if w.word(".") {
		if needs = numberType; w.digits() == 0 {
			return false
		}
	}
	if w.word("e") || w.word("E") {
		_ = w.word("+") || w.word("-")
		if count := w.digits(); count == 0 || count > 2 {
			return false
		}
		needs = numberType
	}
	written := w.text[start:w.at]
	if fits := types&needs == needs && len(written) <= maxNumberLength; !fits || !p.bounded {
		return fits
	}
	// Rounding keeps order, so a number that rounds to within the rounded bounds lies within the true ones.
	near, _ := strconv.ParseFloat(string(written), 64)
	return near > p.above && near < p.below || needs == integerType && math.Abs(near) < 1<<53 && int64(near) >= p.least && int64(near) <= p.most
}
