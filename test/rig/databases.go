package rig

import (
	"database/sql"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Database is a running SQL server. The caller links the driver: pgx's stdlib package, or go-sql-driver's mysql.
type Database struct {
	*Process
	Addr   string
	driver string
	source func(addr, user, name string) string
}

// Open connects as a user without a password to the named database, through addr: Addr, or a proxy to it.
func (d *Database) Open(t T, addr, user, name string) *sql.DB {
	t.Helper()
	db, err := sql.Open(d.driver, d.source(addr, user, name))
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// StartPostgres starts PostgreSQL, whose superuser is root. The database to begin with is postgres.
func StartPostgres(t T) *Database {
	t.Helper()
	// Not under TempDir, which the server's user may not enter.
	dir, err := os.MkdirTemp("", "millrace-postgres-")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	Must(t, os.Chmod(dir, 0o777))
	command := func(name string, args ...string) *exec.Cmd {
		cmd := Command(t, outsidePath(name, "/usr/lib/postgresql/*/bin"), append(args, "-D", filepath.Join(dir, "data"))...)
		cmd.Dir = dir
		dropRoot(cmd)
		return cmd
	}
	Run(t, command("initdb", "--username", "root", "--auth", "trust", "--no-sync", "--no-locale", "--encoding", "UTF8"))

	d := &Database{Addr: FreeAddr(t), driver: "pgx", source: func(addr, user, name string) string {
		return "postgres://" + user + "@" + addr + "/" + name + "?sslmode=disable"
	}}
	host, port, _ := net.SplitHostPort(d.Addr)
	cmd := command("postgres", "-h", host, "-p", port, "-k", "", "-F", "-c", "deadlock_timeout=100ms", "-c", "dynamic_shared_memory_type=mmap")
	d.Process = Start(t, "PostgreSQL", cmd, d.Open(t, d.Addr, "root", "postgres").Ping)
	t.Cleanup(func() { d.signal(syscall.SIGQUIT); d.Wait() }) // a kill would leave its children and its shared memory
	return d
}

// StartMariaDB starts MariaDB with its usual collation, which ignores case. It checks no rights, and has no database yet.
func StartMariaDB(t T) *Database {
	t.Helper()
	d := &Database{Addr: FreeAddr(t), driver: "mysql", source: func(addr, user, name string) string {
		return user + "@tcp(" + addr + ")/" + name
	}}
	host, port, _ := net.SplitHostPort(d.Addr)
	cmd := Command(t, outsidePath("mariadbd", "/usr/sbin"), "--no-defaults", "--datadir", t.TempDir(), "--socket=", "--user=root",
		"--bind-address", host, "--port", port, "--skip-grant-tables", "--skip-name-resolve", "--character-set-server=utf8mb4",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M")
	d.Process = Start(t, "MariaDB", cmd, d.Open(t, d.Addr, "root", "").Ping)
	return d
}

// outsidePath finds a program where Debian puts it, or else leaves it to PATH.
func outsidePath(name, dirs string) string {
	if found, _ := filepath.Glob(filepath.Join(dirs, name)); len(found) > 0 {
		return found[len(found)-1]
	}
	return name
}
