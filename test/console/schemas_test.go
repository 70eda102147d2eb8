//go:build servers

package console

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

func TestSubjectsTheirDifferencesAndDecodedRecords(t *testing.T) {
	dev := rig.StartDev(t, t.TempDir())
	b := openTab(t, dev.HTTP)
	b.visit("subjects", "No schemas")
	millrace := func(input string, args ...string) {
		cmd := rig.Millrace(t, append(args, "--brokers", dev.Addr, "--registry", "http://"+dev.HTTP)...)
		cmd.Stdin = strings.NewReader(input)
		rig.Run(t, cmd)
	}
	doc, _ := json.Marshal(markup)
	for _, fields := range []string{`,{"name":"note","type":"string"}`, `,{"name":"cents","type":"long","default":0,"doc":` + string(doc) + `}`} {
		for _, subject := range []string{"orders-value", markup} {
			millrace(`{"type":"record","name":"Order","fields":[{"name":"item","type":"string"}`+fields+`]}`, "schema", "register", subject, "-")
		}
	}
	millrace(`{"item":"tea","cents":9007199254740993}`, "produce", "orders", "--schema", "orders-value")

	b.visit("subjects", "orders-value", markup, "Avro")
	b.picture("subjects")
	b.visit("subject?name="+url.QueryEscape(markup), markup, "Version 2, id 2, compared with version 1")
	rig.Same(t, "0", b.eval("document.querySelectorAll('main img, .injected').length"))
	rig.Same(t, `"name": "note",|"type": "string"`, b.eval("[...document.querySelectorAll('del')].map(e => e.innerText.trim()).join('|')"))
	rig.Same(t, "4", b.eval("document.querySelectorAll('ins').length"))
	b.picture("subject")

	b.visit("records?name=orders", `"item": "tea"`, `"cents": 9007199254740993`)
	b.picture("decoded")
	b.tabTo("schema 2")
	b.press("\r")
	b.shows("Version 2, id 2")

	// Not even the agent's own page may write, since a page elsewhere can pass for it.
	b.eval("void fetch('/subjects/orders-value', {method: 'DELETE'}).then(r => document.body.append('answered ' + r.status))")
	b.shows("answered 403")
}
