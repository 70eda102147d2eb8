package rig

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// shownLogLines is how much of each log a failed test prints.
const shownLogLines = 40

// The account of every Azurite that tests start.
const (
	AzureAccount = "millracetest"
	AzureKey     = "bWlsbHJhY2UtdGVzdA=="
)

// OtherCloudsEnv keeps Google's and Azure's libraries from looking for a metadata server.
var OtherCloudsEnv = []string{
	"GOOGLE_APPLICATION_CREDENTIALS=" + os.DevNull, "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_STORAGE_KEY=" + AzureKey,
}

// Command is exec.Command on Program(name), in an environment where nothing calls out, no MILLRACE_
// variable of the developer's applies, and the credentials are those of the rig's MinIO.
func Command(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Program(t, name), args...)
	for _, variable := range os.Environ() {
		if prefix, _, _ := strings.Cut(variable, "_"); !slices.Contains([]string{"MILLRACE", "AWS", "MINIO", "AZURE", "GOOGLE"}, prefix) {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, "AWS_EC2_METADATA_DISABLED=true", "MINIO_UPDATE=off", "CHECKPOINT_DISABLE=1",
		"AWS_ACCESS_KEY_ID="+AccessKey, "AWS_SECRET_ACCESS_KEY="+SecretKey)
	cmd.Env = append(cmd.Env, OtherCloudsEnv...)
	cmd.SysProcAttr = dieWithParent()
	return cmd
}

// Try runs cmd to its end, or kills it after Patience.
func Try(cmd *exec.Cmd) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Start(); err != nil {
		return "", "", err
	}
	defer time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() }).Stop()
	err = cmd.Wait()
	return out.String(), errOut.String(), err
}

// Run returns the standard output of cmd, which must succeed.
func Run(t T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, stderr, err := Try(cmd)
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s", cmd, err, tail(stdout), tail(stderr))
	}
	return stdout
}

// Process is a program that runs in the background until its test ends.
type Process struct {
	t       T
	name    string
	logPath string
	recipe  *exec.Cmd // never started itself: each life runs a copy
	ready   func() error

	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs cmd in the background, and returns once ready, if there is one, returns nil.
func Start(t T, name string, cmd *exec.Cmd, ready func() error) *Process {
	t.Helper()
	p := launch(t, name, cmd, ready)
	p.WaitReady()
	return p
}

func launch(t T, name string, cmd *exec.Cmd, ready func() error) *Process {
	t.Helper()
	p := &Process{t: t, name: name, logPath: filepath.Join(t.TempDir(), "log"), recipe: cmd, ready: ready}
	p.Relaunch()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("--- the end of the log of %s\n%s", name, tail(p.Log()))
		}
	})
	return p
}

// Relaunch is Restart without the wait, for a server that cannot be ready until another is back.
func (p *Process) Relaunch() {
	p.t.Helper()
	p.Kill()
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(p.t, err)
	defer func() { _ = log.Close() }()
	r := p.recipe
	cmd := &exec.Cmd{Path: r.Path, Args: r.Args, Env: r.Env, Dir: r.Dir, SysProcAttr: r.SysProcAttr,
		Stdin: r.Stdin, Stdout: r.Stdout, Stderr: log}
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	Must(p.t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // Wait reports the exit code
		close(exited)
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cmd, p.exited = cmd, exited
}

// Restart kills the process if it still runs, starts it with the same ports and data, and waits for it.
func (p *Process) Restart() {
	p.t.Helper()
	p.Relaunch()
	p.WaitReady()
}

// WaitReady waits until the process serves, and fails the test at once if it exits instead.
func (p *Process) WaitReady() {
	p.t.Helper()
	if p.ready == nil {
		return
	}
	Eventually(p.t, p.name+" to be ready", func() error {
		if !p.Running() {
			p.t.Fatalf("%s exited with code %d before it was ready", p.name, p.Wait())
		}
		return p.ready()
	})
}

func (p *Process) life() (*exec.Cmd, chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd, p.exited
}

// PID returns the id of the process.
func (p *Process) PID() int {
	cmd, _ := p.life()
	return cmd.Process.Pid
}

// Running reports whether the process has not exited. A paused one is running.
func (p *Process) Running() bool {
	_, exited := p.life()
	select {
	case <-exited:
		return false
	default:
		return exited != nil
	}
}

// Wait waits for the process to exit and returns its exit code, which is -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	cmd, exited := p.life()
	select {
	case <-exited:
	case <-time.After(Patience):
		p.t.Fatalf("waited %v for %s to exit", Patience, p.name)
	}
	return cmd.ProcessState.ExitCode()
}

func (p *Process) signal(s os.Signal) {
	cmd, _ := p.life()
	_ = cmd.Process.Signal(s) // it fails only when the process has gone
}

// Kill is kill -9. It returns once the process has gone.
func (p *Process) Kill() {
	if p.Running() {
		p.signal(os.Kill)
		p.Wait()
	}
}

// Terminate sends SIGTERM and returns the exit code.
func (p *Process) Terminate() int {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	return p.Wait()
}

// Pause freezes the process, with its sockets left open, until Resume.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Log returns all that the process has printed, over all its restarts.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	Must(p.t, err)
	return string(log)
}

func tail(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-shownLogLines):], "\n")
}
