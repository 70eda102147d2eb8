package client

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

const orderSchema = `{"type": "record", "name": "Order", "fields": [
	{"name": "item", "type": "string"}%s
]}`

func TestASchemasLife(t *testing.T) {
	s := newShell(t)
	first := fmt.Sprintf(orderSchema, "")
	registered := s.ok("schema register $T-value " + s.file(first))
	contains(t, registered, "The AVRO schema is version 1 of $T-value")
	wide := []byte{0xff, 0xfe}
	for _, c := range []byte(first) {
		wide = append(wide, c, 0)
	}
	for _, variant := range []string{"\ufeff" + strings.ReplaceAll(first, "\n", "\r\n") + "\r\n\r\n", string(wide)} {
		rig.Same(t, registered, s.typing(variant).ok("schema register $T-value -"))
	}

	breaking := s.file(fmt.Sprintf(orderSchema, `,{"name": "cents", "type": "int"}`))
	code, out, _ := s.run("schema check $T-value " + breaking)
	rig.Same(t, true, code == 1 && strings.Contains(out, "cents: the writer lacks this field"))
	s.fails(1, "schema register $T-value "+breaking, "incompatible", "cents")
	second := s.file(fmt.Sprintf(orderSchema, `,{"name": "cents", "type": "int", "default": 0}`))
	s.prints("schema check $T-value "+second, "The schema is compatible with $T-value.")
	var row schemaRow
	s.decode("schema register $T-value --json "+second, &row)
	contains(t, squeeze(s.ok("schema list")), fmt.Sprint("$T-value 2 ", row.ID, " AVRO"))
	rig.Same(t, 3, strings.Count(s.ok("schema list $T-value"), "\n"))
	contains(t, s.ok("schema get $T-value"), "\n      \"name\": \"cents\",\n")
	rig.Same(t, false, strings.Contains(s.ok("schema get $T-value --version 1"), "cents"))

	s.onTerminal().typing("n\n").fails(1, "schema delete $T-value", "nothing was changed")
	s.fails(2, "schema delete $T-value --version -1", "at least 1")
	s.prints("schema delete $T-value --version 2", "Deleted version 2 of $T-value.")
	contains(t, s.ok(fmt.Sprint("schema get --id ", row.ID)), "cents")
	s.prints("schema delete $T-value --permanent", "Deleted subject $T-value.")
	s.fails(1, "schema get $T-value", "not found")
	s.fails(1, "schema list --registry http://"+rig.FreeAddr(t), "cannot reach the schema registry", "--registry")
	s.fails(2, "schema list --registry 127.0.0.1:8080", "must be URLs")
}

func TestRecordsGoInAndOutAsJSON(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1 --config millrace.schema.check=content")
	s.ok("schema register $T-key " + s.file(`"string"`))
	s.ok("schema register $T.money " + s.file(`syntax = "proto3"; message Money { int32 cents = 1; }`))
	s.ok("schema register $T-value --reference money.proto=$T.money " + s.file(`syntax = "proto3"; import "money.proto"; message Order { Money price = 1; } message Note { string text = 1; }`))

	s.typing("plain\n").fails(1, "produce $T", "INVALID_RECORD", "--schema $T-value")
	s.typing(`{"prise": {}}`).fails(1, "produce $T --schema $T-value", "line 1", "prise")
	s.typing(`{"price": {"cents": 350}}` + "\r\n \r\n").ok("produce $T --schema $T-value")
	s.typing(`{"key": "ada", "value": {"text": "hi"}}` + "\n" + `{"key": "bob", "value": null}`).ok("produce $T --format json --key-schema $T-key --schema $T-value --message Note")
	s.prints("consume $T --until-end --decode --key-separator =", `={"price":{"cents":350}}`, `"ada"={"text":"hi"}`, `"bob"=`)

	printed := s.ok("consume $T --from 1 --until-end --decode --format json")
	contains(t, printed, `"key":"ada","key_schema_id":`, `"value":{"text":"hi"},"value_schema_id":`, `"value":null`)
	s.typing(printed).fails(1, "produce $T.copy --format json", "--key-schema")
	s.typing(printed).ok("produce $T.copy --format json --key-schema $T-key --schema $T-value --message Note")
	rig.Same(t, s.ok("consume $T --from 1 --max 1"), s.ok("consume $T.copy --until-end")[:len(s.ok("consume $T --from 1 --max 1"))])

	s.typing("plain\n").ok("produce $T.plain")
	_, out, errs := s.run("consume $T.plain --until-end --decode")
	rig.Same(t, true, out == "plain\n" && strings.Contains(errs, "printed as it is"))
	// What could not be decoded for want of the registry is not committed.
	s.fails(1, "consume $T --until-end --decode --group $T --registry http://"+rig.FreeAddr(t), "cannot reach the schema registry")
	rig.Same(t, 3, strings.Count(s.ok("consume $T --until-end --decode --group $T"), "\n"))
}

func TestTheRegistryTakesTheClustersLogins(t *testing.T) {
	s, ca := newShell(t), rig.NewAuthority(t)
	own, client := ca.Issue(t, "agent"), ca.Issue(t, "ada")
	cfg := agent.DevConfig(t.TempDir())
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, "127.0.0.1:0"
	cfg.Security = agent.SecurityConfig{SASL: true, Superusers: []string{"root", "CN=ada"}, SuperuserPassword: "root's", CertFile: own.CertFile, KeyFile: own.KeyFile, ClientCAFile: ca.File}
	secured, err := agent.Start(s.ctx, cfg)
	rig.Must(t, err)
	defer func() { rig.Must(t, secured.Close()) }()
	with := func(settings string) string {
		return "schema register a " + s.file(`"int"`) + " --registry https://" + secured.HTTPAddr() + " --client-config " + s.file("ssl.ca.location="+ca.File+"\n"+settings)
	}
	const login = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=root\nsasl.password=root's\n"
	s.ok(with(login))
	s.ok(with("security.protocol=SSL\nbasic.auth.user.info=root:root's"))
	s.ok(with("security.protocol=SSL\nssl.certificate.location=" + client.CertFile + "\nssl.key.location=" + client.KeyFile))
	// The password is not offered to a host that is no broker's.
	s.fails(1, with(login)+" --brokers elsewhere.invalid:9092", "basic.auth.user.info", "--client-config")
}
