package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/millrace/millrace/test/rig"
)

func TestEveryKindOfTextFileGivesTheSameRecords(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	clean := "é\tone\n\ttwo\nk\t" + strings.Repeat("long", 100_000) + "\nlast\t\n"
	utf16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		rig.Same(t, nil, err)
		return encoded
	}
	for i, content := range []string{
		clean, "\ufeff" + clean, strings.TrimSuffix(clean, "\n"), clean + "\n  \n", strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, "\n", "\r"), utf16(unicode.LittleEndian), utf16(unicode.BigEndian),
	} {
		_, _, errs := s.run(`produce $T --key-separator \t ` + s.file(content))
		contains(t, errs, "Sent 4 records to $T")
		if got := s.ok(fmt.Sprintf(`consume $T --until-end --key-separator \t --from %d`, 4*i)); got != clean {
			t.Errorf("file %d came back as %.50q", i, got)
		}
	}
}

func TestLineEndsSplitAcrossReads(t *testing.T) {
	var got []string
	for scanner := scanLines(iotest.OneByteReader(strings.NewReader("a\r\n\r\nb\rc\n\xffd\r\n"))); scanner.Scan(); {
		got = append(got, scanner.Text())
	}
	rig.Same(t, []string{"a", "", "b", "c", "\xffd"}, got)
}

func TestJSONSurvivesARoundTrip(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 3")
	s.ok("topic create $T-copy --partitions 3")
	s.typing(`{"key": "k", "value": {"n": 1.50}, "headers": {"b": "2", "a": null}, "timestamp": "2026-01-31T09:00:00.5+01:00"}
{"key": "", "value": "", "timestamp": "2026-01-31 09:00:01+0100"}
{"key_base64": "/wA=", "value_base64": "AP8K", "headers": [{"key": "h", "value_base64": "/w=="}, {"key": "h", "value": ""}], "timestamp": 1769846402000}
{"value": null, "timestamp": 1769846403000}
{"key": 7, "value": "<\n\u0000\u009b\u202e>", "timestamp": 1769846404000}`).ok("produce $T --format json --partition 2")

	printed := s.ok("consume $T --until-end --format json")
	rig.Same(t, `"offset":0,"timestamp":1769846400500,"key":"k","value":"{\"n\":1.50}","headers":[{"key":"a","value":null},{"key":"b","value":"2"}]}
"offset":1,"timestamp":1769846401000,"key":"","value":""}
"offset":2,"timestamp":1769846402000,"key_base64":"/wA=","value_base64":"AP8K","headers":[{"key":"h","value_base64":"/w=="},{"key":"h","value":""}]}
"offset":3,"timestamp":1769846403000,"key":null,"value":null}
"offset":4,"timestamp":1769846404000,"key":"7","value":"<\n\u0000\u009b\u202e>"}
`, strings.ReplaceAll(printed, `{"topic":"$T","partition":2,`, ""))

	s.typing(printed).ok("produce $T-copy --format json --keep-partitions")
	rig.Same(t, strings.ReplaceAll(printed, "$T", "$T-copy"), s.ok("consume $T-copy --until-end --format json"))

	rig.Same(t, "<\n\x00\u009b\u202e>\n", s.ok("consume $T --from 2026-01-31T08:00:03.5Z --max 1"))
	rig.Same(t, `<\n\x00\u009b\u202e>`+"\n", s.onTerminal().ok("consume $T --from 4 --partition 2 --max 1"))
	rig.Same(t, "", s.ok("consume $T --partition 0,1 --until-end"))
	rig.Same(t, "", s.ok("consume $T --from latest --until-end"))
	s.typing("fresh").ok("produce $T")
	s.prints("consume $T --from 1h --until-end", "fresh")
	s.fails(1, "consume $T --partition 3", "no partition 3")
	s.fails(1, "consume $T-missing", "does not exist")
}

func TestABadLineIsNamed(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	const good = `{"value": "a:b"}` + "\n"
	cases := [][3]string{
		{"--format json", `{"value": `, "want one"},
		{"--format json", `{"valu": 1}`, `unknown field "valu"`},
		{"--format json", `{"key": 1}`, `no "value"`},
		{"--format json", `{"value": 1} {"value": 2}`, "more follows"},
		{"--format json", "{\"value\": \"\xe9\"}", "not UTF-8"},
		{"--format json", `{"value_base64": "?"}`, "base64"},
		{"--format json", `{"value": 1, "timestamp": 1769846401000000}`, "milliseconds"},
		{"--format json", `{"value": 1, "headers": [{"value": 1}]}`, "no key"},
		{"--key-separator :", "none", "no key separator"},
		{"", "a\x00b", "NUL"},
		{"", strings.Repeat("x", 9<<20), "max.request.size"},
		{"", strings.Repeat("x", maxLineBytes+1), "longer than 64 MiB"},
	}
	for _, c := range cases {
		s.typing(good+"\n"+good+c[1]+"\n"+good).fails(1, "produce $T "+c[0], "line 4: ", c[2], "; 2 records already sent\n")
	}
	rig.Same(t, 2*len(cases), strings.Count(s.ok("consume $T --until-end"), "\n"))
	s.typing(strings.Repeat("x", 2<<20)).fails(1, "produce $T", "line 1: ", "max.message.bytes", "0 records already sent")
	s.fails(1, "produce $T "+s.TempDir(), "directory")
}

func TestProduceSendsAsItReadsAndCanBeInterrupted(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	input, typing := io.Pipe()
	defer func() { _ = typing.Close() }()
	ctx, interrupt := context.WithCancel(s.ctx)
	producing := s
	producing.in = input
	producing.ctx = ctx
	done := make(chan struct{})
	go func() { defer close(done); producing.fails(1, "produce $T", "interrupted; 1 record already sent") }()
	_, err := io.WriteString(typing, "a\n")
	rig.Same(t, nil, err)
	s.prints("consume $T --max 1", "a")
	interrupt()
	<-done
}

func TestProgressShowsOnATerminalOnly(t *testing.T) {
	s := newShell(t)
	line := "produce $T " + s.file("a\n")
	_, _, errs := s.onTerminal().run(line)
	rig.Same(t, true, regexp.MustCompile(`\[[= ]+\] +\d+% .*sent`).MatchString(errs))
	_, _, errs = s.run(line)
	rig.Same(t, "Sent 1 record to $T.\n", errs)
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("disk full") }

func TestAGroupCommitsOnlyWhatWasPrinted(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	// The application's own settings must not make the commands act in its name.
	shared := " --client-config " + s.file("group.id="+s.name+"\nenable.auto.commit=true\ntransactional.id=app\ngroup.instance.id=app\n"+
		"client.dns.lookup=use_all_dns_ips\nretry.backoff.ms=200\nfetch.min.bytes=1\nmax.in.flight.requests.per.connection=5\nkey.serializer=a.B")
	s.typing("a\nb\n").ok("produce $T" + shared)
	s.prints("consume $T --until-end"+shared, "a", "b")

	failing := s
	failing.out = fullDisk{}
	failing.fails(1, "consume $T --group $T", "disk full")
	// As a static member it would keep the partition from the next one.
	s.prints("consume $T --group $T --max 1"+shared, "a")
	s.prints("consume $T --group $T --max 1", "b")
	rig.Same(t, "", s.ok("consume $T --group $T --until-end"))
}

func TestAnEmptyKeyIsAKey(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	s.typing(":value").ok("produce $T --key-separator :")
	contains(t, s.ok("consume $T --until-end --format json"), `"key":"",`)
}
