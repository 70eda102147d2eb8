package rig

import (
	"os"
	"strings"
)

// CheckManual holds a generated part of a page in docs/ equal to text. The part lies between the lines
// "<!-- generated: NAME -->" and "<!-- end -->". With REWRITE_DOCS set, the page is rewritten instead.
func CheckManual(t T, path, name, text string) {
	t.Helper()
	page, err := os.ReadFile(path)
	Must(t, err)
	begin, end := "<!-- generated: "+name+" -->\n", "<!-- end -->\n"
	before, rest, begins := strings.Cut(string(page), begin)
	part, after, ends := strings.Cut(rest, end)
	switch {
	case !begins || !ends:
		t.Fatalf("%s has no generated part %q", path, name)
	case part == text:
	case os.Getenv("REWRITE_DOCS") != "":
		Must(t, os.WriteFile(path, []byte(before+begin+text+end+after), 0o600))
	default:
		t.Fatalf("part %q of %s is out of date: run this test with REWRITE_DOCS=1. It should be:\n%s", name, path, text)
	}
}
