package tlsfiles

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/test/rig"
)

func TestAChainEndsWithItsFirstAndAuthoritiesWithTheirLastHoweverSaved(t *testing.T) {
	authority := rig.NewAuthority(t)
	authority.Left = time.Hour
	leaf := authority.Issue(t, "leaf")
	var all []byte
	for _, file := range []string{leaf.CertFile, authority.File, leaf.KeyFile} {
		text, err := os.ReadFile(file)
		rig.Must(t, err)
		all = append(all, text...)
	}
	for _, text := range []string{string(all), "\ufeff" + strings.ReplaceAll(string(all), "\n", "\r\n") + "\r\n"} {
		file := filepath.Join(t.TempDir(), "all.pem")
		rig.Must(t, os.WriteFile(file, []byte(text), 0o600))
		files := Files{Cert: file, Key: file, CA: file}
		_, err := files.Client(slog.New(slog.DiscardHandler))
		rig.Must(t, err)
		ends, err := files.Expiries()
		rig.Must(t, err)
		rig.Same(t, []string{"leaf", "test authority"}, []string{ends[0].Subject.CommonName, ends[1].Subject.CommonName})
	}
}
