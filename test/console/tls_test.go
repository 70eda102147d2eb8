//go:build servers

package console

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/millrace/millrace/test/rig"
)

func TestOverTLSWithAPasswordAndWithACertificate(t *testing.T) {
	authority, dir, address, web := rig.NewAuthority(t), t.TempDir(), rig.FreeAddr(t), rig.FreeAddr(t)
	server, robot := authority.Issue(t, "agent"), authority.Issue(t, "robot")
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		rig.Must(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	rig.Start(t, "dev", rig.Millrace(t, "dev", "--data", t.TempDir(), "--listen", address, "--http", web, "--tls-cert", server.CertFile, "--tls-key", server.KeyFile,
		"--tls-client-ca", authority.File, "--sasl", "--superuser", "admin", "--superuser-password-file", file("password", "sesame")), rig.Listens(web))
	millrace := func(args ...string) {
		rig.Run(t, rig.Millrace(t, append(args, "--brokers", address, "--client-config", file("admin.properties",
			"security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=admin\nsasl.password=sesame\nssl.ca.location="+authority.File))...))
	}
	millrace("topic", "create", "payroll")
	millrace("user", "create", "ada", "--password-file", file("ada", "first"))

	// The browser trusts the authority, and shows a certificate if it has one.
	open := func(name string, certificate *rig.Certificate) tab {
		store := "sql:" + filepath.Dir(file(name+"/.pki/nssdb/.keep", ""))
		rig.Run(t, rig.Command(t, "certutil", "-d", store, "-N", "--empty-password"))
		rig.Run(t, rig.Command(t, "certutil", "-d", store, "-A", "-n", "authority", "-t", "C,,", "-i", authority.File))
		if bundle := filepath.Join(dir, "bundle.p12"); certificate != nil {
			rig.Run(t, rig.Command(t, "openssl", "pkcs12", "-export", "-in", certificate.CertFile, "-inkey", certificate.KeyFile, "-out", bundle, "-passout", "pass:x"))
			rig.Run(t, rig.Command(t, "pk12util", "-d", store, "-i", bundle, "-W", "x"))
		}
		file(name+"/profile/Default/Preferences", fmt.Sprintf(`{"profile":{"content_settings":{"exceptions":{"auto_select_certificate":{"https://%s,*":{"setting":{"filters":[{}]}}}}}}}`, web))
		b := openTab(t, web, chromedp.Env("HOME="+filepath.Join(dir, name)), chromedp.UserDataDir(filepath.Join(dir, name, "profile")))
		b.base = "https://" + web + "/#/"
		return b
	}

	b := open("ada's", nil)
	b.visit("topics", "Log in")
	b.press("ada\tfirst\r")
	b.shows("Topics: none that you may see", "ada")
	for _, page := range []string{"groups", "transactions", "subjects", "deleted"} {
		b.visit(page, "none that you may see")
	}
	second := b.another()
	second.visit("overview", "Nothing that you may see is wrong")
	second.click("Log out")
	b.shows("Log in")
	second.shows("Log in")
	second.press("ada\tfirst\r")
	second.shows("Nothing that you may see is wrong")
	millrace("user", "password", "ada", "--password-file", file("ada", "second"))
	second.shows("Log in")
	b.toFront()
	b.shows("Log in")

	millrace("acl", "create", "--user", "CN=robot", "--topic", "payroll", "--operation", "read")
	b = open("robot's", &robot)
	b.visit("topics", "CN=robot", "payroll")
	b.visit("records?name=payroll", "No records yet")
	b.click("Send a record")
	b.click("Send")
	b.shows("uthoriz")
}
