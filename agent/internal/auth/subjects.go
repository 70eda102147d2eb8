package auth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// SubjectRules turn a certificate's subject into a user, as Kafka's ssl.principal.mapping.rules do.
// The first that matches decides. With none, the subject is the user.
type SubjectRules []subjectRule

type subjectRule struct {
	pattern  *regexp.Regexp
	template string
	recase   func(string) string
}

var (
	ruleSyntax = regexp.MustCompile(`^(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,\s*|$)`)
	// escapeOrGroup finds what has a meaning in a replacement.
	escapeOrGroup = regexp.MustCompile(`\\.|\$\d*`)
	wholeSubject  = subjectRule{pattern: regexp.MustCompile(`(?s)^.*$`), template: "${0}"}
)

// ParseSubjectRules reads a list such as "RULE:^CN=([^,]+),OU=apps$/$1/L,DEFAULT".
func ParseSubjectRules(text string) (rules SubjectRules, err error) {
	for text = strings.TrimSpace(text); text != ""; {
		parts := ruleSyntax.FindStringSubmatch(text)
		if parts == nil {
			return nil, fmt.Errorf("cannot read %.100q: write RULE:PATTERN/REPLACEMENT/, with L or U after it to change the case, or DEFAULT", text)
		}
		rule := wholeSubject
		if strings.HasPrefix(text, "RULE:") {
			if rule, err = newSubjectRule(parts[1], parts[2], parts[3]); err != nil {
				return nil, err
			}
		}
		rules, text = append(rules, rule), text[len(parts[0]):]
	}
	return rules, nil
}

func newSubjectRule(pattern, replacement, letterCase string) (rule subjectRule, err error) {
	if _, err = regexp.Compile(pattern); err == nil { // alone first, or "a)|(b" would pass
		rule.pattern, err = regexp.Compile(`^(?:` + pattern + `)$`)
	}
	if err != nil {
		return rule, fmt.Errorf("%w: patterns are in RE2's syntax", err)
	}
	rule.recase = map[string]func(string) string{"L": strings.ToLower, "U": strings.ToUpper}[letterCase]
	rule.template = escapeOrGroup.ReplaceAllStringFunc(replacement, func(found string) string {
		if found[0] == '\\' {
			return strings.ReplaceAll(found[1:], "$", "$$")
		}
		group, notNumber := strconv.Atoi(found[1:])
		if notNumber != nil || group > rule.pattern.NumSubexp() {
			err = fmt.Errorf("the replacement %q names a group that the pattern %q lacks", replacement, pattern)
		}
		return fmt.Sprintf("${%d}", group)
	})
	return rule, err
}

var errNoRule = errors.New("no rule makes a user of the certificate's subject")

// UserOf returns the user of a certificate that has been verified.
func (rules SubjectRules) UserOf(certificate *x509.Certificate) (user string, err error) {
	subject := certificate.Subject.String()
	if len(rules) == 0 {
		return subject, nil
	}
	for _, rule := range rules {
		if match := rule.pattern.FindStringSubmatchIndex(subject); match != nil {
			if user = string(rule.pattern.ExpandString(nil, rule.template, subject, match)); rule.recase != nil {
				user = rule.recase(user)
			}
			break
		}
	}
	if user == "" {
		return "", failure{errNoRule, subject, errNoRule.Error()}
	}
	return user, nil
}
