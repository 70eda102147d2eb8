package rig

import "syscall"

// dieWithParent keeps a test binary that panics or times out, and so runs no cleanup, from leaving
// servers behind.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
