//go:build !linux

package rig

import "syscall"

// dieWithParent has nothing to ask for: only Linux can tie a process to its parent's life.
func dieWithParent() *syscall.SysProcAttr { return nil }
