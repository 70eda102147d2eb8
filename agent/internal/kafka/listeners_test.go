package kafka

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/metadata"
)

func TestAnAddressIsOfTheClientsOwnProtocol(t *testing.T) {
	for _, test := range []struct {
		own      string
		listener int
		// theirs is empty for an agent of the first release. The addresses are a and b.
		theirs, want string
	}{
		{"PLAINTEXT SASL_SSL", 0, "SASL_SSL PLAINTEXT", "b"},
		{"PLAINTEXT SASL_SSL", 1, "SASL_SSL PLAINTEXT", "a"},
		{"PLAINTEXT SASL_SSL", 1, "PLAINTEXT PLAINTEXT", ""},
		{"SSL SSL", 1, "SSL SSL", "b"},
		{"SSL SSL", 1, "SSL PLAINTEXT", "a"},
		{"PLAINTEXT SASL_SSL", 0, "", "a"},
		{"PLAINTEXT SASL_SSL", 1, "", ""},
		{"SSL SSL", 1, "", "b"},
	} {
		other := &metadata.Member{Addresses: []string{"a", "b"}, Protocols: strings.Fields(test.theirs)}
		if got := addressFor(other, &metadata.Member{Protocols: strings.Fields(test.own)}, test.listener); got != test.want {
			t.Errorf("%+v gives %q", test, got)
		}
	}
}
