package sdk

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/text/encoding/unicode"
)

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPropertiesReadAsInJava(t *testing.T) {
	const clean = "# comment \\\n  ! another\n\na=1\nb : 2\nc 3\n  d = x, \\\n     # y\\\\\ne\nf\\ g\\:=\\u00e9\\t\\ud83d\\ude00\\q\nh==é \ni=\\"
	want := []property{
		{"a", "1", 4}, {"b", "2", 5}, {"c", "3", 6}, {"d", `x, # y\`, 7}, {"e", "", 9}, {"f g:", "é\t😀q", 10}, {"h", "=é ", 11}, {"i", "", 12},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "UTF-16": utf16, "Latin-1": strings.ReplaceAll(clean, "é", "\xe9"),
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
	} {
		if got, err := parseProperties([]byte(content)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLaterSettingsWin(t *testing.T) {
	file := writeFile(t, "linger.ms=soon\nlinger.ms=7 \nacks=-1\nbootstrap.servers=PLAINTEXT://a:1, [::1]:2\nclient.id=file\n")
	c, err := newConfig([]Option{Linger(time.Second), Acks(AckNone), PropertiesFile(file), ClientID("code")})
	if err != nil || c.linger != 7*time.Millisecond || c.acks != AckAll || c.clientID != "code" || !slices.Equal(c.brokers, []string{"a:1", "[::1]:2"}) {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestBadSettingsFailAtConstructionAndKeepSecrets(t *testing.T) {
	const jaas = "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required"
	for file, want := range map[string]string{
		"\nlinger.m=1":                       `line 2: unknown setting "linger.m": did you mean "linger.ms"?`,
		"GROUP_ID=a":                         `did you mean "group.id"`,
		"zone=a":                             `did you mean "client.rack"`,
		"group.protocl=consumer":             `did you mean "group.protocol"`,
		"key.serialiser=x":                   `did you mean "key.serializer"`,
		"orders.database.url=hunter2":        "not one of Kafka's",
		"interceptor.classes=hunter2":        "may change records",
		"partitioner=consistent_random":      "must be murmur2_random or left out",
		"auto.offset.reset=by_duration:PT1H": "AtTime",
		"group.remote.assignor=range":        "needs group.protocol=consumer",
		"partition.assignment.strategy=a.B":  "one of cooperative-sticky",
		"retry.backoff.ms=soon":              "milliseconds",
		"acks=2":                             "acks must be one of all, 1, 0",
		"retries=-1":                         "retries must be a whole number from 0",
		"bootstrap.servers=host":             "host:port",
		"client.rack=a,b":                    "comma",
		`client.id=C:\users`:                 "four hex digits",
		"a\x00=\x00":                         "save it as UTF-8",
		"acks=0\nenable.idempotence=true":    "cannot be used with acks=0",
		"retries=0\ntransactional.id=a":      "cannot be used with retries=0",
		"delivery.timeout.ms=1000":           "at least linger.ms plus request.timeout.ms",
		"heartbeat.interval.ms=45000":        "must be below session.timeout.ms",
		"enable.auto.commit=true":            "needs a group.id",
		"sasl.mechanism=GSSAPI":              "PLAIN, SCRAM-SHA-256",
		"security.protocol=SASL_SSL":         "needs a user name",
		"ssl.truststore.type=BCFKS":          "PEM, JKS, PKCS12",
		"ssl.keystore.key=hunter2":           "no PEM block",
		"ssl.key.location=hunter2":           "cannot be read",
		"sasl.password=hunter2":              "need security.protocol",
		"hunter2":                            "not shown",
		"acks=all\\\nsasl.password=hunter2":  "acks must be",

		"transactional.id=a\nenable.idempotence=false":                "needs idempotence",
		"bootstrap.servers=me:hunter2@host:1":                         "host:port",
		jaas + ` username="a" password="hunter2"`:                     "followed by",
		jaas + " username=a password=b hunter2=c;":                    "only the options",
		"sasl.jaas.config=Krb5LoginModule required keyTab='hunter2';": "ScramLoginModule",

		"security.protocol=SSL\nssl.keystore.key=-----BEGIN ENCRYPTED PRIVATE KEY----- hunter2A -----END ENCRYPTED PRIVATE KEY-----": "ssl.key.password",
		"ssl.keystore.key=-----BEGIN PRIVATE KEY----- hunter2 -----END PRIVATE KEY-----":                                             "need security.protocol",
		"security.protocol=SSL\nssl.keystore.key=-----BEGIN PRIVATE KEY----- hunter2 -----END PRIVATE KEY-----":                      "matching key",
	} {
		option := PropertiesFile(writeFile(t, file))
		p, err := NewProducer(Bytes(), Bytes(), option)
		if err == nil {
			_ = p.Close()
			_, err = NewConsumer(Bytes(), Bytes(), option, Topics("t"))
		}
		if !errors.Is(err, ErrConfig) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q and no secret", file, err, want)
		}
	}
}

func TestAnApplicationsOwnFileIsAccepted(t *testing.T) {
	c, err := newConfig([]Option{PropertiesFile(writeFile(t, `client.dns.lookup=use_all_dns_ips
retry.backoff.ms=250
fetch.min.bytes=1024
max.in.flight.requests.per.connection=5
key.serializer=org.apache.kafka.common.serialization.StringSerializer
value.deserializer=com.example.OrderDeserializer
reconnect.backoff.max.ms=10000
connections.max.idle.ms=-1
interceptor.classes=
group.protocol=consumer
metadata.broker.list=a:1
auto.offset.reset=smallest
`))})
	if err != nil || c.backoff(2) != 500*time.Millisecond || c.maxIdle != 15*time.Minute || c.brokers[0] != "a:1" || c.reset != ResetEarliest {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestJAASConfig(t *testing.T) {
	c, err := newConfig([]Option{PropertiesFile(writeFile(t, `security.protocol=sasl_plaintext
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username = 'ada' \
    password="a \\"b\\"; username=c";
`))})
	if err != nil || c.security.user != "ada" || c.security.password != `a "b"; username=c` {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestBrokerErrorsAreSorted(t *testing.T) {
	for _, tc := range []struct {
		cause, kind error
		retriable   bool
	}{
		{kerr.NotLeaderForPartition, ErrLeaderNotAvailable, true},
		{kerr.LeaderNotAvailable, ErrLeaderNotAvailable, true},
		{kerr.NotController, ErrNotController, true},
		{kerr.RequestTimedOut, ErrTimeout, true},
		{kerr.KafkaStorageError, kerr.KafkaStorageError, true},
		{kerr.TopicAuthorizationFailed, ErrNotAuthorized, false},
		{kerr.SaslAuthenticationFailed, ErrNotAuthorized, false},
		{kerr.InvalidProducerEpoch, ErrFenced, false},
		{kerr.UnknownTopicOrPartition, ErrNotFound, false},
	} {
		if err := wrap("outer", wrap("inner", tc.cause)); !errors.Is(err, tc.kind) || errors.Is(err, ErrRetriable) != tc.retriable {
			t.Errorf("%v: want %v, retriable %t", err, tc.kind, tc.retriable)
		}
	}
}
