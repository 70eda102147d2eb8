//go:build servers

package sdk_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestEverySettingOfJavaAndLibrdkafkaIsKnown(t *testing.T) {
	t.Parallel()
	var names []string
	for _, release := range []rig.Kafka{rig.Kafka3, rig.Kafka4} {
		names = append(names, strings.Fields(rig.Run(t, release.Java(t, "testdata/SettingNames.java")))...)
	}
	// Those with an underscore take a C pointer, and no file can hold them.
	for _, row := range regexp.MustCompile(`(?m)^([a-z0-9.]+) +\|`).FindAllStringSubmatch(rig.Run(t, rig.Command(t, "kcat", "-X", "list")), -1) {
		if row[1] != "opaque" && row[1] != "interceptors" {
			names = append(names, row[1])
		}
	}
	rig.Same(t, true, len(names) > 300)
	for _, name := range names {
		if admin, err := sdk.NewAdmin(sdk.Settings(map[string]string{name: ""})); err == nil {
			admin.Close()
		} else if strings.Contains(err.Error(), "unknown setting") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A broker that demands a client's certificate is reached with each kind of file that keytool and openssl write.
func TestStoresFromKeytoolAndOpenSSL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(dir, "authority.ext"), []byte("basicConstraints=CA:TRUE"), 0o600))
	const newKey = "openssl req -newkey rsa:2048 -nodes "
	for _, line := range []string{
		newKey + "-x509 -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -keyout broker.key -out broker.pem",
		newKey + "-x509 -subj /CN=root -keyout root.key -out root.pem",
		newKey + "-subj /CN=issuer -keyout issuer.key -out issuer.csr",
		"openssl x509 -req -in issuer.csr -CA root.pem -CAkey root.key -set_serial 1 -extfile authority.ext -out issuer.pem",
		newKey + "-subj /CN=client -keyout client.key -out client.csr",
		"openssl x509 -req -in client.csr -CA issuer.pem -CAkey issuer.key -set_serial 2 -out client.pem",
		"openssl pkcs12 -export -in client.pem -inkey client.key -certfile issuer.pem -name client -passout pass:secret -out openssl.p12",
		"openssl pkcs12 -in openssl.p12 -passin pass:secret -passout pass:secret -out all.pem",
		"openssl rsa -in client.key -traditional -aes128 -passout pass:secret -out old.key",
		"keytool -importkeystore -srckeystore openssl.p12 -srcstorepass secret -destkeystore both.jks -deststorepass secret",
		"keytool -importcert -noprompt -file broker.pem -keystore both.jks -storepass secret",
		"keytool -importkeystore -srckeystore openssl.p12 -srcstorepass secret -srcalias client -destkeystore keys.jks -deststoretype JKS -deststorepass secret -destkeypass another",
		"keytool -importcert -noprompt -file broker.pem -keystore trust.jks -storetype JKS -storepass secret",
		"keytool -importcert -noprompt -file broker.pem -keystore trust.p12 -storepass secret",
	} {
		words := strings.Fields(line)
		cmd := rig.Command(t, words[0], words[1:]...)
		cmd.Dir = dir
		rig.Run(t, cmd)
	}

	cfg := agent.DevConfig(t.TempDir())
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, ""
	cfg.Security = agent.SecurityConfig{CertFile: dir + "/broker.pem", KeyFile: dir + "/broker.key", ClientCAFile: dir + "/root.pem", Superusers: []string{"CN=client"}}
	secured, err := agent.Start(rig.Patiently(t), cfg)
	rig.Must(t, err)
	defer func() { rig.Must(t, secured.Close()) }()

	for file, want := range map[string]string{
		"truststore.location=@trust.jks truststore.password=secret keystore.location=@keys.jks keystore.password=secret key.password=another": "<nil>",
		"truststore.location=@trust.jks keystore.location=@openssl.p12 keystore.type=PKCS12 keystore.password=secret":                         "<nil>",
		"truststore.location=@trust.p12 truststore.password=secret keystore.location=@all.pem key.password=secret":                            "<nil>",
		"truststore.location=@both.jks truststore.password=secret keystore.location=@both.jks keystore.password=secret":                       "<nil>",
		"ca.location=@broker.pem certificate.location=@all.pem key.location=@old.key key.password=secret":                                     "<nil>",
		"ca.location=@broker.pem":                                                "reach a broker",
		"truststore.location=@trust.jks truststore.password=wrong":               "ssl.truststore.password",
		"truststore.location=@trust.p12":                                         "ssl.truststore.password",
		"keystore.location=@keys.jks keystore.password=secret":                   "ssl.key.password",
		"keystore.location=@trust.jks keystore.password=secret":                  "no private key",
		"certificate.location=@all.pem key.location=@old.key key.password=wrong": "key",
	} {
		path := filepath.Join(dir, "client.properties")
		rig.Must(t, os.WriteFile(path, []byte(strings.NewReplacer(" ", "\nssl.", "@", dir+"/").Replace("security.protocol=SSL "+file)), 0o600))
		admin, err := sdk.NewAdmin(sdk.Brokers(secured.Addr()), sdk.PropertiesFile(path))
		if err == nil {
			err = admin.Ping(rig.Patiently(t))
			admin.Close()
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", file, err, want)
		}
	}
}
