package rooms

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

const module = "github.com/millrace/millrace/"

// room is a folder, with those below it unless they are rooms themselves.
type room struct {
	folder string
	// only, unless it is nil, lists all the rooms that it may import. not lists some that it may not.
	only, not []string
}

var (
	none     = []string{}
	subjects = []string{"agent/internal/intake", "agent/internal/fetch", "agent/internal/groups", "agent/internal/share", "agent/internal/registry", "agent/internal/admin", "agent/internal/settings"}
	upkeep   = []string{"compaction", "internal/inspect"}
)

// A room imports only rooms above it.
var rooms = []room{
	{folder: "objectstore"},
	{folder: "objectstore/gcs"},
	{folder: "objectstore/azure"},
	{folder: "internal/record", only: none},
	{folder: "internal/topicconfig", only: none},
	{folder: "internal/column", only: none},
	{folder: "internal/schema", only: []string{"internal/column"}},
	{folder: "internal/search", only: none},
	{folder: "internal/segment", only: []string{"internal/record", "objectstore"}},
	{folder: "metadata/state", only: none},
	{folder: "metadata", only: []string{"metadata/state"}},
	{folder: "internal/extent"},
	{folder: "internal/backup"},
	{folder: "compaction"},
	{folder: "internal/inspect"},
	{folder: "internal/table", only: []string{"objectstore", "internal/record", "internal/topicconfig", "internal/column", "internal/schema"}},
	{folder: "internal/datadir", not: upkeep},
	{folder: "agent/internal/errcode", only: []string{"metadata/state"}},
	{folder: "agent/internal/budget", not: upkeep},
	{folder: "agent/internal/metrics", not: upkeep},
	{folder: "agent/internal/audit", not: upkeep},
	{folder: "agent/internal/quota", not: upkeep},
	{folder: "agent/internal/auth", not: upkeep},
	{folder: "agent/internal/intake", not: upkeep},
	{folder: "agent/internal/fetch", not: upkeep},
	{folder: "agent/internal/groups", not: upkeep},
	{folder: "agent/internal/share", not: upkeep},
	{folder: "agent/internal/registry", not: upkeep},
	{folder: "agent/internal/admin", not: upkeep},
	{folder: "agent/internal/settings", not: upkeep},
	{folder: "agent/internal/cost", not: upkeep},
	{folder: "agent/internal/lag", not: upkeep},
	{folder: "agent/internal/health", not: upkeep},
	{folder: "agent/internal/tables", not: upkeep},
	{folder: "agent/internal/kafka", not: upkeep},
	{folder: "agent/internal/server", not: slices.Concat(upkeep, subjects)},
	{folder: "agent/internal/console", not: []string{"agent/internal/kafka", "agent/internal/server"}},
	{folder: "agent/internal/registryapi", not: []string{"agent/internal/kafka", "agent/internal/server"}},
	{folder: "agent/internal/icebergapi", not: []string{"agent/internal/kafka", "agent/internal/server"}},
	{folder: "agent"},
	{folder: "sdk", only: none},
	{folder: "sdk/millracetest"},
	{folder: "internal/migrate", only: []string{"sdk", "internal/record", "internal/topicconfig"}},
	{folder: "cmd/millrace"},
}

// forbidden lists, by room, packages from elsewhere that would give it a job which is not its own.
var forbidden = map[string][]string{
	"metadata/state":        {"os", "io", "net", "time", "sync", "context", "math/rand", "math/rand/v2", "crypto/rand"},
	"agent/internal/intake": {"net"},
	"agent/internal/fetch":  {"net"},
	"agent/internal/groups": {"net"},
	"agent/internal/admin":  {"net"},
	"agent/internal/share":  {"net"},

	"agent/internal/registry": {"net", "net/http"},
	"internal/schema":         {"os", "net", "net/http"},
}

// roomOf returns the index of a package's room, or -1. Folders directly under an internal one stand alone.
func roomOf(pkg string) int {
	for ; pkg != "."; pkg = path.Dir(pkg) {
		if at := slices.IndexFunc(rooms, func(r room) bool { return r.folder == pkg }); at >= 0 || pkg == "agent/internal" {
			return at
		}
	}
	return -1
}

// check returns what is wrong with one package's importing another.
func check(pkg, imported string) error {
	from := roomOf(pkg)
	target, ours := strings.CutPrefix(imported, module)
	to := roomOf(target)
	switch {
	case from < 0 && !strings.HasPrefix(pkg, "internal/"):
		return fmt.Errorf("%s is in no room: add it to the table", pkg)
	case !ours && from >= 0 && slices.Contains(forbidden[rooms[from].folder], imported), ours && strings.HasPrefix(target, "test/"):
	case !ours || to < 0 || to == from: // a small helper is open to all
		return nil
	case from < 0:
		return fmt.Errorf("%s imports the room %s, so it is no small helper: add it to the table", pkg, target)
	case to < from && (rooms[from].only == nil || slices.Contains(rooms[from].only, rooms[to].folder)) && !slices.Contains(rooms[from].not, rooms[to].folder):
		return nil
	}
	return fmt.Errorf("%s may not import %s", pkg, target)
}

func TestRoomsImportOnlyWhatTheyMay(t *testing.T) {
	tree, seen := os.DirFS("../.."), map[int]bool{}
	rig.Must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "test" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join("../..", name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		seen[roomOf(path.Dir(name))] = true
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if err := check(path.Dir(name), imported); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		return nil
	}))
	for i, r := range rooms {
		if !seen[i] {
			t.Errorf("the room %s has no code", r.folder)
		}
	}
}

func TestOnlyTheCommandLinksGooglesAndAzuresLibraries(t *testing.T) {
	for pkg, want := range map[string]bool{"objectstore": false, "agent": false, "sdk/millracetest": false, "cmd/millrace": true} {
		linked := rig.Run(t, exec.Command("go", "list", "-deps", module+pkg))
		for _, library := range []string{"cloud.google.com/", "github.com/Azure/"} {
			if strings.Contains(linked, library) != want {
				t.Errorf("%s links %s: %v", pkg, library, !want)
			}
		}
	}
}

func TestTheRulesBite(t *testing.T) {
	for _, pair := range [][2]string{
		{"agent/internal/fetch", module + "compaction"}, {"agent/internal/server", module + "agent/internal/groups"},
		{"metadata/state", "time"}, {"metadata", module + "objectstore"}, {"internal/extent", module + "compaction"},
		{"sdk", module + "metadata/state"}, {"internal/wallclock", module + "metadata"}, {"agent/internal/new", "fmt"}, {"agent", module + "test/rig"},
	} {
		if check(pair[0], pair[1]) == nil {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}
