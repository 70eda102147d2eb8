package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

var billing = &x509.Certificate{Subject: pkix.Name{CommonName: "Billing", OrganizationalUnit: []string{"a/b"}}}

func TestSubjectRules(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "CN=Billing,OU=a/b",
		"DEFAULT":                            "CN=Billing,OU=a/b",
		`RULE:^CN=(.*?),OU=a\/b$/$1/`:        "Billing",
		`RULE:CN=(.*),OU=(.*)/$1_at_$2/L`:    "billing_at_a/b",
		`RULE:CN=(\w+).*/\$$1\//U,DEFAULT`:   "$BILLING/",
		"RULE:CN=Bill/part/,\r\n DEFAULT \n": "CN=Billing,OU=a/b",
		"RULE:CN=Bill|nothing/part/":         "",
		"RULE:.*//,DEFAULT":                  "",
	} {
		rules, err := ParseSubjectRules(text)
		rig.Must(t, err)
		if got, err := rules.UserOf(billing); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"RULE:a/b": "RULE:PATTERN/REPLACEMENT/", "default": "DEFAULT", "RULE:a/b/X": "L or U", "RULE:(?=a)/b/": "RE2", "RULE:a)|(b/c/": "RE2",
		"RULE:(a)/$2/": "lacks", "RULE:(a)/$name/": "lacks",
	} {
		if _, err := ParseSubjectRules(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func FuzzSubjectRules(f *testing.F) {
	f.Add(`RULE:^CN=(.*?),OU=a\/b$/$1\$/L, DEFAULT`)
	f.Fuzz(func(t *testing.T, text string) {
		if rules, err := ParseSubjectRules(text); err == nil {
			if user, err := rules.UserOf(billing); user == "" && err == nil {
				t.Fatal("a user without a name")
			}
		}
	})
}

func FuzzBearerMessage(f *testing.F) {
	f.Add("n,a=ada,\x01host=x\x01auth=Bearer abc\x01\x01")
	f.Fuzz(func(t *testing.T, message string) {
		if _, token, ok := parseBearerMessage(message); ok && (strings.Contains(token, "\x01") || !strings.Contains(message, token)) {
			t.Fatalf("the token is %q", token)
		}
	})
}
