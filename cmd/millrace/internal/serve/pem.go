package serve

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

// writePEMs turns variables such as MILLRACE_TLS_KEY_PEM into the files that their flags would name, for
// platforms that hand out secrets only in the environment. The caller must call remove, even after an error.
func (o *options) writePEMs() (remove func(), err error) {
	c, dir := &o.config, ""
	remove = func() {
		if dir != "" {
			_ = os.RemoveAll(dir)
		}
	}
	for flag, path := range map[string]*string{
		"tls-cert": &c.Security.CertFile, "tls-key": &c.Security.KeyFile, "tls-client-ca": &c.Security.ClientCAFile,
		"etcd-cert": &c.Etcd.CertFile, "etcd-key": &c.Etcd.KeyFile, "etcd-ca": &c.Etcd.CAFile,
		"store-ca": &c.StoreOptions.CAFile, "oidc-ca": &c.Security.OIDC.CAFile,
	} {
		variable := cli.EnvName(flag + "-pem")
		text := []byte(strings.TrimPrefix(os.Getenv(variable), "\ufeff"))
		if len(text) == 0 {
			continue
		}
		if *path != "" {
			return remove, cli.Usagef("both --%s and %s are set: keep one", flag, variable)
		}
		if block, _ := pem.Decode(text); block == nil {
			return remove, cli.Usagef("%s is not PEM: set it to the file's text, with its line breaks", variable)
		}
		if dir == "" {
			dir, err = os.MkdirTemp("", "millrace-pem-")
		}
		if err == nil {
			*path = filepath.Join(dir, flag+".pem")
			err = os.WriteFile(*path, text, 0o600)
		}
		if err != nil {
			return remove, fmt.Errorf("cannot keep %s in a file (%w): point TMPDIR at a writable directory", variable, err)
		}
	}
	return remove, nil
}
