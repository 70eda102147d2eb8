package client

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/migrate"
	"github.com/millrace/millrace/sdk/millracetest"
	"github.com/millrace/millrace/test/rig"
)

func TestMigrateFromPlanToFinish(t *testing.T) {
	s, old := newShell(t), millracetest.Start(t).Addr()
	settings := filepath.Join(t.TempDir(), "old.properties")
	rig.Must(t, os.WriteFile(settings, []byte("\ufeffbootstrap.servers="+old+"\r\n\r\ngroup.id=app\r\n"), 0o600))
	from := " --from-config " + settings
	s.typing("a\nb\nc\n").ok("produce $T --brokers " + old)
	contains(t, squeeze(s.ok("migrate plan"+from)), "$T new 1 3 0.1 KiB")
	s.fails(1, "migrate verify"+from, "1 topic did not compare equal")
	contains(t, s.ok("migrate copy --until-end"+from), "0 offsets behind")
	s.typing("d\n").fails(1, "produce $T", "millrace migrate finish")
	s.prints("migrate verify"+from, "TOPIC EQUAL RECORDS RESULT", "$T 3 the same")
	if code, _, _ := s.typing("n\n").onTerminal().run("migrate finish" + from); code != 1 {
		t.Errorf("a refusal gave exit %d", code)
	}
	contains(t, squeeze(s.ok("migrate status"+from)), "$T copying 0 still")
	s.prints("migrate finish --watch 1ms"+from, "Opened $T for writing.")
	s.prints("migrate finish"+from, "No topic is left to finish.")
	s.typing("d\n").ok("produce $T")
	s.prints("consume $T --until-end", "a", "b", "c", "d")
	s.fails(1, "migrate plan --topics nothing"+from, "no topic on the source matches")
}

func TestMigrateSaysWhatIsWrongWithItsFlags(t *testing.T) {
	s := newShell(t)
	from := " --from " + broker.Addr()
	s.fails(2, "migrate plan", "--from")
	s.fails(2, "migrate plan --topics *"+from, "regular expression")
	s.fails(2, "migrate copy --rate -1"+from, "--rate")
	s.fails(2, "migrate copy --without users"+from, "groups, acls or quotas")
	s.fails(2, "migrate plan --from-config "+filepath.Join(t.TempDir(), "none"), "--from-config")
	s.fails(1, "migrate copy"+from, "the same cluster")
	s.fails(1, "migrate plan --from "+rig.FreeAddr(t), "cannot reach the source", "--from")
}

func TestACopysProgressTellsTheTimeLeft(t *testing.T) {
	var m copyMeter
	line := func(seconds, lag, mib int64) string {
		return m.line(copySample{migrate.Progress{Topics: 1, Offsets: 1000, Lag: lag, Bytes: mib << 20}, time.Unix(seconds, 0)})
	}
	contains(t, line(0, 900, 10), " 10% ", "900 offsets behind")
	contains(t, line(4, 700, 30), "30.0 MiB, 5.0 MiB/s, 15s left")
	contains(t, line(5, 0, 100), "100%", "caught up")
}
