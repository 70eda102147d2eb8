package rig

import (
	"os"
	"os/exec"
	"syscall"
)

// dropRoot runs cmd as nobody if the tests run as root, for a server that refuses to.
func dropRoot(cmd *exec.Cmd) {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
}
